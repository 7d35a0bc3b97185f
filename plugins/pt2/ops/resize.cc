// Interpolation, one axis at a time. Places are computed in floats, as PyTorch computes them.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

struct Resizing {
  int64_t axis;
  Dim from;
  Dim to;
  double factor;  // 0 unless the user gave one, which then counts instead of the sizes' ratio.
  bool align_corners;
};

// How far the source advances for each element of the result.
Tensor Step(Emitter& emitter, const Resizing& resizing, gt_dtype real) {
  if (resizing.align_corners) {
    return emitter.Size(real, (resizing.from - 1) * Less(1, resizing.to)) /
           emitter.Size(real, Max(resizing.to - 1, 1));
  }
  if (resizing.factor > 0) return emitter.Real(real, 1 / resizing.factor);
  return emitter.Size(real, resizing.from) / emitter.Size(real, resizing.to);
}

Tensor Clamped(Tensor x, const Resizing& resizing, Tensor places) {
  return x.Take(resizing.axis, Clamp(places, 0, places.Size(resizing.from - 1)));
}

// Where the result is `multiple` times as long, some of PyTorch's kernels disregard the factor.
void RequireUnambiguous(Emitter& emitter, const Resizing& resizing, int64_t multiple) {
  if (resizing.factor == 0 || resizing.factor == static_cast<double>(multiple)) return;
  emitter.Require(Max(1 - Equal(resizing.to, resizing.from * multiple), Equal(resizing.from, 1)),
                  "the scale factor rounds to a whole multiple of the size; give the size instead");
}

Tensor Nearest(Tensor x, const Resizing& resizing, bool exact) {
  Emitter& emitter = x.emitter();
  for (const int64_t multiple : {1, 2}) {
    RequireUnambiguous(emitter, resizing, multiple);
    if (resizing.to == resizing.from * multiple)
      return RepeatInterleave(x, resizing.axis, multiple);
  }
  const Tensor i = emitter.Iota(resizing.to).To(GT_F32);
  return Clamped(x, resizing, ((exact ? i + 0.5 : i) * Step(emitter, resizing, GT_F32)).To(GT_I64));
}

Tensor SourcePlaces(Tensor x, const Resizing& resizing) {
  const Tensor i = x.emitter().Iota(resizing.to).To(x.dtype());
  const Tensor step = Step(x.emitter(), resizing, x.dtype());
  return resizing.align_corners ? i * step : (i + 0.5) * step - 0.5;
}

Tensor Linear(Tensor x, const Resizing& resizing) {
  RequireUnambiguous(x.emitter(), resizing, 1);
  if (resizing.to == resizing.from) return x;
  const Tensor place = Maximum(SourcePlaces(x, resizing), 0);
  const Tensor left = place.To(GT_I64);
  const Tensor weight = (place - place.Op("floor")).Along(resizing.axis, x.rank());
  const Tensor from_left = Clamped(x, resizing, left) * (1 - weight);
  return from_left + Clamped(x, resizing, left + 1) * weight;
}

Tensor Cubic(Tensor x, const Resizing& resizing) {
  const Tensor place = SourcePlaces(x, resizing);
  Tensor sum;
  for (const double offset : {-1, 0, 1, 2}) {
    const Tensor tap = place.Op("floor") + offset;
    const Tensor weight = CubicWeight(Abs(place - tap)).Along(resizing.axis, x.rank());
    const Tensor term = Clamped(x, resizing, tap.To(GT_I64)) * weight;
    sum = sum ? sum + term : term;
  }
  return sum;
}

// A filter that is 0 from `radius` on.
struct Filter {
  int64_t radius;
  Tensor (*weight)(Tensor distance);
};

Tensor LanczosWeight(Tensor distance) {
  const Tensor angle = distance * std::numbers::pi;
  return Where(Eq(angle, 0), 1, angle.Op("sin") / angle * ((angle / 3).Op("sin") / (angle / 3)));
}

constexpr Filter kTriangle = {1, [](Tensor distance) { return 1 - distance; }};
constexpr Filter kCubicFilter = {2, [](Tensor distance) { return CubicWeight(distance, -0.5); }};
constexpr Filter kLanczos = {3, LanczosWeight};

// No fewer than the source elements that one step passes.
Dim LongestStep(const Resizing& resizing) {
  if (resizing.align_corners) return CeilDiv(resizing.from, Max(resizing.to - 1, 1));
  if (resizing.factor <= 0) return CeilDiv(resizing.from, Max(resizing.to, 1));
  return static_cast<int64_t>(std::min(std::ceil(1 / resizing.factor), 0x1p56));
}

// When shrinking, the filter is stretched by the step. Its weights within the source add up to 1.
Tensor Antialiased(Tensor x, const Resizing& resizing, const Filter& filter) {
  Emitter& emitter = x.emitter();
  RequireUnambiguous(emitter, resizing, 1);
  if (resizing.to == resizing.from) return x;
  const Tensor step = Step(emitter, resizing, x.dtype());
  const Tensor stretch = Maximum(step, 1);
  const Tensor radius = x.Size(filter.radius);
  const Tensor center = (emitter.Iota(resizing.to, 0, 2).To(x.dtype()) + 0.5) * step;
  const Tensor first = Maximum(center - radius * stretch + 0.5, 0).To(GT_I64);
  const Tensor end = Minimum(center + radius * stretch + 0.5, x.Size(resizing.from)).To(GT_I64);
  const Dim taps = Min(LongestStep(resizing) * (2 * filter.radius) + 1, resizing.from);
  const Tensor places = first + emitter.Iota(taps);
  const Tensor distance = Abs(places.To(x.dtype()) - center + 0.5) / stretch;
  const Tensor weights = Where((places < end) & (distance < radius), filter.weight(distance), 0);
  const Tensor total = weights.Reduce("sum", {1});
  const Shape table = Join(places.shape(), Shape(x.rank() - resizing.axis - 1, 1));
  const Tensor shares = Where(Eq(total, 0), weights, weights / total).Reshape(table);
  const Ints tap_axis = {resizing.axis + 1};
  return Where((places < end).Reshape(table), Clamped(x, resizing, places) * shares, 0)
      .Reduce("sum", tap_axis)
      .Squeeze(tap_axis);
}

// The .vec overloads take a list of factors, and the others one argument for each axis.
double Factor(Call& call, int64_t index, int64_t rank) {
  if (call.Has("scale_factors")) return call.Scalars("scale_factors").at(index).ToDouble();
  constexpr const char* kNames[] = {"scales_d", "scales_h", "scales_w"};
  return call.Float(rank == 1 ? "scales" : kNames[3 - rank + index], 0);
}

Tensor Resize(Call& call) {
  const Tensor input = call.Input();
  const auto mode_is = [&](const char* word) {
    return call.op().find(word) != std::string_view::npos;
  };
  RefuseUnless(mode_is("nearest") || IsFloat(input.dtype()), "only floats are interpolated");
  const int64_t rank = SpatialRank(call);
  const Shape sizes =
      call.Has("output_size") ? Join({0, 0}, call.Sizes("output_size")) : call.ResultType().shape;
  Tensor x = mode_is("nearest") ? input : input.Widen();
  for (int64_t axis = rank + 1; axis >= 2; --axis) {
    const Resizing resizing = {axis, x.dim(axis), sizes.at(axis), Factor(call, axis - 2, rank),
                               call.Flag("align_corners")};
    if (mode_is("nearest")) {
      x = Nearest(x, resizing, mode_is("exact"));
    } else if (mode_is("_aa")) {
      x = Antialiased(x, resizing,
                      mode_is("linear")  ? kTriangle
                      : mode_is("cubic") ? kCubicFilter
                                         : kLanczos);
    } else {
      x = mode_is("cubic") ? Cubic(x, resizing) : Linear(x, resizing);
    }
  }
  return x.To(input.dtype());
}

}  // namespace

Rows ResizeOps() {
  return {
      {"upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
       "_upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d "
       "upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa "
       "_upsample_lanczos2d_aa",
       Resize}};
}

}  // namespace geartrain::pt2
