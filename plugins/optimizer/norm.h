// The global norm of the gradients.
#ifndef PLUGINS_OPTIMIZER_NORM_H_
#define PLUGINS_OPTIMIZER_NORM_H_

#include <string>
#include <vector>

#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/context.h"

namespace geartrain::optimizer {

struct Gradient {
  std::string name;  // Of the weight.
  Tensor value;
  size_t term = 0;  // Of the loss.
};

// A float64 scalar, which squares that overflow do not make infinite.
Tensor GradientNorm(Emitter& emitter, sdk::Context context, const std::vector<Gradient>& gradients);

}  // namespace geartrain::optimizer

#endif  // PLUGINS_OPTIMIZER_NORM_H_
