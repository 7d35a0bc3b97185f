// Cuts a data set into batches.
#ifndef TOOLS_CLI_BATCHES_H_
#define TOOLS_CLI_BATCHES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "tools/cli/tensor.h"

namespace geartrain::cli {

// A batch depends only on the seed and its number, so a run can resume at any. An epoch leaves out
// the samples that do not fill a last batch.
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
  int64_t per_epoch() const { return samples() / size(); }

  // Reads this rank's part of a batch. Fails if a file of the data has changed.
  absl::Status Read(int64_t number);
  const Tensors& batch() const { return batch_; }

 private:
  void Shuffle(int64_t epoch);

  Tensors data_;
  Tensors batch_;
  Part part_ = {};
  std::optional<int64_t> seed_;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
};

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_BATCHES_H_
