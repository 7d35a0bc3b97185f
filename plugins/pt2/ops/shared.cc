#include "plugins/pt2/ops/shared.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace geartrain::pt2 {
namespace {

// Counts a negative place from the end.
Dim FromEnd(Dim place, Dim size) { return place + Less(place, 0) * size; }

Dim SliceBound(Dim place, Dim size) {
  // No tensor is this long. PyTorch writes "to the end" as the largest integer.
  constexpr int64_t kBeyond = int64_t{1} << 60;
  if (place.lower_bound() >= kBeyond) return size;
  if (place.upper_bound() <= -kBeyond) return 0;
  return Min(Max(FromEnd(place, size), 0), size);
}

}  // namespace

int64_t SpatialRank(const Call& call) { return call.op().at(call.op().find_first_of("123")) - '0'; }

View SliceView(Call& call) {
  const Tensor x = call.Input();
  const int64_t axis = call.Axis("dim", x.rank());
  const Dim start = SliceBound(call.Size("start", 0), x.dim(axis));
  const Dim end = SliceBound(call.Size("end", INT64_MAX), x.dim(axis));
  const int64_t step = call.Int("step", 1);
  RefuseUnless(step > 0, "the step is not positive");
  const Dim length = FloorDiv(Max(end - start, 0) - 1, step) + 1;
  return {[=](Tensor base) { return base.Narrow(axis, start, length, step); },
          [=](Tensor base, Tensor part) { return base.Overwrite(axis, start, part, step); }};
}

View SelectView(Call& call) {
  const Tensor x = call.Input();
  const int64_t axis = call.Axis("dim", x.rank());
  const Dim index = FromEnd(call.Size("index"), x.dim(axis));
  return {
      [=](Tensor base) { return base.Narrow(axis, index, 1).Squeeze({axis}); },
      [=](Tensor base, Tensor part) { return base.Overwrite(axis, index, part.Unsqueeze(axis)); }};
}

Tensor Diagonal(Tensor x, int64_t offset, int64_t first, int64_t second) {
  const Dim row = Max(0 - Dim(offset), 0);
  const Dim column = Max(Dim(offset), 0);
  const Tensor steps = x.emitter().Iota(Max(Min(x.dim(first) - row, x.dim(second) - column), 0));
  const Tensor matrices = x.Permute(Join(OtherAxes({first, second}, x.rank()), {first, second}));
  return x.emitter().Op("gather", {matrices, steps + steps.Size(row), steps + steps.Size(column)},
                        {{"axis", x.rank() - 2}});
}

Tensor Unfold(Tensor x, int64_t axis, Dim size, Dim step, int64_t dilation) {
  const Dim count = FloorDiv(x.dim(axis) - (size - 1) * dilation - 1, step) + 1;
  const Tensor window = x.emitter().Iota(count, 0, 2);
  const Tensor element = x.emitter().Iota(size, 1, 2);
  const Tensor taken = x.Take(axis, window * window.Size(step) + element * element.Size(dilation));
  return taken.Permute(Join(OtherAxes({axis + 1}, taken.rank()), {axis + 1}));
}

Tensor RepeatInterleave(Tensor x, int64_t axis, Dim repeats) {
  const Tensor opened = x.Unsqueeze(axis + 1);
  Shape spread = opened.shape();
  Shape merged = x.shape();
  spread.at(axis + 1) = repeats;
  merged.at(axis) = x.dim(axis) * repeats;
  return repeats == 1 ? x : opened.Broadcast(spread).Reshape(merged);
}

Tensor TakeAlong(Tensor x, int64_t axis, Tensor index) {
  Tensors operands = {x};
  for (int64_t i = 0; i < x.rank(); ++i) {
    operands.push_back(i == axis ? index.To(GT_I64) : index.Iota(i));
  }
  return x.emitter().Op("gather", operands, {{"axis", 0}});
}

Tensor VectorNorm(Tensor x, double order, const Ints& axes) {
  if (order == 2) return Sqrt((x * x).Reduce("sum", axes));
  if (order == 1) return Abs(x).Reduce("sum", axes);
  if (order == 0) return Ne(x, 0).To(x.dtype()).Reduce("sum", axes);
  if (std::isinf(order)) return Abs(x).Reduce(order > 0 ? "max" : "min", axes);
  return Binary("pow", Binary("pow", Abs(x), order).Reduce("sum", axes), 1 / order);
}

Tensor XLogY(Tensor x, Tensor y) { return Where(Eq(x, 0) & ~IsNan(y), 0, x * Log(y)); }

Tensor LogSigmoid(Tensor x) { return Minimum(x, 0) - Exp(-Abs(x)).Op("log1p"); }

double LargestFloat(gt_dtype dtype) {
  if (dtype == GT_F16) return 0x1.ffcp15;
  if (dtype == GT_BF16) return 0x1.fep127;
  return dtype == GT_F32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

}  // namespace geartrain::pt2
