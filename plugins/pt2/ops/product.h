// The products that layers are made of.
#ifndef PLUGINS_PT2_OPS_PRODUCT_H_
#define PLUGINS_PT2_OPS_PRODUCT_H_

#include "geartrain/kit/tensor.h"

namespace geartrain::pt2 {

// As torch.matmul, in which a vector is a matrix whose extra axis is dropped afterwards.
Tensor Matmul(Tensor a, Tensor b, bool transpose_b = false);
// As F.linear. `bias` may be null. In half precision, only the sum is rounded.
Tensor Linear(Tensor x, Tensor weight, Tensor bias);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OPS_PRODUCT_H_
