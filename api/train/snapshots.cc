#include "api/train/snapshots.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "api/formats/checkpoint_names.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "geartrain/kit/files.h"

namespace geartrain::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int kNewFile = O_WRONLY | O_CREAT | O_EXCL;
constexpr int kFolder = O_RDONLY | O_DIRECTORY;

// Has the system put a new file, or the entries of a folder, on the disk.
absl::Status WriteThrough(const fs::path& path, int flags, std::string_view bytes = {}) {
  const int file = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (file < 0) return WriteError();
  absl::Status status = WritePieces(file, {bytes});
  if (status.ok() && fsync(file) != 0 && errno != EINVAL) status = WriteError();
  if (close(file) != 0) status.Update(WriteError());
  return status;
}

std::vector<std::string> NamesIn(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

// Does not follow a link.
fs::file_type TypeAt(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type();
}

// 0 if there is none.
uint64_t SizeOfFile(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

// A kill can leave the file empty.
bool HasDescription(const fs::path& snapshot) { return SizeOfFile(snapshot / kDescription) > 0; }

// The snapshot of version 1 that `latest` names, as a link or as the text that some tools make of
// one. Empty if it names none.
std::string LinkedSnapshot(const fs::path& folder) {
  std::error_code not_a_link;
  std::string name = fs::read_symlink(folder / kLatest, not_a_link);
  if (not_a_link) name = ReadRegularFile(folder / kLatest, /*limit=*/64).value_or("");
  absl::StripTrailingAsciiWhitespace(&name);
  return IsHiddenSnapshot(name) ? name : "";
}

// The higher, the better to resume from. One that is damaged has a place too, so that it gives an
// error rather than a fresh start.
int64_t ProgressOf(const fs::path& snapshot) {
  const absl::StatusOr<Description> description = Description::Read(snapshot);
  const bool whole = description.ok() &&
                     SizeOfFile(snapshot / kWeights) == description->weights.bytes &&
                     SizeOfFile(snapshot / kRest) == description->rest.bytes;
  return whole ? description->updates : -1;
}

fs::path AsideOf(const fs::path& snapshot) { return snapshot.string() + "-aside"; }

// Gives the snapshot the name `latest`. What had that name is left under one of a passing snapshot.
absl::Status MoveIn(const fs::path& snapshot) {
  const fs::path latest = snapshot.parent_path() / kLatest;
  if (renameat2(AT_FDCWD, snapshot.c_str(), AT_FDCWD, latest.c_str(), RENAME_EXCHANGE) == 0)
    return absl::OkStatus();
  // There is none yet, or the file system cannot exchange. FindSnapshot copes with a kill between
  // the two steps.
  const fs::path aside = AsideOf(snapshot);
  if (std::rename(latest.c_str(), aside.c_str()) != 0 && errno != ENOENT) return WriteError();
  if (std::rename(snapshot.c_str(), latest.c_str()) == 0) return absl::OkStatus();
  const absl::Status failure = WriteError();
  std::rename(aside.c_str(), latest.c_str());
  return failure;
}

// What the user put into `latest` stays under that name.
void HandOverOtherFiles(const fs::path& from, const fs::path& latest) {
  for (const std::string& name : NamesIn(from)) {
    if (std::ranges::count(kSnapshotFiles, name) == 0 &&
        TypeAt(latest / name) == fs::file_type::not_found) {
      std::rename((from / name).c_str(), (latest / name).c_str());
    }
  }
}

// What a commit takes the place of.
struct Replaced {
  std::string linked;
  absl::StatusOr<Description> description;
};

// A complete snapshot of version 1 goes only if it is the one that was replaced, or a copy of that.
void RemoveReplaced(const fs::path& folder, const Replaced& replaced, int64_t updates) {
  for (const std::string& name : NamesIn(folder)) {
    const fs::path path = folder / name;
    if (name == kLatest || !IsSnapshotName(name)) continue;
    const bool passing = name.starts_with(kPassingPrefix);
    if (TypeAt(path) != fs::file_type::directory) {
      if (passing) unlink(path.c_str());  // The link of version 1.
    } else if (passing || name == replaced.linked) {
      HandOverOtherFiles(path, folder / kLatest);
      Discard(path);
    } else if (!HasDescription(path) ||
               (replaced.description.ok() && replaced.description->updates <= updates &&
                Description::Read(path) == replaced.description)) {
      Discard(path);
    }
  }
}

absl::Status Reserve(const fs::path& path, uint64_t bytes, uint64_t& unreserved) {
  // Going beyond this limit would raise a signal.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)
    return absl::ErrnoToStatus(EFBIG, "cannot write");
  GT_ASSIGN_OR_RETURN(const OpenFile file, OpenFile::Open(path, O_WRONLY));
  if (fallocate(file.descriptor(), 0, 0, static_cast<off_t>(bytes)) == 0) return absl::OkStatus();
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) return WriteError();
  unreserved += bytes;
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<fs::path> FindSnapshot(const fs::path& folder) {
  const fs::path latest = folder / kLatest;
  for (const fs::path& snapshot : {folder, latest}) {
    if (TypeAt(snapshot / kDescription) == fs::file_type::regular || HasDescription(snapshot))
      return snapshot;
  }
  std::vector<std::pair<int64_t, fs::path>> found;
  for (const std::string& name : NamesIn(folder)) {
    if (IsSnapshotName(name) && HasDescription(folder / name))
      found.emplace_back(ProgressOf(folder / name), folder / name);
  }
  if (!found.empty()) return std::ranges::max(found).second;
  if (const std::string linked = LinkedSnapshot(folder); !linked.empty()) {
    return absl::DataLossError(absl::StrCat("its '", kLatest, "' leads to the hidden folder '",
                                            linked, "', which is missing; copy that too"));
  }
  if (!NamesIn(latest).empty())
    return absl::DataLossError(absl::StrCat("its '", kLatest, "' lacks ", kDescription));
  return absl::NotFoundError("there is no checkpoint in it");
}

absl::Status CheckReplaceable(const fs::path& folder) {
  GT_REQUIRE(TypeAt(folder / kDescription) == fs::file_type::not_found,
             "this is a snapshot, which is never changed; save to another folder, and to go on "
             "from it, copy it there as '",
             kLatest, "'");
  const fs::path latest = folder / kLatest;
  const fs::file_type type = TypeAt(latest);
  const auto is_there = [&](const char* name) { return SizeOfFile(latest / name) > 0; };
  GT_REQUIRE(type == fs::file_type::not_found || !LinkedSnapshot(folder).empty() ||
                 (type == fs::file_type::directory && NamesIn(latest).empty()) ||
                 std::ranges::all_of(kSnapshotFiles, is_there) || Description::Read(latest).ok(),
             "its '", kLatest, "' is not a checkpoint, and would be lost; save to another folder");
  return absl::OkStatus();
}

absl::StatusOr<std::string> NewSnapshot(const fs::path& folder) {
  // Saves that were killed take up room.
  for (const std::string& name : NamesIn(folder)) {
    if (name.starts_with(kPassingPrefix) && TypeAt(folder / name) == fs::file_type::directory &&
        !HasDescription(folder / name)) {
      Discard(folder / name);
    }
  }
  std::string name = folder / absl::StrCat(kPassingPrefix, "XXXXXX");
  struct stat parent{};
  if (stat(folder.c_str(), &parent) != 0 || mkdtemp(name.data()) == nullptr) return WriteError();
  const fs::path snapshot = name;
  chmod(snapshot.c_str(), parent.st_mode & 07777);  // Some file systems have no modes.
  absl::Status status;
  for (const char* file : {kWeights, kRest}) status.Update(WriteThrough(snapshot / file, kNewFile));
  if (status.ok()) return snapshot.filename().string();
  Discard(snapshot);
  return status;
}

absl::Status Rehearse(const fs::path& snapshot, uint64_t weights_bytes, uint64_t rest_bytes) {
  const std::string need =
      absl::StrCat("a checkpoint takes ", weights_bytes + rest_bytes, " bytes");
  uint64_t unreserved = 0;
  GT_RETURN_IF_ERROR(Annotate(Reserve(snapshot / kWeights, weights_bytes, unreserved), need));
  GT_RETURN_IF_ERROR(Annotate(Reserve(snapshot / kRest, rest_bytes, unreserved), need));
  if (struct statvfs disk{}; statvfs(snapshot.c_str(), &disk) == 0 && disk.f_blocks > 0 &&
                             unreserved > disk.f_bavail * disk.f_frsize) {
    return Annotate(absl::ErrnoToStatus(ENOSPC, "cannot write"), need);
  }
  const fs::path aside = AsideOf(snapshot);
  if (std::rename(snapshot.c_str(), aside.c_str()) != 0 ||
      std::rename(aside.c_str(), snapshot.c_str()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot rename a folder in it");
  }
  return absl::OkStatus();
}

// Files that are not ours stay, and so does their folder.
void Discard(const fs::path& snapshot) {
  for (const char* file : kSnapshotFiles) unlink((snapshot / file).c_str());
  rmdir(snapshot.c_str());
}

absl::Status Commit(const fs::path& snapshot, const Description& description) {
  const fs::path folder = snapshot.parent_path();
  const absl::StatusOr<fs::path> before = FindSnapshot(folder);
  const Replaced replaced = {LinkedSnapshot(folder),
                             before.ok() ? Description::Read(*before) : before.status()};
  const absl::Status status = [&]() -> absl::Status {
    GT_RETURN_IF_ERROR(WriteThrough(snapshot / kDescription, kNewFile, description.Text()));
    GT_RETURN_IF_ERROR(WriteThrough(snapshot, kFolder));
    GT_RETURN_IF_ERROR(WriteThrough(folder, kFolder));
    return MoveIn(snapshot);
  }();
  if (!status.ok()) {
    Discard(snapshot);
    return status;
  }
  GT_RETURN_IF_ERROR(WriteThrough(folder, kFolder));
  RemoveReplaced(folder, replaced, description.updates);
  return absl::OkStatus();
}

}  // namespace geartrain::checkpoint
