// Formulas that several families of operators use.
#ifndef PLUGINS_PT2_OPS_SHARED_H_
#define PLUGINS_PT2_OPS_SHARED_H_

#include <cstdint>

#include "plugins/pt2/trace/call.h"

namespace geartrain::pt2 {

// The 2 of max_pool2d.
int64_t SpatialRank(const Call& call);
// Reads dim, start, end and step, which follow Python's rules for slices.
View SliceView(Call& call);
// Reads dim and index.
View SelectView(Call& call);
// Puts the diagonal on a last axis, in place of the two given ones.
Tensor Diagonal(Tensor x, int64_t offset, int64_t first, int64_t second);
// Windows along `axis` take its place, and their elements go on a new last axis.
Tensor Unfold(Tensor x, int64_t axis, Dim size, Dim step, int64_t dilation = 1);
// Repeats each element along `axis`.
Tensor RepeatInterleave(Tensor x, int64_t axis, Dim repeats);
// As torch.gather.
Tensor TakeAlong(Tensor x, int64_t axis, Tensor index);
// The axes stay, with size 1.
Tensor VectorNorm(Tensor x, double order, const Ints& axes);
// x * log(y), which is 0 where x is.
Tensor XLogY(Tensor x, Tensor y);
Tensor LogSigmoid(Tensor x);
// The largest finite value of a float dtype.
double LargestFloat(gt_dtype dtype);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OPS_SHARED_H_
