// The locks on a checkpoint's folder. Each ends with its process, and a forked child has no share
// in it. Where the file system has no locks, taking one succeeds.
#ifndef API_TRAIN_FOLDER_LOCK_H_
#define API_TRAIN_FOLDER_LOCK_H_

#include <sys/types.h>

#include <atomic>
#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace geartrain {

class FolderLock {
 public:
  using Held = std::unique_ptr<FolderLock>;

  // These two wait their turn. Readers share the folder, and a writer has it alone.
  static absl::StatusOr<Held> ForReading(const std::filesystem::path& folder);
  static absl::StatusOr<Held> ForWriting(const std::filesystem::path& folder);
  // Keeps other runs from saving there, but not from reading. Fails at once if one has it.
  static absl::StatusOr<Held> Claim(const std::filesystem::path& folder);

  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  bool Claims(const std::filesystem::path& folder) const;

 private:
  explicit FolderLock(int descriptor);
  static absl::StatusOr<Held> Wait(const std::filesystem::path& folder, int kind);

  std::atomic<int>& descriptor_;
  pid_t process_;
  std::filesystem::path claimed_;  // Absolute, or empty.
};

}  // namespace geartrain

#endif  // API_TRAIN_FOLDER_LOCK_H_
