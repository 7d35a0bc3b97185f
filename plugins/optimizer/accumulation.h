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
  Tensor sound;         // All were sound.
  Tensor is_undefined;  // It is the last, and a mean over all of them has nothing to count.
};

// With `has_terms`, batches are weighed by the running counts of the gradients' terms.
Accumulated Accumulate(const std::vector<Gradient>& gradients,
                       const std::vector<sdk::record::LossTerm>& terms, int64_t batches,
                       Tensor sound, NewStates& states);

// Gives the nodes that follow this name, and memory reports this category.
void Label(Emitter& emitter, const std::string& name, const char* category);

}  // namespace geartrain::optimizer

#endif  // PLUGINS_OPTIMIZER_ACCUMULATION_H_
