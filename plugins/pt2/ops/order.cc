// Sorting, order statistics and searching.
#include <cmath>
#include <string_view>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

Results Sort(Call& call) {
  call.Ignore({"stable", "sorted"});  // A stable, sorted result suits either value of each.
  const Tensor x = call.InputWithAxis();
  const int64_t axis = call.Axis("dim", x.rank(), -1);
  const bool descending =
      call.op() == "topk" ? call.Flag("largest", true) : call.Flag("descending");
  const Tensors sorted =
      call.emitter().Create("sort", {x}, {{"axis", axis}, {"descending", descending}});
  if (call.op() == "argsort") return {sorted[1]};
  const Dim count = call.Size("k", x.dim(axis));
  return {sorted[0].Narrow(axis, 0, count), sorted[1].Narrow(axis, 0, count)};
}

// Picks one element from each line along `dim`. `choose` gives its place in the line.
Results Pick(Call& call, Tensor x, Tensor (*choose)(Call&, Tensor x, int64_t axis)) {
  const int64_t axis = call.Axis("dim", x.rank(), -1);
  const Tensor place = choose(call, x, axis);
  Results results;
  for (const Tensor picked : {TakeAlong(x, axis, place), place})
    results.emplace_back(call.Flag("keepdim") ? picked : picked.Squeeze({axis}));
  return results;
}

Tensor CountNumbers(Tensor x, int64_t axis) { return Eq(x, x).To(GT_I64).Reduce("sum", {axis}); }

// A slice of a sort needs no full sort.
Tensor KthPlace(Call& call, Tensor x, int64_t axis) {
  return SortAlong(x, axis)[1].Narrow(axis, call.Size("k") - 1, 1);
}

// The lower of two middles. Unless NaN is skipped, the first one is the median.
Tensor MedianPlace(Call& call, Tensor x, int64_t axis) {
  const Tensor order = SortAlong(x, axis)[1];
  const Dim length = x.dim(axis);
  const bool skips_nan = call.op() == "nanmedian" && IsFloat(x.dtype());
  if (length.fixed() && !skips_nan) {
    const Tensor middle = order.Narrow(axis, FloorDiv(length - 1, 2), 1);
    if (!IsFloat(x.dtype())) return middle;
    const Tensor largest = x.Op("arg_reduce", {{"kind", "max"}, {"axis", axis}});
    return Where(IsNan(TakeAlong(x, axis, largest)), largest, middle);
  }
  const Tensor numbers = CountNumbers(x, axis);
  const Tensor middle = Maximum(numbers - 1, 0) / 2;
  return TakeAlong(order, axis,
                   skips_nan ? middle : Where(numbers < numbers.Size(length), numbers, middle));
}

// The end of the first of the longest runs of equal values.
Tensor ModePlace(Call&, Tensor x, int64_t axis) {
  const Tensors sorted = SortAlong(x, axis);
  const Tensor place = x.Iota(axis);
  const Tensor previous = sorted[0].Take(axis, Maximum(place.Flatten() - 1, 0));
  const Tensor start =
      Where(Ne(sorted[0], previous), place, 0).Op("scan", {{"kind", "max"}, {"axis", axis}});
  return TakeAlong(sorted[1], axis,
                   (place - start).Op("arg_reduce", {{"kind", "max"}, {"axis", axis}}));
}

Results Median(Call& call) {
  if (call.Has("dim")) return Pick(call, call.InputWithAxis(), MedianPlace);
  const Tensor x = call.Input().Flatten();
  if (x.dim(0) == 0) return {call.emitter().Real(GT_F32, NAN).To(x.dtype())};
  const Tensor median = Pick(call, x, MedianPlace)[0].tensor;
  // No element is named, so all that equal the median share its gradient.
  return {WithPath(median, [&] {
    const Tensor equal = (Eq(x, median) | (IsNan(x) & IsNan(median))).To(x.dtype()).Widen();
    return Sloped(x.Widen(), equal / equal.Reduce("sum", {0})).Reduce("sum", {0}).Reshape({});
  })};
}

Tensor Quantile(Call& call, Tensor input) {
  const bool whole = !call.Has("dim") || input.rank() == 0;
  const int64_t axis = call.Axis("dim", input.WithRank(1).rank());
  const Ints reduced = whole ? Span(0, input.rank()) : Ints{axis};
  const Ints kept = OtherAxes(reduced, input.rank());
  const Tensor lines = input.Permute(Join(reduced, kept))
                           .Reshape({sdk::ElementCount(SizesOf(input, reduced)),
                                     sdk::ElementCount(SizesOf(input, kept))});
  const Tensor sorted = SortAlong(lines, 0)[0];
  const Tensor given = call.Operand("q", input.dtype());
  const Tensor q = given.Along(0, 2);
  const Tensor last = Maximum(CountNumbers(lines, 0) - 1, 0);
  Tensor rank = q * last.To(q.dtype());
  if (call.op() == "quantile") {
    rank = Where(IsNan(lines).Reduce("max", {0}), q.Size(lines.dim(0) - 1), rank);
  }
  rank = Where((q >= 0) & (q <= 1), rank, -1);  // That place is an error.
  const auto at = [&](const char* rounding) { return TakeAlong(sorted, 0, rank.Op(rounding)); };

  const std::string_view mode = call.Text("interpolation", "linear");
  Tensor y;
  if (mode == "linear" || mode == "midpoint") {
    const Tensor weight = mode == "linear" ? rank - rank.Op("floor") : q.Real(0.5);
    const Tensor below = at("floor");
    y = Lerp(below, at("ceil"), weight);
  } else {
    RefuseUnless(mode == "lower" || mode == "higher" || mode == "nearest",
                 "this interpolation is not supported");
    y = at(mode == "lower" ? "floor" : mode == "higher" ? "ceil" : "round");
  }
  Shape shape = input.shape();
  for (const int64_t i : reduced) shape[i] = 1;
  return y.Reshape(Join(given.shape(), call.Flag("keepdim") ? shape : SizesOf(input, kept)));
}

Tensor Search(Call& call) {
  const char* sequence = call.op() == "bucketize" ? "boundaries" : "sorted_sequence";
  Tensors x = Promote(call, {sequence, "self"}, Promotion::kCommon).operands;
  if (call.Has("sorter")) x[0] = TakeAlong(x[0], x[0].rank() - 1, call.Get("sorter"));
  const bool right = call.Text("side", call.Flag("right") ? "right" : "left") == "right";
  return SearchSorted(x[0], x[1], right).To(call.Flag("out_int32") ? GT_I32 : GT_I64);
}

Tensor IsAmong(Tensor x, Tensor candidates) {
  constexpr int64_t kMostCompared = 16;
  const Dim count = candidates.dim(0);
  if (count.fixed() && count.raw() <= kMostCompared) {
    Tensor found = x.emitter().Integer(GT_BOOL, 0).Broadcast(x.shape());
    for (int64_t i = 0; i < count.raw(); ++i)
      found = found | Eq(x, candidates.Narrow(0, i, 1).Reshape({}));
    return found;
  }
  const bool is_float = IsFloat(x.dtype());
  const Tensor highest =
      is_float
          ? x.Real(INFINITY)
          : x.emitter().Integer(x.dtype(), static_cast<int64_t>(sdk::HighestInteger(x.dtype())));
  Tensor sorted = SortAlong(candidates, 0)[0];
  if (count.lower_bound() == 0) sorted = Concat({sorted, highest.Unsqueeze(0)}, 0);
  // A NaN would send the search past what it looks for.
  const Tensor place =
      SearchSorted(is_float ? Where(IsNan(sorted), highest, sorted) : sorted, x, /*right=*/false);
  const Tensor met = sorted.Take(0, Minimum(place, place.Size(sorted.dim(0) - 1)));
  return Eq(met, x) & (place < place.Size(count));
}

Tensor IsIn(Call& call, Tensor x, Tensor candidates) {
  call.Ignore({"assume_unique"});  // It only permits a faster method.
  const Tensor found = IsAmong(x, candidates.Flatten());
  return call.Flag("invert") ? ~found : found;
}

}  // namespace

Rows OrderOps() {
  return {
      {"sort argsort topk", Sort},
      {"msort", [](Call& c) { return SortAlong(c.InputWithAxis(), 0)[0]; }},
      {"kthvalue", [](Call& c) { return Pick(c, c.InputWithAxis(), KthPlace); }},
      {"mode", [](Call& c) { return Pick(c, c.InputWithAxis(), ModePlace); }},
      {"median nanmedian", Median},
      {"quantile nanquantile", Promotion::kFloat, Quantile},
      {"searchsorted bucketize", Search},
      {"isin", Promotion::kCommon, IsIn},
  };
}

}  // namespace geartrain::pt2
