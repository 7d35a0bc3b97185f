#include "tools/cli/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "geartrain/kit/files.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cli {
namespace {

// A device such as /dev/zero never ends.
constexpr size_t kMaxStreamBytes = size_t{1} << 30;
constexpr int kMaxLinks = 40;

mode_t NewFileMode() {
  const mode_t mask = umask(0);
  umask(mask);
  return 0666 & ~mask;
}

absl::Status Replace(const std::string& path, mode_t mode,
                     const std::vector<std::string_view>& pieces) {
  GT_ASSIGN_OR_RETURN(const std::filesystem::path target, FollowLinks(path));
  std::string temporary = target.parent_path() / ".geartrain-XXXXXX";
  const int file = mkstemp(temporary.data());
  if (file < 0) return WriteError();
  absl::Status status = WritePieces(file, pieces);
  fchmod(file, mode);  // Some file systems have no modes, which is no reason to fail.
  if (status.ok() && fsync(file) != 0) status = WriteError();
  if (close(file) != 0) status.Update(WriteError());
  if (status.ok() && std::rename(temporary.c_str(), target.c_str()) != 0) status = WriteError();
  if (!status.ok()) unlink(temporary.c_str());
  return status;
}

bool IsStandardOutput(const struct stat& file) {
  struct stat output{};
  return fstat(STDOUT_FILENO, &output) == 0 && IsSameFile(output, file);
}

}  // namespace

absl::StatusOr<std::filesystem::path> FollowLinks(std::filesystem::path path) {
  for (int hops = 0; hops < kMaxLinks; ++hops) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  return absl::ErrnoToStatus(ELOOP, "cannot write");
}

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  GT_ASSIGN_OR_RETURN(const OpenFile file, OpenFile::Open(path, O_RDONLY));
  const bool regular = S_ISREG(file.info().st_mode);
  std::string contents;
  if (regular) contents.reserve(file.info().st_size);
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = read(file.descriptor(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot read");
    if (count < 0) continue;
    if (!regular && contents.size() + count > kMaxStreamBytes) {
      return absl::ResourceExhaustedError("a pipe or device may give at most 1 GiB; use a file");
    }
    contents.append(buffer.data(), count);
  }
  GT_RETURN_IF_ERROR(file.CheckUnchanged());
  return contents;
}

absl::Status WriteFile(const std::string& path, const std::vector<std::string_view>& pieces) {
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) return Replace(path, NewFileMode(), pieces);
  if (IsStandardOutput(info)) return WritePieces(STDOUT_FILENO, pieces);
  if (S_ISREG(info.st_mode)) {
    // A rename would succeed even on a read-only file.
    if (access(path.c_str(), W_OK) != 0) return WriteError();
    return Replace(path, info.st_mode & 0777, pieces);
  }
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return WriteError();
  const absl::Cleanup closer = [file] { close(file); };
  return WritePieces(file, pieces);
}

}  // namespace geartrain::cli
