#include "tools/cli/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "geartrain/kit/files.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cli {
namespace {

// A device such as /dev/zero never ends.
constexpr size_t kMaxStreamBytes = size_t{1} << 30;

absl::Status Replace(const std::string& path, const std::vector<std::string_view>& pieces) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Replacement> file, Replacement::Start(path));
  GT_RETURN_IF_ERROR(WritePieces(file->descriptor(), pieces));
  return file->Commit();
}

bool IsStandardOutput(const struct stat& file) {
  struct stat output{};
  return fstat(STDOUT_FILENO, &output) == 0 && IsSameFile(output, file);
}

}  // namespace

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
  if (stat(path.c_str(), &info) != 0) return Replace(path, pieces);
  if (IsStandardOutput(info)) return WritePieces(STDOUT_FILENO, pieces);
  if (S_ISREG(info.st_mode)) return Replace(path, pieces);
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  if (file < 0) return WriteError();
  const absl::Cleanup closer = [file] { close(file); };
  return WritePieces(file, pieces);
}

}  // namespace geartrain::cli
