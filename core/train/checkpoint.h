// The files of a checkpoint; docs/training.md describes them.
#ifndef CORE_TRAIN_CHECKPOINT_H_
#define CORE_TRAIN_CHECKPOINT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/train/striped_file.h"
#include "support/files.h"
#include "support/safetensors.h"

namespace geartrain {

struct NewCheckpoint {
  int64_t updates = 0;
  std::string_view position;  // JSON.
  TensorSource weights;
  TensorSource rest;
};

struct Checkpoint {
  std::string position;
  std::vector<StoredTensor> weights;
  std::vector<StoredTensor> rest;
  std::vector<MappedFile> files;  // What the tensors lie in.
};

// Both are part of the work of the team, which is null for one rank.

// Whatever happens meanwhile, the folder holds the earlier checkpoint or this one.
absl::Status WriteCheckpoint(Team* team, const std::string& folder,
                             const NewCheckpoint& checkpoint);

// Takes that folder, or the snapshot in it. It checks every byte.
absl::StatusOr<Checkpoint> ReadCheckpoint(Team* team, const std::string& folder);

}  // namespace geartrain

#endif  // CORE_TRAIN_CHECKPOINT_H_
