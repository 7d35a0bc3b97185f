// Files by their descriptors and mappings. Errors do not name the path; the caller adds it.
#ifndef SUPPORT_FILES_H_
#define SUPPORT_FILES_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace geartrain {

// The bytes last as long as any copy of `owner`.
struct MappedFile {
  std::string_view bytes;
  std::shared_ptr<void> owner;
};

// Anything but a regular file is an error, so this never blocks.
absl::StatusOr<MappedFile> MapFile(const std::string& path);

// The error that errno stands for.
absl::Status WriteError();
absl::Status WritePieces(int file, const std::vector<std::string_view>& pieces);

}  // namespace geartrain

#endif  // SUPPORT_FILES_H_
