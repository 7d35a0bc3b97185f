// Cuts a data set into batches.
#ifndef TOOLS_CLI_BATCHES_H_
#define TOOLS_CLI_BATCHES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cli/api.h"
#include "tools/cli/tensor.h"

namespace geartrain::cli {

// A batch depends only on the seed and its number, so a run can resume at any. The samples that
// do not fill a last batch make a short one, or are left out.
class Batches {
 public:
  // Ranks take consecutive parts of each batch.
  struct Part {
    int64_t size;
    int64_t index;
    int64_t count;
  };

  // The tensors have their samples along the first axis. Without a seed they stay in order.
  static absl::StatusOr<Batches> Create(Tensors data, Part part, std::optional<int64_t> seed);

  int64_t samples() const { return data_[0].shape[0]; }
  int64_t size() const { return part_.size * part_.count; }
  int64_t per_epoch() const { return samples() / size() + (uses_rest_ ? 1 : 0); }
  // Over all ranks.
  int64_t SizeOf(int64_t number) const;

  // Makes a short batch of the rest if each rank gets a sample and the model takes that.
  absl::Status UseRestIfPossible(const Model& model);
  void LeaveOutRest() { uses_rest_ = false; }
  bool uses_rest() const { return uses_rest_; }

  // Reads this rank's part of a batch. Fails if a file of the data has changed.
  absl::Status Read(int64_t number);
  const Tensors& batch() const { return batch_; }

 private:
  void Shuffle(int64_t epoch);

  Tensors data_;
  Tensors batch_;
  Part part_ = {};
  std::optional<int64_t> seed_;
  bool uses_rest_ = false;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
};

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_BATCHES_H_
