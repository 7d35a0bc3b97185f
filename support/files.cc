#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "absl/cleanup/cleanup.h"

namespace geartrain {

absl::StatusOr<MappedFile> MapFile(const std::string& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return absl::ErrnoToStatus(errno, "cannot open");
  const absl::Cleanup closer = [file] { close(file); };
  struct stat info{};
  if (fstat(file, &info) != 0 || !S_ISREG(info.st_mode))
    return absl::InvalidArgumentError("not a regular file");
  const auto size = static_cast<size_t>(info.st_size);
  if (size == 0) return MappedFile();
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map");
  return MappedFile{{static_cast<const char*>(start), size},
                    {start, [size](void* mapping) { munmap(mapping, size); }}};
}

absl::Status WriteError() { return absl::ErrnoToStatus(errno, "cannot write"); }

absl::Status WritePieces(int file, const std::vector<std::string_view>& pieces) {
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t written = write(file, rest.data(), rest.size());
      if (written < 0 && errno != EINTR) return WriteError();
      if (written > 0) rest.remove_prefix(written);
    }
  }
  return absl::OkStatus();
}

}  // namespace geartrain
