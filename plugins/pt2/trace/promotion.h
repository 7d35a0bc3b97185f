// PyTorch's type promotion.
#ifndef PLUGINS_PT2_TRACE_PROMOTION_H_
#define PLUGINS_PT2_TRACE_PROMOTION_H_

#include <vector>

#include "plugins/pt2/trace/call.h"

namespace geartrain::pt2 {

enum class Promotion {
  kCommon,      // To the common dtype.
  kArithmetic,  // Likewise, but half precision meets a number or another dtype in float32.
  kFormula,     // Likewise, but half precision is always computed in float32.
  kFloat,       // As kFormula, and integers become float32.
  kBool,
};

struct Promoted {
  // Rounds what was computed from the operands to the result's dtype. A bool stays as it is.
  Tensor Round(Tensor x) const { return x.dtype() == GT_BOOL ? x : x.To(dtype); }

  gt_dtype dtype;
  Tensors operands;
};

// Reads arguments that are tensors or numbers.
Promoted Promote(Call& call, const std::vector<Key>& keys, Promotion rule);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_PROMOTION_H_
