// Reductions, scans, sorts and windows.
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

Tensor Scanned(Tensor x, const char* kind, int64_t axis) {
  return x.Op("scan", {{"kind", kind}, {"axis", axis}});
}

Tensor SumsToEnd(Tensor x, int64_t axis) {
  const Attrs flip = {{"axes", axis}};
  return Scanned(x.Op("reverse", flip), "sum", axis).Op("reverse", flip);
}

// A product may overflow in elements that nothing depends on.
Tensor UnlessZero(Tensor g, Tensor slope) { return Where(Eq(g, 0), 0, g * slope); }

// The reverse of TakeAlong.
Tensor PutAlong(Tensor g, int64_t axis, Tensor places) {
  return g.emitter().Op("scatter", Join({ZerosLike(g), g}, IndicesAlong(axis, places)),
                        {{"axis", 0}, {"kind", "sum"}});
}

Tensor OfReduce(const Step& step) {
  const Tensor g = step.gradient().Widen();
  const Tensor x = step.x().Widen();
  const Ints axes = step.node().GetInts("axes");
  const std::string_view kind = step.node().GetString("kind");
  if (kind == "sum") return step.gradient().Broadcast(x.shape());
  if (kind == "mean") return (g / g.Size(sdk::ElementCount(SizesOf(x, axes)))).Broadcast(x.shape());
  if (kind == "product") {
    // The product of the other factors, found without dividing by zero.
    const Tensor is_zero = Eq(x, 0).To(x.dtype());
    const Tensor nonzero = Where(Eq(x, 0), 1, x);
    const Tensor others = nonzero.Reduce("product", axes) / nonzero;
    return Where(Eq(is_zero.Reduce("sum", axes), is_zero), UnlessZero(g, others), 0);
  }
  const Tensor wins = (Eq(step.x(), step.y()) | IsNan(x)).To(x.dtype());
  return wins * (g / wins.Reduce("sum", axes));
}

Tensor OfScan(const Step& step) {
  const Tensor g = step.gradient().Widen();
  const Tensor x = step.x().Widen();
  const Tensor y = step.y().Widen();
  const int64_t axis = step.node().GetInt("axis");
  const std::string_view kind = step.node().GetString("kind");
  if (kind == "sum") return SumsToEnd(g, axis);
  if (kind != "product")
    return PutAlong(g, axis, Scanned(Where(Eq(x, y) | IsNan(x), x.Iota(axis), 0), "max", axis));
  // No factor after the first zero has a slope.
  const Tensor zeros = Scanned(Eq(x, 0).To(GT_I64), "sum", axis);
  const Tensor first_zero = Eq(x, 0) & Eq(zeros, 1);
  const Tensor without_it = Scanned(Where(first_zero, 1, x), "product", axis);
  return Where(Eq(zeros, 0), SumsToEnd(UnlessZero(g, y), axis) / x,
               Where(first_zero, SumsToEnd(UnlessZero(g, without_it), axis), 0));
}

Tensor OfSort(const Step& step) {
  return PutAlong(step.gradient(), step.node().GetInt("axis"), step.y(1));
}

Tensor OfWindows(const Step& step) {
  const Node node = step.node();
  const Tensor g = step.gradient();
  const Shape window = node.GetDims("window");
  const Shape strides = node.GetDims("strides");
  const Ints dilations = node.GetInts("dilations");
  const Attrs same = {{"window", window}, {"dilations", dilations}};
  if (node.GetString("kind") == "max") {
    return step.emitter().Op(
        "window_scatter", {step.x(), g},
        Join(same,
             {{"strides", strides}, {"low", node.GetDims("low")}, {"high", node.GetDims("high")}}));
  }
  // Each gradient goes to the start of its window, and each place sums the starts that reach it.
  const Ints ones(g.rank(), 1);
  Ints steps;
  Shape spread;
  Shape reach;
  for (int64_t axis = 0; axis < g.rank(); ++axis) {
    steps.push_back(g.dim(axis) == 1 ? 1 : Fixed(strides[axis]));
    spread.push_back(g.dim(axis) * strides[axis]);
    reach.push_back((window[axis] - 1) * dilations[axis]);
  }
  const Tensor starts = spread == g.shape()
                            ? g
                            : step.emitter().Op("update_slice", {g.Real(0).Broadcast(spread), g},
                                                {{"starts", Ints(g.rank(), 0)}, {"steps", steps}});
  const Tensor sums =
      starts.Op("window_reduce",
                Join(same, {{"kind", "sum"}, {"strides", ones}, {"low", reach}, {"high", reach}}));
  return sums.Op("slice",
                 {{"starts", node.GetDims("low")}, {"shape", step.x().shape()}, {"steps", ones}});
}

template <Tensor (*kFormula)(const Step&)>
void Apply(const Step& step) {
  step.Give(0, [&] { return kFormula(step); });
}

}  // namespace

Rules ReductionRules() {
  return {{"reduce", Apply<OfReduce>},
          {"scan", Apply<OfScan>},
          {"sort", Apply<OfSort>},
          {"window_reduce", Apply<OfWindows>}};
}

}  // namespace geartrain::autodiff
