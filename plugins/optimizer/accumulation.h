// Sums the gradients of several batches for one update.
#ifndef PLUGINS_OPTIMIZER_ACCUMULATION_H_
#define PLUGINS_OPTIMIZER_ACCUMULATION_H_

#include <cstdint>
#include <vector>

#include "geartrain/kit/training_state.h"
#include "plugins/optimizer/norm.h"

namespace geartrain::optimizer {

struct Accumulated {
  // One for each weight: the gradient of the batches so far, times their share of all batches.
  std::vector<Gradient> gradients;
  Tensor is_due;        // This batch is the last.
  Tensor valid;         // All were valid.
  Tensor is_undefined;  // It is the last, and a mean over all of them has nothing to count.
};

// If the loss has `terms`, batches are weighed by their running counts.
Accumulated Accumulate(const std::vector<Gradient>& gradients,
                       const std::vector<sdk::record::LossTerm>& terms, int64_t batches,
                       Tensor valid, NewStates& states);

// Gives the nodes that follow this name, and memory reports this category.
void SetSource(Emitter& emitter, const std::string& name, const char* category);

}  // namespace geartrain::optimizer

#endif  // PLUGINS_OPTIMIZER_ACCUMULATION_H_
