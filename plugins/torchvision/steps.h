// What the kernels of these operators share.
#ifndef PLUGINS_TORCHVISION_STEPS_H_
#define PLUGINS_TORCHVISION_STEPS_H_

#include <memory>

#include "geartrain/sdk/plugin.h"

namespace geartrain::torchvision {

inline bool IsSingleOrDouble(sdk::Value x) { return x.dtype() == GT_F32 || x.dtype() == GT_F64; }

// For the dtype of the node's first operand.
template <template <typename> class Step>
sdk::Status PrepareStep(sdk::Node node, std::unique_ptr<sdk::Step>* step) {
  if (node.operand(0).dtype() == GT_F32) {
    *step = std::make_unique<Step<float>>(node);
  } else {
    *step = std::make_unique<Step<double>>(node);
  }
  return {};
}

}  // namespace geartrain::torchvision

#endif  // PLUGINS_TORCHVISION_STEPS_H_
