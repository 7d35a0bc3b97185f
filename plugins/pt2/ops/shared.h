// Formulas that several families of operators use.
#ifndef PLUGINS_PT2_OPS_SHARED_H_
#define PLUGINS_PT2_OPS_SHARED_H_

#include <cstdint>

#include "plugins/pt2/trace/call.h"

namespace geartrain::pt2 {

// The 2 of max_pool2d.
int64_t SpatialRank(const Call& call);
// Counts a negative place from the end.
inline Dim FromEnd(Dim place, Dim size) { return place + Less(place, 0) * size; }
// The place that one end of a Python slice stands for.
Dim SliceBound(Dim place, Dim size);
// So many places along an axis, which the view gathers. Any of these numbers may depend on data.
View PickedView(int64_t axis, Dim start, Dim length, int64_t step = 1);
// The same of the call's first argument, as a slice where the sizes allow that.
View RangeView(Call& call, int64_t axis, Dim start, Dim length, int64_t step = 1);
// Reads dim, start, end and step, which follow Python's rules for slices.
View SliceView(Call& call);
// Reads dim and index.
View SelectView(Call& call);
// Puts the diagonal on a last axis, in place of the two given ones.
Tensor Diagonal(Tensor x, int64_t offset, int64_t first, int64_t second);
View DiagonalView(int64_t offset, int64_t first, int64_t second);
// Reads offset, dim1 and dim2.
View DiagonalView(Call& call);
// Windows along `axis` take its place, and their elements go on a new last axis.
Tensor Unfold(Tensor x, int64_t axis, Dim size, Dim step, int64_t dilation = 1);
// Repeats each element along `axis`.
Tensor RepeatInterleave(Tensor x, int64_t axis, Dim repeats);
// As torch.roll.
Tensor RollAxis(Tensor x, int64_t axis, Dim shift);
Tensors InCommonDtype(Tensors parts);
// As torch.linspace, between tensors of rank 0.
Tensor EvenlySpaced(Tensor start, Tensor end, Dim count);
// The axes stay, with size 1.
Tensor VectorNorm(Tensor x, double order, const Ints& axes);
// The norms along the last axis, which is dropped.
Tensor RowNorms(Tensor x, double order);
// Scales down the parts whose norm over `axes` is above `limit`.
Tensor LimitNorm(Tensor x, double order, const Ints& axes, double limit);
Tensor FloorDivide(Tensor a, Tensor b);
// Has the sign of `b`.
Tensor FloorRemainder(Tensor a, Tensor b);
Tensor Hypotenuse(Tensor a, Tensor b);
Tensor Lerp(Tensor start, Tensor end, Tensor weight);
// Keys' cubic convolution kernel, for distances up to 2. `slope` is its slope at 1.
Tensor CubicWeight(Tensor distance, double slope = -0.75);
Tensor LogAddExp(Tensor a, Tensor b);
// x * logarithm, which is 0 where x is, unless `y` is NaN. `logarithm` is computed from `y`.
Tensor TimesLogarithm(Tensor x, Tensor y, Tensor logarithm);
inline Tensor XLogY(Tensor x, Tensor y) { return TimesLogarithm(x, y, Log(y)); }
Tensor LogSigmoid(Tensor x);
// Zero where `dropped`, and elsewhere scaled up to make up for that.
Tensor Drop(Tensor x, Tensor dropped, double probability);
// The largest finite value of a float dtype.
double LargestFloat(gt_dtype dtype);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OPS_SHARED_H_
