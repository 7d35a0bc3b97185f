// The snapshots in a checkpoint's folder. The caller holds its lock. Nothing here needs a link, an
// empty folder or a file's time, since copies lose those.
#ifndef API_TRAIN_SNAPSHOTS_H_
#define API_TRAIN_SNAPSHOTS_H_

#include <cstdint>
#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "api/train/description.h"

namespace geartrain::checkpoint {

// The one to resume from, which may be the folder itself. NotFound if nothing was ever saved there.
absl::StatusOr<std::filesystem::path> FindSnapshot(const std::filesystem::path& folder);

// Fails unless a save would replace only what a save has made.
absl::Status CheckReplaceable(const std::filesystem::path& folder);

// Gives its name. It holds the files of tensors, which are empty.
absl::StatusOr<std::string> NewSnapshot(const std::filesystem::path& folder);

// These take a new snapshot.

// Tries whether its files of tensors can have these sizes, and whether it can be renamed.
absl::Status Rehearse(const std::filesystem::path& snapshot, uint64_t weights_bytes,
                      uint64_t rest_bytes);
void Discard(const std::filesystem::path& snapshot);
// Makes it the folder's `latest` and deletes what that replaces, or else discards it.
absl::Status Commit(const std::filesystem::path& snapshot, const Description& description);

}  // namespace geartrain::checkpoint

#endif  // API_TRAIN_SNAPSHOTS_H_
