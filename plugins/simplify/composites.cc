// Finds the composites that model code commonly writes out by hand.
#include <cmath>
#include <numbers>
#include <optional>
#include <string_view>

#include "geartrain/sdk/pattern.h"
#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

using sdk::pattern::Any;
using sdk::pattern::Only;
using sdk::pattern::Op;
using sdk::pattern::Same;
using sdk::pattern::Where;

// A node that serves the composite alone.
template <typename... Patterns>
auto Step(std::string_view op, Patterns... operands) {
  return Only(Op(op, operands...));
}

auto Number(double number) {
  return Where(Any(), [number](Value x) {
    return ScalarValue(x) == (x.dtype() == GT_F32 ? static_cast<float>(number) : number);
  });
}

// 0.5 x * (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)))
Node TanhGelu(Builder& builder, Value product) {
  Value x;
  const auto cube = Step("mul", Step("mul", Same(&x), Same(&x)), Same(&x));
  const auto sum = Step("add", Same(&x), Step("mul", cube, Number(0.044715)));
  const auto gate = Step(
      "add", Step("tanh", Step("mul", sum, Number(std::sqrt(2 / std::numbers::pi)))), Number(1));
  if (!sdk::Matches(product, Op("mul", Step("mul", Any(&x), Number(0.5)), gate))) return {};
  return builder.Create("gelu", {x}, {{"tanh", 1}});
}

// Matches rsqrt(mean(x^2) + epsilon), where the mean is over the last axis.
auto InverseRootMeanSquare(Value& x, std::optional<double>& epsilon) {
  const auto mean = Where(Step("reduce", Step("mul", Same(&x), Same(&x))), [&](Value reduced) {
    return reduced.node().GetString("kind") == "mean" &&
           reduced.node().GetInts("axes") == Ints{x.rank() - 1};
  });
  const auto scalar =
      Where(Any(), [&](Value number) { return (epsilon = ScalarValue(number)).has_value(); });
  return Step("rsqrt", Step("add", mean, scalar));
}

// x * rsqrt(mean(x^2) + epsilon) * scale
Node RmsNorm(Builder& builder, Value product) {
  Value x;
  Value scale;
  std::optional<double> epsilon;
  const auto normalized = Step("mul", Any(&x), InverseRootMeanSquare(x, epsilon));
  const auto per_feature =
      Where(Any(&scale), [&](Value factor) { return factor.shape() == Shape{x.dim(-1)}; });
  if (!sdk::Matches(product, Op("mul", normalized, per_feature))) return {};
  return builder.Create("rms_norm", {x, scale}, {{"epsilon", epsilon.value_or(0)}});
}

// A model in a half type normalizes in float32, and rounds before it applies its scale.
Node RoundedRmsNorm(Builder& builder, Value product) {
  Value x;
  std::optional<double> epsilon;
  if (product.dtype() != GT_F32 || product.use_count() != 1 || !product.users()[0].Is("convert") ||
      !sdk::Matches(product, Op("mul", Any(&x), InverseRootMeanSquare(x, epsilon))))
    return {};
  const Value ones = builder.Broadcast(builder.Scalar(GT_F32, 1), {x.dim(-1)});
  return builder.Create("rms_norm", {x, ones}, {{"epsilon", epsilon.value_or(0)}});
}

}  // namespace

Value RecognizeComposite(Builder& builder, Node node, sdk::Context context) {
  // Written out, the half types round after every step.
  const gt_dtype dtype = node.result().dtype();
  if (!node.Is("mul") || (dtype != GT_F32 && dtype != GT_F64)) return {};
  for (const auto match : {TanhGelu, RmsNorm, RoundedRmsNorm}) {
    const Value composite = Builder::First(match(builder, node.result()));
    if (const Value taken = IfTaken(builder, composite, context)) return taken;
  }
  return {};
}

}  // namespace geartrain::simplify
