// Files by their descriptors and mappings. Errors do not name the path; the caller adds it.
#ifndef GEARTRAIN_KIT_FILES_H_
#define GEARTRAIN_KIT_FILES_H_

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/mapping_guard.h"

namespace geartrain {

class OpenFile {
 public:
  // The flags are those of open(2).
  static absl::StatusOr<OpenFile> Open(const std::string& path, int flags);
  OpenFile(OpenFile&& other) noexcept;
  OpenFile& operator=(OpenFile&& other) noexcept;
  ~OpenFile();

  int descriptor() const { return descriptor_; }
  // As it was when it was opened.
  const struct stat& info() const { return info_; }
  // Fails if it is a regular file that has been written since. Moving another file to its name
  // does no harm, since this one lives on.
  absl::Status CheckUnchanged() const;

 private:
  explicit OpenFile(int descriptor) : descriptor_(descriptor) {}

  int descriptor_;
  struct stat info_{};
};

// What is read from its bytes counts only if CheckUnchanged succeeds afterwards.
class MappedFile {
 public:
  // Anything but a regular file is an error, so this never blocks.
  static absl::StatusOr<std::shared_ptr<MappedFile>> Open(const std::string& path);

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return bytes_; }
  absl::Status CheckUnchanged() const;

 private:
  MappedFile(std::string path, OpenFile file, std::shared_ptr<void> mapping);

  std::string path_;
  OpenFile file_;
  std::shared_ptr<void> mapping_;
  std::string_view bytes_;
  MappingGuard guard_;
};

// A new regular file that takes the place of `path`, or of what that links to, whole or not at all.
// Without a Commit it leaves nothing behind.
class Replacement {
 public:
  // It gets the mode of the file that it replaces, which must be writable.
  static absl::StatusOr<std::unique_ptr<Replacement>> Start(const std::string& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  int descriptor() const { return descriptor_; }
  absl::Status Commit();

 private:
  explicit Replacement(std::filesystem::path target) : target_(std::move(target)) {}

  std::filesystem::path target_;
  std::filesystem::path temporary_;  // Empty while there is nothing to remove.
  int descriptor_ = -1;
};

// Unlike realpath, this also follows a link to a file that does not exist yet.
absl::StatusOr<std::filesystem::path> FollowLinks(std::filesystem::path path);

bool IsSameFile(const struct stat& a, const struct stat& b);

// For a MappingGuard that has tripped.
absl::Status LostPagesError();
// The error that errno stands for.
absl::Status WriteError();
absl::Status WritePieces(int file, const std::vector<std::string_view>& pieces);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_FILES_H_
