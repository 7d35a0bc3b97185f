// The names in a checkpoint's folder that a save writes or deletes; see docs/training.md.
#ifndef API_FORMATS_CHECKPOINT_NAMES_H_
#define API_FORMATS_CHECKPOINT_NAMES_H_

#include <string_view>

namespace geartrain::checkpoint {

inline constexpr char kLatest[] = "latest";
inline constexpr char kLock[] = ".geartrain-lock";
// Begins the name of a snapshot on its way into or out of `latest`. It is not hidden, so that a
// copy of `*` has it.
inline constexpr std::string_view kPassingPrefix = "geartrain-save-";

inline constexpr char kDescription[] = "checkpoint.json";
inline constexpr char kWeights[] = "model.safetensors";
inline constexpr char kRest[] = "training.safetensors";
// The description makes a snapshot complete, so it is written last and deleted first.
inline constexpr const char* kSnapshotFiles[] = {kDescription, kWeights, kRest};

// In version 1 of the format, `latest` is a link to such a folder.
inline bool IsHiddenSnapshot(std::string_view name) {
  constexpr std::string_view kPrefix = ".snapshot-";
  return name.starts_with(kPrefix) && name.size() == kPrefix.size() + 6;
}

inline bool IsSnapshotName(std::string_view name) {
  return name == kLatest || name.starts_with(kPassingPrefix) || IsHiddenSnapshot(name);
}

}  // namespace geartrain::checkpoint

#endif  // API_FORMATS_CHECKPOINT_NAMES_H_
