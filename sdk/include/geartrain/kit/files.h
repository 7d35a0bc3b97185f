// Files by their descriptors and mappings. Errors do not name the path; the caller adds it.
#ifndef GEARTRAIN_KIT_FILES_H_
#define GEARTRAIN_KIT_FILES_H_

#include <sys/stat.h>

#include <memory>
#include <string>
#include <string_view>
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

bool IsSameFile(const struct stat& a, const struct stat& b);

// For a MappingGuard that has tripped.
absl::Status LostPagesError();
// The error that errno stands for.
absl::Status WriteError();
absl::Status WritePieces(int file, const std::vector<std::string_view>& pieces);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_FILES_H_
