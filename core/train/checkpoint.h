// The files of a checkpoint; docs/training.md describes them.
#ifndef CORE_TRAIN_CHECKPOINT_H_
#define CORE_TRAIN_CHECKPOINT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "support/files.h"
#include "support/safetensors.h"

namespace geartrain {

struct Checkpoint {
  int64_t updates = 0;
  std::string position;  // JSON.
  std::vector<StoredTensor> weights;
  std::vector<StoredTensor> rest;
  std::vector<MappedFile> files;  // What the tensors of one that was read lie in.
};

// Whatever happens meanwhile, the folder holds the earlier checkpoint or this one.
absl::Status WriteCheckpoint(const std::string& folder, const Checkpoint& checkpoint);

// Takes that folder, or the snapshot in it. It checks every byte.
absl::StatusOr<Checkpoint> ReadCheckpoint(const std::string& folder);

}  // namespace geartrain

#endif  // CORE_TRAIN_CHECKPOINT_H_
