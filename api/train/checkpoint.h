// The files of a checkpoint; docs/training.md describes them.
#ifndef API_TRAIN_CHECKPOINT_H_
#define API_TRAIN_CHECKPOINT_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/train/folder_lock.h"
#include "api/train/striped_file.h"
#include "geartrain/kit/files.h"
#include "sdk/formats/safetensors.h"

namespace geartrain {

struct NewCheckpoint {
  int64_t updates = 0;
  std::string_view position;  // JSON.
  TensorSource weights;
  TensorSource rest;
};

struct Checkpoint {
  // Says whether what has been read from the tensors so far is what the checksums vouched for.
  absl::Status CheckUnchanged() const;

  int version = 0;
  std::string position;
  std::vector<StoredTensor> weights;
  std::vector<StoredTensor> rest;
  std::vector<std::shared_ptr<MappedFile>> files;  // What the tensors lie in.
};

// The folders that a run holds. Only rank 0 has any.
using Claims = std::vector<FolderLock::Held>;

// These are part of the work of the team, which is null for one rank.

// Rehearses a save, and adds the folder to the claims. Gives whether it has a checkpoint.
absl::StatusOr<bool> ClaimFolder(Team* team, const std::string& folder,
                                 const NewCheckpoint& checkpoint, Claims& claims);

// A checkpoint that the system has taken, and that needs the trainer's state no more. What is left
// is to wait for the disk, and to commit. Whatever happens meanwhile, the folder holds the earlier
// checkpoint or this one.
class Saving {
 public:
  static absl::StatusOr<std::unique_ptr<Saving>> Start(Team* team, const std::string& folder,
                                                       const NewCheckpoint& checkpoint,
                                                       const Claims& claims);
  virtual ~Saving() = default;

  // Leaves the waiting to a thread. A rank that is alone also commits there.
  virtual void GoOnInBackground() = 0;
  // Whether Finish would not wait for any rank's thread.
  virtual absl::StatusOr<bool> IsReady() const = 0;
  virtual absl::Status Finish() = 0;
};

// Takes that folder, or a snapshot. It checks every byte.
absl::StatusOr<Checkpoint> ReadCheckpoint(Team* team, const std::string& folder);

}  // namespace geartrain

#endif  // API_TRAIN_CHECKPOINT_H_
