// Differences, derivatives and integrals of sampled functions.
#include <vector>

#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// These leave out the first and the last element along an axis, if it has any.
Tensor Later(Tensor x, int64_t axis) {
  return x.Narrow(axis, Min(x.dim(axis), 1), Max(x.dim(axis) - 1, 0));
}
Tensor Earlier(Tensor x, int64_t axis) { return x.Narrow(axis, 0, Max(x.dim(axis) - 1, 0)); }

Tensor Steps(Tensor x, int64_t axis) {
  const Tensor later = Later(x, axis);
  return Binary(x.dtype() == GT_BOOL ? "ne" : "sub", later, Earlier(x, axis));
}

Tensor Difference(Call& call) {
  const Tensor input = call.Input();
  const int64_t axis = call.Axis("dim", input.rank(), -1);
  const int64_t order = call.Int("n", 1);
  RefuseUnless(order <= 1024, "the order is too high");
  Tensors parts = {call.Optional("prepend"), input, call.Optional("append")};
  std::erase(parts, Tensor());
  Tensor x = order == 0 ? input : Concat(parts, axis);
  for (int64_t i = 0; i < order; ++i) x = Steps(x, axis);
  return x;
}

// The dtype to compute in. That of the result follows from all the arguments together.
Tensor AsComputed(Call& call, Tensor x) {
  const gt_dtype dtype = call.ResultType().dtype;
  return x.To(IsFloat(dtype) ? dtype : GT_F32).Widen();
}

Tensor Trapezoid(Call& call) {
  const Tensor y = AsComputed(call, call.Input());
  const int64_t axis = call.Axis("dim", y.rank(), -1);
  Tensor width = call.Operand("dx", y.dtype(), 1);
  if (call.Has("x")) {
    const Tensor x = AsComputed(call, call.Get("x"));
    width = Steps(x.rank() == 1 ? x.Along(axis, y.rank()) : x.WithRank(y.rank()), axis);
  }
  const Tensor later = Later(y, axis);
  const Tensor areas = (Earlier(y, axis) + later) * width * 0.5;
  const Tensor integral = call.op() == "cumulative_trapezoid"
                              ? areas.Op("scan", {{"kind", "sum"}, {"axis", axis}})
                              : areas.Reduce("sum", {axis}).Squeeze({axis});
  return integral.To(call.ResultType().dtype);
}

// `spacing` is a number, or the coordinates along the axis.
Tensor Derivative(Tensor y, int64_t axis, Tensor spacing, bool second_order_edges) {
  const Dim count = y.dim(axis) - 1;
  const bool even = spacing.rank() == 0;
  const Tensor widths =
      (even ? spacing.Broadcast({count}) : Steps(spacing, 0)).Along(axis, y.rank());
  const Tensor slopes = Steps(y, axis) / widths;
  const Tensor before = Earlier(widths, axis);
  const Tensor after = Later(widths, axis);
  // With even spacing the middle sample has no part, even if it is not finite.
  const Tensor weighted = even ? y.Narrow(axis, 2, count - 1) - y.Narrow(axis, 0, count - 1)
                               : after * Earlier(slopes, axis) + before * Later(slopes, axis);
  const auto edge = [&](Dim outer, Dim inner) {
    const Tensor slope = slopes.Narrow(axis, outer, 1);
    if (!second_order_edges) return slope;
    const Tensor width = widths.Narrow(axis, outer, 1);
    const Tensor share = width / (width + widths.Narrow(axis, inner, 1));
    return slope + share * (slope - slopes.Narrow(axis, inner, 1));
  };
  return Concat({edge(0, 1), weighted / (before + after), edge(count - 1, count - 2)}, axis);
}

Results Gradient(Call& call) {
  const Tensor y = AsComputed(call, call.Input());
  const Ints axes = call.Has("dim") ? call.Axes("dim", y.rank()) : Span(0, y.rank());
  const int64_t edge_order = call.Int("edge_order", 1);
  RefuseUnless(edge_order == 1 || edge_order == 2, "this edge order is not supported");
  Tensors spacings;
  if (call.node().target.find(".tensorarray") != std::string::npos) {
    spacings = call.GetTensors("spacing");
  } else {
    for (const Scalar& number : call.Scalars("spacing")) {
      spacings.push_back(number.ToTensor(call.emitter(), y.dtype()));
    }
  }
  if (spacings.empty()) spacings.push_back(y.Real(1));
  Results results;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Tensor spacing = spacings.at(spacings.size() == 1 ? 0 : i).To(y.dtype());
    results.emplace_back(
        Derivative(y, axes[i], spacing, edge_order == 2).To(call.ResultType(i).dtype));
  }
  return results;
}

}  // namespace

Rows CalculusOps() {
  return {
      {"diff", Difference},
      {"trapezoid trapz cumulative_trapezoid", Trapezoid},
      {"gradient", Gradient},
  };
}

}  // namespace geartrain::pt2
