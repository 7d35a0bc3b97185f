#include "api/compile/weight_files.h"

#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <system_error>
#include <utility>

#include "api/compile/state_dict.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "geartrain/kit/elements.h"
#include "geartrain/kit/files.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

using Path = std::filesystem::path;

constexpr char kIndex[] = "model.safetensors.index.json";

absl::StatusOr<std::vector<std::string>> ShardsIn(const Path& folder) {
  constexpr size_t kMostBytes = size_t{64} << 20;
  GT_ASSIGN_OR_RETURN(const std::string text, ReadRegularFile(folder / kIndex, kMostBytes));
  nlohmann::json index = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  GT_REQUIRE(index.is_object() && index["weight_map"].is_object(),
             "it is not JSON with a weight_map");
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : index["weight_map"].items()) {
    GT_REQUIRE(shard.is_string() && !Path(shard.get<std::string>()).has_parent_path(),
               "the shard of '", tensor, "' is not a file of this folder");
    shards.insert(folder / shard.get<std::string>());
  }
  return std::vector(shards.begin(), shards.end());
}

// A folder is one that transformers or PEFT has saved, or a checkpoint.
absl::StatusOr<std::vector<std::string>> TensorFiles(const Path& weights) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(weights, ignored)) return std::vector<std::string>{weights};
  for (const char* name :
       {"model.safetensors", "adapter_model.safetensors", "latest/model.safetensors"}) {
    if (std::filesystem::exists(weights / name, ignored))
      return std::vector<std::string>{weights / name};
  }
  GT_REQUIRE(std::filesystem::exists(weights / kIndex, ignored),
             "this folder has no model.safetensors, and no ", kIndex, " that lists shards");
  absl::StatusOr<std::vector<std::string>> shards = ShardsIn(weights);
  GT_RETURN_IF_ERROR(Annotate(shards.status(), kIndex));
  return shards;
}

absl::StatusOr<BufferRef> ToBuffer(const StoredTensor& tensor,
                                   const std::shared_ptr<MappedFile>& file) {
  auto* start = reinterpret_cast<std::byte*>(const_cast<char*>(tensor.bytes.data()));
  if (reinterpret_cast<uintptr_t>(start) % gt_dtype_size(tensor.dtype) == 0) {
    const auto evict = [size = tensor.bytes.size(), file](const std::byte* bytes) {
      EvictMappedPages(bytes, size);
    };
    return Buffer::Map({{start, evict}, tensor.bytes.size()});
  }
  GT_ASSIGN_OR_RETURN(Block copy, AllocateBlock(tensor.bytes.size()));
  std::memcpy(copy.data(), start, copy.size);
  return Buffer::Own(std::move(copy));
}

// A half type is widened, which loses nothing.
absl::StatusOr<BufferRef> ContentsFor(const Type& type, const StoredTensor& tensor,
                                      const std::shared_ptr<MappedFile>& file) {
  const bool widens = sdk::IsHalf(tensor.dtype) && type.dtype == GT_F32;
  GT_RETURN_IF_ERROR(CheckStored(tensor, {widens ? tensor.dtype : type.dtype, type.shape}));
  if (!widens) return ToBuffer(tensor, file);
  GT_ASSIGN_OR_RETURN(Block wide, AllocateBlock(type.bytes()));
  auto* values = reinterpret_cast<float*>(wide.data());
  for (size_t i = 0; i < tensor.bytes.size() / 2; ++i)
    values[i] = static_cast<float>(LoadAsDouble(tensor.dtype, &tensor.bytes[2 * i]));
  return Buffer::Own(std::move(wide));
}

class Weights {
 public:
  Weights(std::string prefix, bool strict) : prefix_(std::move(prefix)), strict_(strict) {}

  absl::Status Load(const std::string& source, absl::Span<Graph* const> graphs) {
    std::vector<StateDict> dicts;
    for (const Graph* graph : graphs) {
      GT_ASSIGN_OR_RETURN(dicts.emplace_back(), StateDict::Of(*graph));
      for (const StateDict::Entry& entry : dicts.back().entries) keys_.insert(prefix_ + entry.key);
    }
    GT_ASSIGN_OR_RETURN(const std::vector<std::string> paths, TensorFiles(source));
    for (const std::string& path : paths) {
      const absl::Status status = Read(path);
      GT_RETURN_IF_ERROR(path == source ? status
                                        : Annotate(status, Path(path).filename().string()));
    }
    if (!strict_) GT_RETURN_IF_ERROR(ReportUnused(source));
    for (size_t i = 0; i < graphs.size(); ++i) GT_RETURN_IF_ERROR(GiveTo(*graphs[i], dicts[i]));
    for (const std::shared_ptr<MappedFile>& file : files_)
      GT_RETURN_IF_ERROR(file->CheckUnchanged());
    return absl::OkStatus();
  }

 private:
  absl::Status Read(const std::string& path) {
    GT_ASSIGN_OR_RETURN(const std::shared_ptr<MappedFile> file, MappedFile::Open(path));
    files_.push_back(file);
    const auto is_wanted = [this](const std::string& name) {
      if (!keys_.contains(name)) unused_.push_back(name);
      return keys_.contains(name);
    };
    GT_ASSIGN_OR_RETURN(std::vector<StoredTensor> found,
                        ParseSafetensors(file->bytes(), is_wanted));
    for (StoredTensor& tensor : found) {
      GT_REQUIRE(homes_.emplace(tensor.name, file).second, "another shard has '", tensor.name,
                 "' too");
      tensors_.push_back(std::move(tensor));
    }
    return absl::OkStatus();
  }

  // Nothing else would show that a name is misspelled.
  absl::Status ReportUnused(const std::string& source) const {
    if (unused_.empty()) return absl::OkStatus();
    const std::string example = absl::StrCat(
        "'", unused_[0], "'", SuggestNearest(unused_[0], std::vector(keys_.begin(), keys_.end())));
    GT_REQUIRE(!tensors_.empty(), "the model has a place for none of these tensors, such as ",
               example);
    GT_LOG_RANK0(WARNING, source, ": the model has no place for ", unused_.size(),
                 " of these tensors, such as ", example);
    return absl::OkStatus();
  }

  absl::Status GiveTo(Graph& graph, const StateDict& dict) const {
    GT_ASSIGN_OR_RETURN(const StateDict::Matched matched, dict.MatchSome(tensors_, prefix_));
    if (strict_) GT_RETURN_IF_ERROR(dict.CheckComplete(matched, unused_, prefix_));
    for (Node& node : graph) {
      const auto found =
          node.Has(GT_TRAIT_STORED) ? matched.find(node.String("name")) : matched.end();
      if (found == matched.end()) continue;
      const StoredTensor& tensor = *found->second;
      GT_ASSIGN_OR_RETURN(BufferRef data,
                          ContentsFor(node.result_type(), tensor, homes_.at(tensor.name)));
      SetData(node, std::move(data));
    }
    return absl::OkStatus();
  }

  const std::string prefix_;
  const bool strict_;
  std::set<std::string> keys_;
  std::vector<std::shared_ptr<MappedFile>> files_;
  std::vector<StoredTensor> tensors_;
  std::map<std::string, std::shared_ptr<MappedFile>> homes_;  // By the tensors' names.
  std::vector<std::string> unused_;
};

}  // namespace

std::vector<std::string> WeightFiles(const std::string& weights) {
  if (weights.empty()) return {};
  // Loading says what is wrong with a folder.
  std::vector<std::string> files = TensorFiles(weights).value_or(std::vector<std::string>());
  std::error_code ignored;
  if (const Path index = Path(weights) / kIndex; std::filesystem::exists(index, ignored))
    files.push_back(index);
  return files;
}

absl::Status ReplaceWeights(const Config& config, absl::Span<Graph* const> graphs) {
  const std::string source = config.String("weights");
  if (source.empty()) return absl::OkStatus();
  Weights weights(config.String("weights_prefix"), config.Flag("weights_strict"));
  return Annotate(weights.Load(source, graphs), source);
}

}  // namespace geartrain
