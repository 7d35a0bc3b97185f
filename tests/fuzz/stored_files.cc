#include "tests/fuzz/stored_files.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "libdeflate.h"
#include "tests/support/ir_model.h"
#include "tools/cli/files.h"

namespace geartrain::testing {
namespace {

constexpr char kTrainedModel[] = "tests/releases/0.1/checkpoint.ir";
constexpr char kTrainedWeights[] = "tests/releases/0.1/checkpoint/model.safetensors";

class TemporaryFolder {
 public:
  TemporaryFolder() { std::filesystem::create_directory(path_); }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  void Write(std::string_view name, std::string_view bytes) const {
    std::ofstream(absl::StrCat(path_, "/", name), std::ios::binary) << bytes;
  }

 private:
  TemporaryFile unique_{""};
  std::string path_ = absl::StrCat(unique_.path(), ".folder");
};

absl::Status Import(const char* path, const ModelOptions& options) {
  return TakeText(
             [&](char** text) { return gt_optimize(path, RawOptions(options).get(), "", text); })
      .status();
}

uint32_t Crc32c(std::string_view bytes) {
  return static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
}

std::string Fingerprint(std::string_view bytes) {
  return absl::StrCat(R"({"bytes": )", bytes.size(), R"(, "crc32c": )", Crc32c(bytes), "}");
}

// The offsets are those of core/packed/layout.h, for a file with one piece of data.
void MendChecksums(std::string& file) {
  constexpr size_t kHeaderBytes = 64;
  if (file.size() < kHeaderBytes) return;
  const auto count_at = [&](size_t offset) {
    uint64_t count = 0;
    std::memcpy(&count, file.data() + offset, sizeof(count));
    return count;
  };
  const auto put_checksum = [&](size_t offset, size_t first, size_t end) {
    const uint32_t checksum = libdeflate_crc32(0, file.data() + first, end - first);
    std::memcpy(file.data() + offset, &checksum, sizeof(checksum));
  };
  const size_t head = std::clamp<uint64_t>(count_at(24), kHeaderBytes, file.size());
  const uint64_t of_data = kHeaderBytes + count_at(40) + count_at(48) + 8 * count_at(56);
  if (of_data <= head - sizeof(uint32_t)) put_checksum(of_data, head, file.size());
  put_checksum(20, 24, head);
}

}  // namespace

absl::Status ParsePacked(std::string_view bytes) {
  std::string mended(bytes);
  MendChecksums(mended);
  return Import(TemporaryFile(mended).path(), {});
}

absl::Status ParseCheckpoint(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, bytes.find('\0'));
  const std::string_view rest = bytes.substr(std::min(start.size() + 1, bytes.size()));
  const std::string weights = cli::ReadFile(kTrainedWeights).value();
  const std::string text =
      absl::StrCat(start, R"("files": {"model.safetensors": )", Fingerprint(weights),
                   R"(, "training.safetensors": )", Fingerprint(rest), "}");
  const TemporaryFolder folder;
  folder.Write("checkpoint.json", absl::StrCat(text, ",\n  \"crc32c\": ", Crc32c(text), "\n}\n"));
  folder.Write("model.safetensors", weights);
  folder.Write("training.safetensors", rest);

  const ModelOptions options = {.device = "reference", .config = R"(optimizer {type: "adam"})"};
  gt_trainer* trainer = nullptr;
  GT_RETURN_IF_ERROR(
      TakeStatus(gt_trainer_create(kTrainedModel, RawOptions(options).get(), &trainer)));
  const std::unique_ptr<gt_trainer, decltype(&gt_trainer_free)> owner(trainer, gt_trainer_free);
  GT_RETURN_IF_ERROR(TakeText([&](char** position) {
                       return gt_trainer_load(trainer, folder.path().c_str(), position);
                     }).status());
  gt_training_step step = {.struct_size = sizeof(step)};
  return TakeStatus(gt_trainer_step(trainer, nullptr, 0, &step));
}

absl::Status ParseManifest(std::string_view text) {
  const TemporaryFolder folder;
  folder.Write("manifest.textproto", text);
  const ModelOptions options = {.plugin_dirs = {folder.path()}};
  GT_ASSIGN_OR_RETURN(const std::string listed, TakeText([&](char** json) {
                        return gt_plugins(RawOptions(options).get(), json);
                      }));
  if (!absl::StrContains(listed, R"("kind":"pass")")) return absl::InvalidArgumentError(listed);
  return absl::OkStatus();
}

absl::Status ParseShardIndex(std::string_view json) {
  const TemporaryFolder folder;
  folder.Write("model.safetensors.index.json", json);
  folder.Write("shard", cli::ReadFile(kTrainedWeights).value());
  return Import(kTrainedModel, {.config = absl::StrCat("weights: '", folder.path(), "'")});
}

absl::Status ParseTrainingConfig(std::string_view text) {
  // That would make this process a rank.
  if (absl::StrContainsIgnoreCase(text, "mpi")) return absl::InvalidArgumentError("names MPI");
  return Import(kTrainedModel, {.config = std::string(text)});
}

}  // namespace geartrain::testing
