#include "plugins/pt2/ops/places.h"

#include <algorithm>
#include <bit>

#include "plugins/pt2/ops/shared.h"

namespace geartrain::pt2 {

Tensor ScatterAlong(Tensor x, int64_t axis, Tensor index, Tensor values, const char* kind) {
  Tensors operands = {x, values.Broadcast(index.shape())};
  for (int64_t i = 0; i < x.rank(); ++i) {
    operands.push_back(i == axis ? index.To(GT_I64) : index.Iota(i));
  }
  return x.emitter().Op("scatter", operands, {{"axis", 0}, {"kind", kind}});
}

Tensor ScatterSlices(Tensor x, int64_t axis, Tensor index, Tensor values, const char* kind) {
  const Shape shape =
      Join(Join(SizesOf(x, Span(0, axis)), index.shape()), SizesOf(x, Span(axis + 1, x.rank())));
  return x.emitter().Op("scatter", {x, values.Broadcast(shape), index.To(GT_I64)},
                        {{"axis", axis}, {"kind", kind}});
}

Winners::Winners(Tensor extremes, int64_t axis, Tensor index, Tensor values) {
  const Tensor wins = Eq(values, TakeAlong(extremes, axis, index)) | IsNan(values);
  const Tensor zeros = values.Widen().Real(0).Broadcast(extremes.shape());
  sum = ScatterAlong(zeros, axis, index, Where(wins, values.Widen(), 0), "sum");
  count = ScatterAlong(zeros, axis, index, wins.To(zeros.dtype()), "sum");
}

Tensor Overwritten(Call& call, Tensor x, const View& view, Tensor part) {
  Alias* copy = call.tracer().NewRoot(x, &call.ResultMeta());
  call.tracer().NewView(copy, view)->Write(part);
  return copy->Read();
}

Tensors SortAlong(Tensor x, int64_t axis) {
  return x.emitter().Create("sort", {x}, {{"axis", axis}});
}

Tensor TruePlacesFirst(Tensor mask) { return SortAlong((~mask).Flatten().To(GT_U8), 0)[1]; }

// Each true element goes to the place that its count gives, and the others to a spare one.
Tensor TruePlaces(Tracer& tracer, Tensor mask) {
  Tensor& known = tracer.true_places()[mask];
  if (known) return known;
  const Tensor truth = mask.To(GT_BOOL).Flatten();
  const Dim size = truth.dim(0);
  const Tensor ones = truth.To(GT_I64);
  const Dim count = tracer.SizeFromData(ones.Reduce("sum", {0}), size);
  const Tensor targets =
      Where(truth, ones.Op("scan", {{"kind", "sum"}, {"axis", 0}}) - 1, ones.Size(size));
  return known =
             ScatterSlices(ones.Real(0).Broadcast({size + 1}), 0, targets, truth.Iota(0), "replace")
                 .Narrow(0, 0, count);
}

Tensors Coordinates(Tensor places, const Shape& shape) {
  Tensors coordinates(shape.size(), places);
  for (int64_t axis = std::ssize(shape) - 1; axis > 0; --axis) {
    const Tensor size = places.Size(Max(shape[axis], 1));
    coordinates[axis] = Binary("rem", coordinates[0], size);
    coordinates[0] = coordinates[0] / size;
  }
  return coordinates;
}

Tensor Unravel(Tensor places, const Shape& shape) {
  if (shape.empty()) return places.Real(0).Broadcast({places.dim(0), 0});
  Tensors columns = Coordinates(places, shape);
  for (Tensor& column : columns) column = column.Unsqueeze(1);
  return Concat(columns, 1);
}

Results TrueCoordinates(Call& call) {
  const Tensor x = call.Input().WithRank(1);
  const Tensors coordinates = Coordinates(TruePlaces(call.tracer(), x), x.shape());
  return {coordinates.begin(), coordinates.end()};
}

Tensor CountOfClasses(Tensor x) {
  const Tensor counts = x.To(GT_I64).Flatten() + 1;
  return Concat({counts.Real(0).Unsqueeze(0), counts}, 0).Reduce("max", {0});
}

// The same bisection as PyTorch's, so that NaN and unsorted sequences give the same places.
Tensor SearchSorted(Tensor sorted, Tensor values, bool right) {
  const Dim length = sorted.dim(-1);
  Tensor low = values.emitter().Integer(GT_I64, 0).Broadcast(values.shape());
  Tensor high = low.Size(length);
  for (int64_t step = HalvingCount(length); step > 0; --step) {
    const Tensor middle = Minimum(Binary("shift_right", low + high, 1), low.Size(length - 1));
    const Tensor met =
        sorted.rank() == 1 ? sorted.Take(0, middle) : TakeAlong(sorted, sorted.rank() - 1, middle);
    const Tensor before = right ? met > values : met >= values;
    low = Where(before, low, Minimum(middle + 1, high));
    high = Where(before, middle, high);
  }
  return low;
}

int64_t HalvingCount(Dim size) {
  constexpr int64_t kLongestAxis = int64_t{1} << 56;
  const auto largest = static_cast<uint64_t>(std::min(size.upper_bound(), kLongestAxis));
  return static_cast<int64_t>(std::bit_width(largest));
}

}  // namespace geartrain::pt2
