#include "core/train/checkpoint.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr char kFormat[] = "geartrain-checkpoint";
constexpr char kDescription[] = "checkpoint.json";
constexpr char kWeights[] = "model.safetensors";
constexpr char kRest[] = "training.safetensors";
constexpr char kLatest[] = "latest";
// The link is made inside its snapshot, and moved out once the files are whole.
constexpr const char* kSnapshotFiles[] = {kDescription, kWeights, kRest, kLatest};
constexpr std::string_view kSnapshotPattern = ".snapshot-XXXXXX";
constexpr size_t kMaxDescriptionBytes = size_t{64} << 20;
constexpr int kMaxNesting = 64;

// Copying and printing recurse, so the depth is limited.
absl::StatusOr<Json> ParseJson(std::string_view text, int max_depth) {
  bool too_deep = false;
  const auto watch = [&](int depth, Json::parse_event_t, Json&) {
    too_deep = too_deep || depth > max_depth;
    return !too_deep;
  };
  Json json = Json::parse(text, watch, /*allow_exceptions=*/false);
  GT_REQUIRE(!too_deep && !json.is_discarded(), "it is not JSON, or is nested too deeply");
  return json;
}

// Has the system put a new file, or the entries of a folder, on the disk.
absl::Status WriteThrough(const fs::path& path, int flags,
                          const std::vector<std::string_view>& pieces = {}) {
  const int file = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (file < 0) return WriteError();
  absl::Status status = WritePieces(file, pieces);
  if (status.ok() && fsync(file) != 0 && errno != EINVAL) status = WriteError();
  if (close(file) != 0) status.Update(WriteError());
  return status;
}

constexpr int kNewFile = O_WRONLY | O_CREAT | O_EXCL;
constexpr int kFolder = O_RDONLY | O_DIRECTORY;

Json ToJson(Fingerprint print) { return {{"bytes", print.bytes}, {"crc32c", print.crc32c}}; }

// Gives the size and checksum of each file.
absl::StatusOr<Json> WriteTensors(Team* team, const fs::path& snapshot,
                                  const NewCheckpoint& checkpoint) {
  GT_ASSIGN_OR_RETURN(const Fingerprint weights,
                      WriteStriped(team, snapshot / kWeights, checkpoint.weights));
  GT_ASSIGN_OR_RETURN(const Fingerprint rest,
                      WriteStriped(team, snapshot / kRest, checkpoint.rest));
  return Json{{kWeights, ToJson(weights)}, {kRest, ToJson(rest)}};
}

// Removes the snapshots that `latest` does not name: the one before it, and unfinished ones. Files
// that are not ours stay.
void RemoveOtherSnapshots(const fs::path& folder) {
  std::error_code ignored;
  const fs::path latest = fs::read_symlink(folder / kLatest, ignored);
  if (ignored && ignored != std::errc::no_such_file_or_directory) return;
  const std::string_view prefix = kSnapshotPattern.substr(0, kSnapshotPattern.find('X'));
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix) || name.size() != kSnapshotPattern.size() ||
        entry.is_symlink(ignored) || fs::equivalent(entry.path(), folder / latest, ignored)) {
      continue;
    }
    for (const char* file : kSnapshotFiles) fs::remove(entry.path() / file, ignored);
    fs::remove(entry.path(), ignored);
  }
}

// Gives its name. It holds the files of tensors, which are empty.
absl::StatusOr<std::string> NewSnapshot(const fs::path& folder) {
  std::error_code ignored;
  const fs::file_status latest = fs::symlink_status(folder / kLatest, ignored);
  GT_REQUIRE(!fs::exists(latest) || fs::is_symlink(latest), "its '", kLatest,
             "' is not a link, and would be lost; save to another folder");
  GT_REQUIRE(!fs::exists(folder / kDescription, ignored),
             "this is a snapshot, which is never changed; save to another folder");
  RemoveOtherSnapshots(folder);
  std::string name = folder / kSnapshotPattern;
  struct stat parent{};
  if (stat(folder.c_str(), &parent) != 0 || mkdtemp(name.data()) == nullptr) return WriteError();
  const fs::path snapshot = name;
  chmod(snapshot.c_str(), parent.st_mode & 07777);  // Some file systems have no modes.
  for (const char* file : {kWeights, kRest})
    GT_RETURN_IF_ERROR(WriteThrough(snapshot / file, kNewFile));
  return snapshot.filename().string();
}

absl::Status Commit(const fs::path& snapshot, const Json& description) {
  const fs::path folder = snapshot.parent_path();
  GT_RETURN_IF_ERROR(WriteThrough(snapshot / kDescription, kNewFile, {description.dump(2), "\n"}));
  GT_RETURN_IF_ERROR(WriteThrough(snapshot, kFolder));
  GT_RETURN_IF_ERROR(WriteThrough(folder, kFolder));
  if (symlink(snapshot.filename().c_str(), (snapshot / kLatest).c_str()) != 0 ||
      std::rename((snapshot / kLatest).c_str(), (folder / kLatest).c_str()) != 0) {
    return WriteError();
  }
  return WriteThrough(folder, kFolder);
}

// A reader shares the folder, and a writer has it alone. Where there are no locks, it goes on.
absl::StatusOr<int> OpenLocked(const std::string& folder, int kind) {
  const int file = open(folder.c_str(), kFolder | O_CLOEXEC);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot open the checkpoint's folder");
  while (flock(file, kind) != 0 && errno == EINTR) {
  }
  return file;
}

absl::StatusOr<Json> ReadDescription(const fs::path& path) {
  GT_ASSIGN_OR_RETURN(const std::string text, ReadRegularFile(path, kMaxDescriptionBytes));
  GT_ASSIGN_OR_RETURN(Json description, ParseJson(text, kMaxNesting + 1));
  GT_REQUIRE(description.is_object() && description["format"] == kFormat,
             "it does not describe a checkpoint of geartrain's");
  GT_REQUIRE(description["format_version"] == kFormatVersion, "format_version is ",
             description["format_version"].dump(), ", but this geartrain reads version ",
             kFormatVersion);
  GT_REQUIRE(description["files"].is_object(), "it lists no files");
  return description;
}

absl::StatusOr<std::vector<StoredTensor>> ReadTensors(Team* team, const fs::path& path,
                                                      const Json& expected,
                                                      std::vector<MappedFile>& files) {
  GT_ASSIGN_OR_RETURN(files.emplace_back(), MapFile(path));
  GT_ASSIGN_OR_RETURN(const Fingerprint found, FingerprintOf(team, files.back().bytes));
  if (nlohmann::json(ToJson(found)) != nlohmann::json(expected))
    return absl::DataLossError("it is damaged or cut off: its size or checksum has changed");
  return ParseSafetensors(files.back().bytes);
}

}  // namespace

// Rank 0 looks after the folder, and commits once every rank's stripes are on the disk.
absl::Status WriteCheckpoint(Team* team, const std::string& folder,
                             const NewCheckpoint& checkpoint) {
  const absl::StatusOr<Json> position = ParseJson(checkpoint.position, kMaxNesting);
  GT_RETURN_IF_ERROR(Annotate(position.status(), "the position"));
  GT_RETURN_IF_ERROR(Meet(team, "saving"));
  const bool leads = team == nullptr || team->world().rank() == 0;
  int lock = -1;
  std::string name;
  const absl::Cleanup tidy = [&] {
    if (!name.empty() && leads) RemoveOtherSnapshots(folder);
    if (lock >= 0) close(lock);
  };
  if (leads) {
    std::error_code ignored;
    fs::create_directories(folder, ignored);
    GT_ASSIGN_OR_RETURN(lock, OpenLocked(folder, LOCK_EX));
    GT_ASSIGN_OR_RETURN(name, NewSnapshot(folder));
  }
  GT_RETURN_IF_ERROR(Meet(team, "naming a snapshot"));
  if (team != nullptr) name = team->world().Broadcast(0, name);
  const fs::path snapshot = fs::path(folder) / name;
  GT_ASSIGN_OR_RETURN(const Json files, WriteTensors(team, snapshot, checkpoint));
  if (leads) {
    GT_RETURN_IF_ERROR(Commit(snapshot, {{"format", kFormat},
                                         {"format_version", kFormatVersion},
                                         {"updates", checkpoint.updates},
                                         {"position", *position},
                                         {"files", files}}));
  }
  return Meet(team, "the end of saving");
}

absl::StatusOr<Checkpoint> ReadCheckpoint(Team* team, const std::string& folder) {
  GT_RETURN_IF_ERROR(Meet(team, "opening a checkpoint"));
  GT_ASSIGN_OR_RETURN(const int lock, OpenLocked(folder, LOCK_SH));
  const absl::Cleanup unlock = [lock] { close(lock); };
  std::error_code ignored;
  const bool is_snapshot = fs::exists(fs::path(folder) / kDescription, ignored);
  const fs::path snapshot = is_snapshot ? fs::path(folder) : fs::path(folder) / kLatest;
  if (!fs::exists(snapshot, ignored)) return absl::NotFoundError("there is no checkpoint in it");
  absl::StatusOr<Json> description = ReadDescription(snapshot / kDescription);
  GT_RETURN_IF_ERROR(Annotate(description.status(), kDescription));
  Checkpoint checkpoint = {.position = (*description)["position"].dump()};
  for (const auto& [name, tensors] :
       {std::pair(kWeights, &checkpoint.weights), std::pair(kRest, &checkpoint.rest)}) {
    auto read = ReadTensors(team, snapshot / name, (*description)["files"][name], checkpoint.files);
    GT_RETURN_IF_ERROR(Annotate(read.status(), name));
    *tensors = *std::move(read);
  }
  return checkpoint;
}

}  // namespace geartrain
