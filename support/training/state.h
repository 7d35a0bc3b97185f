// State that the passes of a training step add; see docs/training.md.
#ifndef SUPPORT_TRAINING_STATE_H_
#define SUPPORT_TRAINING_STATE_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "support/notation/tensor.h"

namespace geartrain {

// Starts as zeros.
inline Tensor NewState(Emitter& emitter, const std::string& name, gt_dtype dtype,
                       const Shape& shape) {
  sdk::Buffer empty;
  void* unused = nullptr;
  RefuseFailure(sdk::Buffer::Create(0, &empty, &unused));
  return emitter.Op("state", {},
                    {{"dtype", dtype}, {"shape", shape}, {"data", empty}, {"name", name}});
}

// A float64 vector that says what a term of the loss is a mean over. `means` advances it with each
// batch, and `optimizer` reads it and clears it with each update.
inline std::string RunningCountName(size_t term) {
  return "training/counted/" + std::to_string(term);
}

// The places in that vector.
enum RunningCount : uint8_t {
  kDivisorSoFar,    // What one mean over all batches so far would divide by, but never 0
  kDivisorOfBatch,  // The same for the last batch
  kIsUndefined,     // 1 if that mean would be 0 / 0
  kTalliesSoFar,    // From here on, the sums that the divisor is a formula of
};

}  // namespace geartrain

#endif  // SUPPORT_TRAINING_STATE_H_
