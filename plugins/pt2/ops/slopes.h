// Gives a formula the gradient of its operator. The two differ wherever the formula has a corner, a
// tie or an infinite slope that the operator has not, or that PyTorch settles another way.
#ifndef PLUGINS_PT2_OPS_SLOPES_H_
#define PLUGINS_PT2_OPS_SLOPES_H_

#include "absl/functional/function_ref.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::pt2 {

// `y`, with the gradient of `path`, whose own value is never computed. Only training builds it.
Tensor WithPath(Tensor y, absl::FunctionRef<Tensor()> path);
// A term of a path, through which `x` gets this slope.
Tensor Sloped(Tensor x, Tensor slope);
// `y`, through which `x` gets a gradient of zero. Unlike none, that lets an optimizer decay `x`.
Tensor WithZeroSlope(Tensor y, Tensor x);

// No gradient passes at a limit of these two.
Tensor Relu(Tensor x);
Tensor Between(Tensor x, Term low, Term high);
// As torch.clamp, where it does pass. Either limit may be null.
Tensor ClampToLimits(Tensor x, Tensor low, Tensor high);
// No gradient passes at zero.
Tensor RootOfSquares(Tensor sum);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OPS_SLOPES_H_
