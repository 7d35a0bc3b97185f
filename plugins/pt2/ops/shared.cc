#include "plugins/pt2/ops/shared.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "plugins/pt2/ops/slopes.h"

namespace geartrain::pt2 {
namespace {

// Where a truncating division lies one above the floor.
Tensor RoundedUp(Tensor remainder, Tensor divisor) {
  return Ne(remainder, 0) & Ne(remainder < 0, divisor < 0);
}

Ints MatrixAxesLast(Tensor x, int64_t first, int64_t second) {
  return Join(OtherAxes({first, second}, x.rank()), {first, second});
}

// The rows, and the columns.
Tensors DiagonalPlaces(Tensor matrices, int64_t offset) {
  const Dim row = Max(0 - Dim(offset), 0);
  const Dim column = Max(Dim(offset), 0);
  const Tensor steps =
      matrices.emitter().Iota(Max(Min(matrices.dim(-2) - row, matrices.dim(-1) - column), 0));
  return {steps + steps.Size(row), steps + steps.Size(column)};
}

}  // namespace

Dim SliceBound(Dim place, Dim size) {
  // No tensor is this long. PyTorch writes "to the end" as the largest integer.
  constexpr int64_t kBeyond = int64_t{1} << 60;
  if (place.lower_bound() >= kBeyond) return size;
  if (place.upper_bound() <= -kBeyond) return 0;
  return Min(Max(FromEnd(place, size), 0), size);
}

int64_t SpatialRank(const Call& call) { return call.op().at(call.op().find_first_of("123")) - '0'; }

View PickedView(int64_t axis, Dim start, Dim length, int64_t step) {
  const auto places = [=](Tensor base) {
    const Tensor i = base.emitter().Iota(length);
    return i * i.Size(step) + i.Size(start);
  };
  return {[=](Tensor base) { return base.Take(axis, places(base)); },
          [=](Tensor base, Tensor part) {
            return base.emitter().Op("scatter", {base, part, places(base)}, {{"axis", axis}});
          }};
}

// A slice must still lie inside its tensor when each size from the data is at its bound.
View RangeView(Call& call, int64_t axis, Dim start, Dim length, int64_t step) {
  Tracer& tracer = call.tracer();
  const Dim size = call.Input().dim(axis);
  const bool varies = tracer.symbols().IsFromData(length);
  if (!tracer.symbols().IsFromData(start) && (!varies || length.symbols() == size.symbols())) {
    return {[=](Tensor base) { return base.Narrow(axis, start, length, step); },
            [=](Tensor base, Tensor part) { return base.Overwrite(axis, start, part, step); }};
  }
  if (!varies) return PickedView(axis, start, length, step);
  const Dim most = CeilDiv(size, step);
  call.emitter().Require(AtMost(0, length) * AtMost(length, most),
                         "a slice lies outside its tensor");
  return PickedView(axis, start, tracer.SizeFromData(call.emitter().Size(GT_I64, length), most),
                    step);
}

View SliceView(Call& call) {
  const Tensor x = call.Input();
  const int64_t axis = call.Axis("dim", x.rank());
  const Dim start = SliceBound(call.Size("start", 0), x.dim(axis));
  const Dim end = SliceBound(call.Size("end", INT64_MAX), x.dim(axis));
  const int64_t step = call.Int("step", 1);
  RefuseUnless(step > 0, "the step is not positive");
  if (call.Size("start", 0) == 0 && call.Size("end", INT64_MAX) == INT64_MAX && step == 1)
    return ReshapeView(x.shape());
  const Dim length = FloorDiv(Max(end - start, 0) - 1, step) + 1;
  return RangeView(call, axis, start, length, step);
}

View SelectView(Call& call) {
  const Tensor x = call.Input();
  const int64_t axis = call.Axis("dim", x.rank());
  const Dim index = FromEnd(call.Size("index"), x.dim(axis));
  const View one = RangeView(call, axis, index, 1);
  return {[=](Tensor base) { return one.read(base).Squeeze({axis}); },
          [=](Tensor base, Tensor part) { return one.write(base, part.Unsqueeze(axis)); }};
}

Tensor Diagonal(Tensor x, int64_t offset, int64_t first, int64_t second) {
  const Tensor matrices = x.Permute(MatrixAxesLast(x, first, second));
  return x.emitter().Op("gather", Join({matrices}, DiagonalPlaces(matrices, offset)),
                        {{"axis", x.rank() - 2}});
}

View DiagonalView(int64_t offset, int64_t first, int64_t second) {
  return {[=](Tensor base) { return Diagonal(base, offset, first, second); },
          [=](Tensor base, Tensor part) {
            const Ints order = MatrixAxesLast(base, first, second);
            const Tensor matrices = base.Permute(order);
            return base.emitter()
                .Op("scatter", Join({matrices, part}, DiagonalPlaces(matrices, offset)),
                    {{"axis", base.rank() - 2}})
                .Permute(InversePermutation(order));
          }};
}

View DiagonalView(Call& call) {
  const int64_t rank = call.Input().rank();
  const int64_t last_two = call.op() == "linalg_diagonal" ? -2 : 0;
  return DiagonalView(call.Int("offset", 0), call.Axis("dim1", rank, last_two),
                      call.Axis("dim2", rank, last_two + 1));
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

Tensor RollAxis(Tensor x, int64_t axis, Dim shift) {
  const Dim size = x.dim(axis);
  shift = Mod(shift, Max(size, 1));
  return Concat({x.Narrow(axis, size - shift, shift), x.Narrow(axis, 0, size - shift)}, axis);
}

Tensors InCommonDtype(Tensors parts) {
  if (parts.empty()) return parts;
  gt_dtype dtype = parts[0].dtype();
  for (const Tensor part : parts) dtype = PromoteTypes(dtype, part.dtype());
  for (Tensor& part : parts) part = part.To(dtype);
  return parts;
}

Tensor EvenlySpaced(Tensor start, Tensor end, Dim count) {
  const Tensor step = (end - start) / start.Size(Max(count - 1, 1));
  const Tensor i = start.emitter().Iota(count);
  // Each half counts from its own end, so that both ends are exact.
  const Tensor rising = start + step * i.To(step.dtype());
  const Tensor falling = end - step * (i.Size(count - 1) - i).To(step.dtype());
  return Where(i < i.Size(Max(FloorDiv(count, 2), 1)), rising, falling);
}

Tensor VectorNorm(Tensor x, double order, const Ints& axes) {
  if (order == 0) return Ne(x, 0).To(x.dtype()).Reduce("sum", axes);
  // One element is its own norm, even if its power is out of range.
  if (order == 1 || sdk::ElementCount(SizesOf(x, axes)) == 1) return Abs(x).Reduce("sum", axes);
  if (order == 2) return RootOfSquares((x * x).Reduce("sum", axes));
  if (std::isinf(order)) return Abs(x).Reduce(order > 0 ? "max" : "min", axes);
  const Tensor norm = Binary("pow", Binary("pow", Abs(x), order).Reduce("sum", axes), 1 / order);
  return WithPath(norm, [&] {
    const Tensor slope = x.Op("sign") * Binary("pow", Abs(x) / norm, order - 1);
    return Sloped(x, Where(Eq(x, 0) | Eq(norm, 0), 0, slope)).Reduce("sum", axes);
  });
}

Tensor RowNorms(Tensor x, double order) {
  x = x.WithRank(1);
  const Ints last = {x.rank() - 1};
  return VectorNorm(x, x.dim(-1) == 0 ? 1 : order, last).Squeeze(last);
}

Tensor LimitNorm(Tensor x, double order, const Ints& axes, double limit) {
  const Tensor norm = VectorNorm(x, order, axes);
  return Where(norm > limit, x * (limit / (norm + 1e-7)), x);
}

Tensor FloorDivide(Tensor a, Tensor b) {
  const Tensor remainder = Binary("rem", a, b);
  const Tensor correction = RoundedUp(remainder, b).To(a.dtype());
  if (!IsFloat(a.dtype())) return a / b - correction;
  // floor(a / b) is wrong where the quotient rounds up to an integer.
  const Tensor quotient = (a - remainder) / b - correction;
  const Tensor floor = quotient.Op("floor");
  const Tensor y = Where(Eq(b, 0), a / b, Where(quotient - floor > 0.5, floor + 1, floor));
  return WithZeroSlope(WithZeroSlope(y.Detach(), a), b);
}

Tensor FloorRemainder(Tensor a, Tensor b) {
  const Tensor remainder = Binary("rem", a, b);
  return Where(RoundedUp(remainder, b), remainder + b, remainder);
}

// The squares themselves may overflow.
Tensor Hypotenuse(Tensor a, Tensor b) {
  const Tensor longer = Maximum(Abs(a), Abs(b));
  const Tensor ratio = Where(Eq(longer, 0), 0, Minimum(Abs(a), Abs(b)) / longer);
  const Tensor y = Where(IsInfinite(a) | IsInfinite(b), INFINITY, longer * Sqrt(1 + ratio * ratio));
  return WithPath(y, [&] {
    const Tensor length = Where(Eq(y, 0), 1, y);
    return Sloped(a, a / length) + Sloped(b, b / length);
  });
}

Tensor Lerp(Tensor start, Tensor end, Tensor weight) {
  const Tensor gap = end - start;
  return Where(Abs(weight) < 0.5, start + weight * gap, end - gap * (1 - weight));
}

Tensor CubicWeight(Tensor distance, double slope) {
  const Tensor near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
  const Tensor far = ((slope * distance - 5 * slope) * distance + 8 * slope) * distance - 4 * slope;
  return Where(distance <= 1, near, far);
}

Tensor LogAddExp(Tensor a, Tensor b) {
  return Where(IsInfinite(a) & Eq(a, b), a, Maximum(a, b) + Exp(-Abs(a - b)).Op("log1p"));
}

Tensor TimesLogarithm(Tensor x, Tensor y, Tensor logarithm) {
  const Tensor vanishes = Eq(x, 0) & ~IsNan(y);
  return WithPath(Where(vanishes, 0, x * logarithm), [&] {
    // Through a quotient, an infinite slope times a gradient of zero is zero.
    const Tensor slope = Where(vanishes & ~(logarithm > -INFINITY), 0, logarithm);
    return x / (1 / slope).Detach() + Sloped(logarithm, x);
  });
}

Tensor LogSigmoid(Tensor x) { return Minimum(x, 0) - Exp(-Abs(x)).Op("log1p"); }

Tensor Drop(Tensor x, Tensor dropped, double probability) {
  RefuseUnless(probability >= 0 && probability <= 1, "the probability is not between 0 and 1");
  return Where(dropped, 0, x) * (probability < 1 ? 1 / (1 - probability) : 0);
}

double LargestFloat(gt_dtype dtype) {
  if (dtype == GT_F16) return 0x1.ffcp15;
  if (dtype == GT_BF16) return 0x1.fep127;
  if (dtype == GT_F32) return std::numeric_limits<float>::max();
  if (dtype != GT_F64) Refuse(std::string(gt_dtype_name(dtype)) + " is not supported here");
  return std::numeric_limits<double>::max();
}

}  // namespace geartrain::pt2
