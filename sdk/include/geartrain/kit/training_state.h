// State that the passes of a training step add; see docs/training.md.
#ifndef GEARTRAIN_KIT_TRAINING_STATE_H_
#define GEARTRAIN_KIT_TRAINING_STATE_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/context.h"

namespace geartrain {

// Adds the states of one pass, and records them.
class NewStates {
 public:
  explicit NewStates(sdk::Context context)
      : context_(context), records_(context.Read<sdk::record::AddedState>()) {}

  // It starts as `data`, or else as zeros, and is the same on all ranks.
  Tensor Add(Emitter& emitter, const std::string& name, gt_dtype dtype, const Shape& shape,
             sdk::Buffer data = {}) {
    void* unused = nullptr;
    if (!data) RefuseFailure(sdk::Buffer::Create(0, &data, &unused));
    records_.push_back({name, ""});
    return emitter.Op("state", {},
                      {{"dtype", dtype}, {"shape", shape}, {"data", data}, {"name", name}});
  }
  // Zeros of the type of `like`, which is this rank's piece of the weight or of its gradient.
  Tensor AddFor(const std::string& weight, const std::string& kind, Tensor like) {
    const Tensor state = Add(like.emitter(), kind + "/" + weight, like.dtype(), like.shape());
    records_.back().weight = weight;
    return state;
  }

  // Whether this or an earlier pass has added it, so that it is none of the model's own.
  bool Has(std::string_view name) const {
    return std::ranges::count(records_, name, &sdk::record::AddedState::state) > 0;
  }
  void Finish() const { context_.Leave(records_); }

 private:
  sdk::Context context_;
  std::vector<sdk::record::AddedState> records_;
};

// A running count is a float64 vector that says what a term of the loss is a mean over. `means`
// advances it with each batch, and `optimizer` reads it and clears it with each update.
// These are its places.
enum RunningCount : uint8_t {
  kDivisorSoFar,    // What one mean over all batches so far would divide by, but never 0
  kDivisorOfBatch,  // The same for the last batch
  kIsUndefined,     // 1 if that mean would be 0 / 0
  kTalliesSoFar,    // From here on, the sums that the divisor is a formula of
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_TRAINING_STATE_H_
