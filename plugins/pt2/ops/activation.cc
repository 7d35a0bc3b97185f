// Activations and softmax.
#include <cmath>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;

Tensor Gelu(Call& call, Tensor x) {
  const std::string_view form = call.Text("approximate", "none");
  RefuseUnless(form == "none" || form == "tanh", "this approximation is not supported");
  return x.Op("gelu", {{"tanh", form == "tanh"}});
}

Tensor Hardtanh(Call& call, Tensor x) {
  const Tensor low = call.Operand("min_val", x.dtype(), -1);
  return Between(x, low, call.Operand("max_val", x.dtype(), 1));
}

Tensor Elu(Call& call, Tensor x) {
  const Tensor below = call.Scaled(call.Scaled(x, "input_scale").Op("expm1"), "alpha");
  return call.Scaled(Where(x > 0, x, below), "scale");
}

Tensor Celu(Call& call, Tensor x) {
  const double alpha = call.Float("alpha", 1);
  return Where(x > 0, x, (x / alpha).Op("expm1") * alpha);
}

Tensor Selu(Call&, Tensor x) {
  return Where(x > 0, x, x.Op("expm1") * 1.6732632423543772) * 1.0507009873554805;
}

Tensor Softplus(Call& call, Tensor x) {
  const double beta = call.Float("beta", 1);
  const Tensor scaled = x * beta;
  return Where(scaled > call.Float("threshold", 20), x, Exp(scaled).Op("log1p") / beta);
}

Tensor Softshrink(Call& call, Tensor x) {
  const double limit = call.Float("lambd", 0.5);
  return x - ClampToLimits(x, x.Real(-limit), x.Real(limit));
}

Tensor Threshold(Call& call, Tensor x) {
  const Tensor low = x <= call.Operand("threshold", x.dtype());
  return Where(low, call.Operand("value", x.dtype()), x);
}

Tensor Prelu(Call& call, Tensor x) {
  const Tensor weight = call.Get("weight");
  const Tensor slope = x.rank() > 1 ? weight.Along(1, x.rank()) : weight.Reshape({});
  return WithPath(Where(x > 0, x, x * slope), [&] { return x * Where(x > 0, 1, slope); });
}

Tensor Glu(Call& call, Tensor x) {
  const int64_t axis = call.Axis("dim", x.rank(), -1);
  const Dim half = FloorDiv(x.dim(axis), 2);
  return x.Narrow(axis, 0, half) * x.Narrow(axis, half, half).Op("sigmoid");
}

Tensor Softmax(Call& call) {
  Tensor x = call.InputWithAxis();
  x = x.To(call.Dtype("dtype", call.Flag("half_to_float") ? GT_F32 : x.dtype()));
  const int64_t axis = call.Axis("dim", x.rank());
  const Attrs attrs = {{"axis", axis}, {"log", call.op().ends_with("log_softmax")}};
  if (call.op() != "_safe_softmax") return x.Op("softmax", attrs);
  const Tensor any = Ne(x, -INFINITY).Reduce("max", {axis});
  return Where(any, Where(any, x, 0).Op("softmax", attrs), 0);
}

Tensor SoftmaxGradient(Call& call, Tensor gradient, Tensor y) {
  RefuseUnless(call.Dtype("input_dtype", 0) == call.Input().dtype(),
               "a gradient of another dtype is not supported");
  const int64_t axis = call.Axis("dim", y.WithRank(1).rank());
  const Ints axes = y.rank() == 0 ? Ints() : Ints{axis};
  if (call.op().starts_with("_log")) return gradient - Exp(y) * gradient.Reduce("sum", axes);
  return y * (gradient - (gradient * y).Reduce("sum", axes));
}

}  // namespace

Rows ActivationOps() {
  return {
      {"relu", kCommon, [](Call&, Tensor x) { return Relu(x); }},
      {"relu6", kCommon, [](Call&, Tensor x) { return Between(x, 0, 6); }},
      {"hardtanh", kCommon, Hardtanh},
      {"gelu", kCommon, Gelu},
      {"silu", kCommon, [](Call&, Tensor x) { return x.Op("silu"); }},
      {"hardswish", kCommon, [](Call&, Tensor x) { return x.Op("hardswish"); }},
      {"hardsigmoid", kCommon, [](Call&, Tensor x) { return x.Op("hardsigmoid"); }},
      {"leaky_relu", kFormula,
       [](Call& c, Tensor x) { return Where(x > 0, x, x * c.Float("negative_slope", 0.01)); }},
      {"prelu", kCommon, Prelu},
      {"elu", kFormula, Elu},
      {"celu", kFormula, Celu},
      {"selu", kFormula, Selu},
      {"softplus", kFormula, Softplus},
      {"mish", kFormula, [](Call&, Tensor x) { return x * Exp(x).Op("log1p").Op("tanh"); }},
      {"log_sigmoid", kFormula, [](Call&, Tensor x) { return LogSigmoid(x); }},
      {"hardshrink", kCommon,
       [](Call& c, Tensor x) { return Where(Abs(x) <= c.Float("lambd", 0.5), 0, x); }},
      {"softshrink", kFormula, Softshrink},
      {"threshold", kCommon, Threshold},
      {"glu", kFormula, Glu},
      {"softmax _softmax _safe_softmax log_softmax _log_softmax special_softmax "
       "special_log_softmax",
       Softmax},
      {"_softmax_backward_data _log_softmax_backward_data", kFormula, SoftmaxGradient},
  };
}

}  // namespace geartrain::pt2
