// A trainer runs a model whose call is a whole training step: passes have added the gradients and
// the optimizer to its graph, and its weights are state. The trainer reads and sets that state, and
// saves it as a checkpoint (checkpoint.h). A checkpoint's folder holds snapshots, each of which is
// complete or absent (snapshots.h).
#ifndef API_TRAIN_TRAINER_H_
#define API_TRAIN_TRAINER_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/model/model.h"
#include "api/train/base_checksums.h"
#include "api/train/checkpoint.h"
#include "api/train/pending_save.h"
#include "geartrain/geartrain.h"

namespace geartrain {

// Thread-safe: calls take turns. With several ranks, all make the same calls.
class Trainer {
 public:
  // The model was loaded for training.
  static absl::StatusOr<Trainer> Create(std::shared_ptr<Model> model);

  Model& model() const { return *model_; }
  absl::StatusOr<int64_t> updates() const;

  absl::StatusOr<gt_training_step> Step(absl::Span<const gt_tensor> inputs);
  // Without an optimizer: the loss, and then the gradients.
  absl::Status Gradients(absl::Span<const gt_tensor> inputs, absl::Span<gt_tensor> outputs);
  // NaN goes back to the configuration's. A group is counted from 0.
  absl::Status SetLearningRate(std::optional<int32_t> group, double rate);

  // The caller frees the copy.
  absl::StatusOr<gt_tensor> GetWeight(std::string_view key) const;
  absl::Status SetWeight(std::string_view key, const gt_tensor& value);

  // Holds the folder for as long as the trainer lives. Gives whether it has a checkpoint.
  absl::StatusOr<bool> Claim(const std::string& folder);
  // `position` is JSON that says where the caller is in its data. The flags are GT_SAVE_ ones.
  absl::Status Save(const std::string& folder, std::string_view position, uint32_t flags) const;
  // Waits for a save in the background.
  absl::Status FinishSave() const;
  // Gives the position. On failure nothing has changed, unless the files changed while the state
  // was copied from them. Then the trainer refuses all work until a load succeeds.
  absl::StatusOr<std::string> Load(const std::string& folder);

 private:
  explicit Trainer(std::shared_ptr<Model> model) : model_(std::move(model)) {}

  absl::StatusOr<const StateDict::Entry*> FindWeight(std::string_view key) const;
  const StateSpec& SpecOf(std::string_view name) const {
    return model_->training()->specs[places_.find(name)->second];
  }
  // Empty if only other stages of a pipeline hold it.
  const Block& BlockOf(std::string_view name) const;
  // Null if there is no state of this name whose whole has this type.
  const Block* Find(std::string_view name, const Type& type) const;
  absl::StatusOr<int64_t> ReadUpdates() const;
  // Takes the turn of the ranks and of the state.
  absl::Status WithState(absl::FunctionRef<absl::Status()> work) const;
  absl::Status MeetWithSame(std::string_view what, std::string_view bytes) const;
  // The caller frees it.
  absl::StatusOr<gt_tensor> Whole(const StateSpec& spec, const Block& piece) const;
  TensorSource SourceOf(const StateDict& dict) const;
  absl::Status CheckLoadedWhole() const { return model_->training()->CheckLoadedWhole(); }
  StateDict TrainedWeights() const;
  absl::StatusOr<BaseChecksums> ChecksumsOfBase() const;
  bool is_saving() const;
  absl::Status Restore(const Checkpoint& checkpoint);

  std::shared_ptr<Model> model_;
  std::map<std::string, size_t, std::less<>> places_;  // In the state, by name.
  StateDict rest_;                                     // The state that is no weight.
  Claims claims_;
  mutable PendingSave pending_;  // The state's mutex guards it.
};

}  // namespace geartrain

#endif  // API_TRAIN_TRAINER_H_
