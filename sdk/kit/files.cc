#include "geartrain/kit/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain {

absl::StatusOr<OpenFile> OpenFile::Open(const std::string& path, int flags) {
  OpenFile file(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (file.descriptor_ < 0 || fstat(file.descriptor_, &file.info_) != 0)
    return absl::ErrnoToStatus(errno, "cannot open");
  return file;
}

OpenFile::OpenFile(OpenFile&& other) noexcept
    : descriptor_(std::exchange(other.descriptor_, -1)), info_(other.info_) {}

OpenFile& OpenFile::operator=(OpenFile&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  info_ = other.info_;
  return *this;
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

// The time of the last change of status would also count a new mode, name or link.
absl::Status OpenFile::CheckUnchanged() const {
  if (!S_ISREG(info_.st_mode)) return absl::OkStatus();
  struct stat now{};
  if (fstat(descriptor_, &now) != 0) return absl::ErrnoToStatus(errno, "cannot read");
  if (now.st_size == info_.st_size && now.st_mtim.tv_sec == info_.st_mtim.tv_sec &&
      now.st_mtim.tv_nsec == info_.st_mtim.tv_nsec) {
    return absl::OkStatus();
  }
  return absl::DataLossError("the file changed while it was read");
}

absl::StatusOr<std::shared_ptr<MappedFile>> MappedFile::Open(const std::string& path) {
  GT_ASSIGN_OR_RETURN(OpenFile file, OpenFile::Open(path, O_RDONLY | O_NONBLOCK));
  if (!S_ISREG(file.info().st_mode)) return absl::InvalidArgumentError("not a regular file");
  std::shared_ptr<void> mapping;
  if (const auto size = static_cast<size_t>(file.info().st_size); size > 0) {
    void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
    if (start == MAP_FAILED) return absl::ErrnoToStatus(errno, "cannot map");
    mapping = {start, [size](void* mapped) { munmap(mapped, size); }};
  }
  return std::shared_ptr<MappedFile>(new MappedFile(path, std::move(file), std::move(mapping)));
}

MappedFile::MappedFile(std::string path, OpenFile file, std::shared_ptr<void> mapping)
    : path_(std::move(path)),
      file_(std::move(file)),
      mapping_(std::move(mapping)),
      bytes_(static_cast<const char*>(mapping_.get()), file_.info().st_size),
      guard_(bytes_.data(), bytes_.size()) {}

absl::Status MappedFile::CheckUnchanged() const {
  GT_RETURN_IF_ERROR(file_.CheckUnchanged());
  return guard_.tripped() ? LostPagesError() : absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Replacement>> Replacement::Start(const std::string& path) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode))
    return absl::InvalidArgumentError("cannot write: not a regular file");
  // A rename would succeed even on a read-only file.
  if (exists && access(path.c_str(), W_OK) != 0) return WriteError();
  GT_ASSIGN_OR_RETURN(std::filesystem::path target, FollowLinks(path));
  std::unique_ptr<Replacement> file(new Replacement(std::move(target)));
  const mode_t mode = exists ? old.st_mode & 0777 : 0666;
  for (int attempt = 0; file->descriptor_ < 0; ++attempt) {
    std::filesystem::path name =
        file->target_.parent_path() / absl::StrCat(".geartrain-", getpid(), "-", attempt);
    file->descriptor_ = open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (file->descriptor_ >= 0) {
      file->temporary_ = std::move(name);
    } else if (errno != EEXIST) {
      return WriteError();
    }
  }
  // The umask may have narrowed it. Some file systems have no modes, which is no reason to fail.
  if (exists) fchmod(file->descriptor_, mode);
  return file;
}

Replacement::~Replacement() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status Replacement::Commit() {
  if (fsync(descriptor_) != 0 || close(std::exchange(descriptor_, -1)) != 0 ||
      std::rename(temporary_.c_str(), target_.c_str()) != 0) {
    return WriteError();
  }
  temporary_.clear();
  return absl::OkStatus();
}

absl::StatusOr<std::filesystem::path> FollowLinks(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;
  for (int hops = 0; hops < kMaxLinks; ++hops) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  return absl::ErrnoToStatus(ELOOP, "cannot write");
}

bool IsSameFile(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

absl::Status LostPagesError() {
  return absl::DataLossError("a file changed while it was read, or its disk failed");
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
