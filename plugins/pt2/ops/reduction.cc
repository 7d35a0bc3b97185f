// Reductions and scans.
#include <cmath>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// The axes that `dim` and `keepdim` ask to reduce. No axes means all of them.
class Reduction {
 public:
  Reduction(Call& call, Tensor x) : axes_(call.Axes("dim", x.rank())), keep_(call.Flag("keepdim")) {
    if (axes_.empty()) axes_ = Span(0, x.rank());
  }

  const Ints& axes() const { return axes_; }
  Tensor Finish(Tensor reduced) const { return keep_ ? reduced : reduced.Squeeze(axes_); }
  Tensor Apply(Tensor x, const char* kind) const { return Finish(x.Reduce(kind, axes_)); }

 private:
  Ints axes_;
  bool keep_;
};

Tensor Reduce(Call& call, Tensor x, const char* kind) { return Reduction(call, x).Apply(x, kind); }

// The input in the dtype that it is accumulated in.
Tensor Accumulated(Call& call) {
  const Tensor x = call.InputWithAxis();
  return x.To(call.Dtype("dtype", IsFloat(x.dtype()) ? x.dtype() : GT_I64));
}

Tensor AsFloat(Call& call) {
  const Tensor x = call.InputWithAxis();
  return x.To(call.Dtype("dtype", IsFloat(x.dtype()) ? x.dtype() : GT_F32));
}

Tensor NanSum(Call& call) {
  const Tensor x = Accumulated(call);
  return Reduce(call, Where(IsNan(x), 0, x), "sum");
}

Tensor NanMean(Call& call) {
  const Tensor input = Accumulated(call);
  const Tensor x = input.Widen();
  const Tensor count = Reduce(call, Eq(x, x).To(GT_I64), "sum").To(x.dtype());
  return (Reduce(call, Where(IsNan(x), 0, x), "sum") / count).To(input.dtype());
}

Tensor AnyOrAll(Call& call) {
  const Tensor x = call.InputWithAxis();
  const gt_dtype dtype = x.dtype() == GT_U8 ? GT_U8 : GT_BOOL;
  const Reduction reduction(call, x);
  const Tensor truth = x.To(GT_BOOL);
  if (call.Has("dim") && call.IntList("dim").empty()) return truth.To(dtype);
  const bool any = call.op() == "any";
  if (sdk::ElementCount(SizesOf(x, reduction.axes())).lower_bound() > 0) {
    return reduction.Apply(truth, any ? "max" : "min").To(dtype);
  }
  // Unlike max and min, counting has an answer for no elements.
  const Tensor deciding = reduction.Apply((any ? truth : ~truth).To(GT_I64), "sum");
  return (any ? Ne(deciding, 0) : Eq(deciding, 0)).To(dtype);
}

const char* MaxOrMin(const Call& call) { return call.op().ends_with("max") ? "max" : "min"; }

Tensor ArgReduce(Call& call) {
  const Tensor x = call.InputWithAxis();
  const Reduction reduction(call, x);
  const bool whole = !call.Has("dim");
  const Tensor places =
      (whole ? x.Flatten() : x)
          .Op("arg_reduce", {{"kind", MaxOrMin(call)}, {"axis", reduction.axes().at(0)}});
  return reduction.Finish(places.WithRank(x.rank()));
}

Results Extreme(Call& call) {
  if (call.Has("other")) {
    const Tensors x = Promote(call, {0, 1}, Promotion::kCommon).operands;
    return {Binary(MaxOrMin(call), x[0], x[1])};
  }
  const Tensor x = call.InputWithAxis();
  const Tensor values = Reduce(call, x, MaxOrMin(call));
  if (!call.Has("dim")) return {values};
  const Tensor places = ArgReduce(call);
  if (!call.emitter().for_training()) return {values, places};
  // Of equal elements, only the one that is named gets the gradient.
  const int64_t axis = call.Axis("dim", x.rank());
  const Tensor chosen = TakeAlong(x, axis, call.Flag("keepdim") ? places : places.Unsqueeze(axis));
  return {values.Detach(chosen.Reshape(values.shape())), places};
}

Results MinAndMax(Call& call) {
  const Tensor x = call.InputWithAxis();
  return {Reduce(call, x, "min"), Reduce(call, x, "max")};
}

// A power of two that brings the elements so near 1 that no square overflows or vanishes.
Tensor ScaleForSquares(Tensor x, const Ints& axes) {
  const Tensor size = Abs(x).Reduce("mean", axes);
  const Tensor down = Where(size > 0x1p80, 0x1p-100, Where(size > 0x1p30, 0x1p-55, x.Real(1)));
  return Where(size < 0x1p-80, 0x1p115, Where(size < 0x1p-30, 0x1p55, down));
}

// PyTorch computes these in float64, which is slow on every back end here.
Results Spread(Call& call) {
  const Tensor input = call.InputWithAxis();
  const Tensor x = input.Widen();
  const Reduction reduction(call, x);
  const Ints& axes = reduction.axes();
  const double correction = call.Float("correction", call.Flag("unbiased", true) ? 1 : 0);
  const Tensor count = x.Size(sdk::ElementCount(SizesOf(x, axes)));
  const Tensor freedom = Maximum(count - correction, 0);
  const Tensor scale = ScaleForSquares(x, axes);
  const Tensor scaled = x * scale;
  // What rounding leaves of the mean is taken out too, or equal elements would seem to vary.
  const Tensor rough_mean = scaled.Reduce("mean", axes);
  const Tensor gaps = scaled - rough_mean;
  const Tensor rest = gaps.Reduce("sum", axes) / count;
  const Tensor centered = gaps - rest;
  const Tensor variance = (centered * centered).Reduce("sum", axes) / freedom;
  const bool root = call.op().starts_with("std");
  const Tensor spread = WithPath(root ? Sqrt(variance) / scale : variance / scale / scale, [&] {
    const Tensor divisor =
        root ? Where(Eq(variance, 0), INFINITY, Sqrt(variance) * freedom) : scale * freedom * 0.5;
    return Sloped(x, centered / divisor).Reduce("sum", axes);
  });
  Results results = {reduction.Finish(spread).To(input.dtype())};
  if (!call.op().ends_with("mean")) return results;
  const Tensor mean = WithPath((rough_mean + Where(IsNan(rest), 0, rest)) / scale,
                               [&] { return x.Reduce("mean", axes); });
  return Join(results, {reduction.Finish(mean).To(input.dtype())});
}

Tensor Norm(Call& call) {
  const Tensor x = AsFloat(call);
  const Reduction reduction(call, x);
  const double order = call.Float(call.op() == "norm" ? "p" : "ord", 2);
  return reduction.Finish(VectorNorm(x.Widen(), order, reduction.axes())).To(x.dtype());
}

Tensor LogSumExp(Call& call) {
  const Tensor input = AsFloat(call);
  const Tensor x = input.Widen();
  const Reduction reduction(call, x);
  const Tensor largest = x.Reduce("max", reduction.axes());
  const Tensor shift = Where(IsInfinite(largest), 0, largest).Detach();
  return reduction.Finish(Log(Exp(x - shift).Reduce("sum", reduction.axes())) + shift)
      .To(input.dtype());
}

Tensor Scan(Call& call, Tensor x, const char* kind) {
  return x.Op("scan", {{"kind", kind}, {"axis", call.Axis("dim", x.rank())}});
}

// The places are those of the last element that equalled the extreme.
Results RunningExtreme(Call& call) {
  const Tensor x = call.InputWithAxis();
  const Tensor values = Scan(call, x, MaxOrMin(call));
  const Tensor place = x.Iota(call.Axis("dim", x.rank()));
  return {values, Scan(call, Where(Eq(x, values) | IsNan(x), place, 0), "max")};
}

// Each round joins what lies twice as far back. One shift for the whole axis would underflow.
Tensor RunningLogSumExp(Call& call) {
  const Tensor input = AsFloat(call);
  const int64_t axis = call.Axis("dim", input.rank());
  const Dim length = input.dim(axis);
  Tensor x = input.Widen();
  for (int64_t round = 0; round < HalvingCount(Max(length - 1, 0)); ++round) {
    const Dim distance = Min(length, int64_t{1} << round);
    const Tensor earlier = x.Narrow(axis, 0, length - distance);
    x = x.Overwrite(axis, distance,
                    LogAddExp(earlier, x.Narrow(axis, distance, length - distance)));
  }
  return x.To(input.dtype());
}

}  // namespace

Rows ReductionOps() {
  return {
      {"sum", [](Call& c) { return Reduce(c, Accumulated(c), "sum"); }},
      {"nansum", NanSum},
      {"nanmean", NanMean},
      {"prod", [](Call& c) { return Reduce(c, Accumulated(c), "product"); }},
      {"mean", [](Call& c) { return Reduce(c, Accumulated(c), "mean"); }},
      {"count_nonzero",
       [](Call& c) { return Reduce(c, c.InputWithAxis().To(GT_BOOL).To(GT_I64), "sum"); }},
      {"any all", AnyOrAll},
      {"amax amin", [](Call& c) { return Reduce(c, c.InputWithAxis(), MaxOrMin(c)); }},
      {"max min", Extreme},
      {"aminmax", MinAndMax},
      {"argmax argmin", ArgReduce},
      {"var std var_mean std_mean", Spread},
      {"norm linalg_vector_norm", Norm},
      {"logsumexp special_logsumexp", LogSumExp},
      {"cumsum", [](Call& c) { return Scan(c, Accumulated(c), "sum"); }},
      {"cumprod", [](Call& c) { return Scan(c, Accumulated(c), "product"); }},
      {"cummax cummin", RunningExtreme},
      {"logcumsumexp _logcumsumexp", RunningLogSumExp},
  };
}

}  // namespace geartrain::pt2
