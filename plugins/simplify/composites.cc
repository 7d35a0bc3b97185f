// Finds the composites that model code commonly writes out by hand.
#include <cmath>
#include <numbers>
#include <optional>
#include <string_view>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// The helpers take and give null for a mismatch, so that a pattern reads as one chain.

// The node that gives x, if it has this op and x has no other use.
Node Step(Value x, std::string_view op) {
  return x.node().Is(op) && x.use_count() == 1 ? x.node() : Node();
}

Value Operand(Node node) { return node ? node.operand(0) : Value(); }

// The operand of a commutative node that is not `known`.
Value Other(Node node, Value known) {
  if (!node) return {};
  if (node.operand(0) == known) return node.operand(1);
  return node.operand(1) == known ? node.operand(0) : Value();
}

// The a in `a op number`.
Value Before(Value x, std::string_view op, double number) {
  const Node node = Step(x, op);
  const double rounded = x.dtype() == GT_F32 ? static_cast<float>(number) : number;
  return node && ScalarValue(node.operand(1)) == rounded ? node.operand(0) : Value();
}

bool IsSquare(Value square, Value x) { return x && Other(Step(square, "mul"), x) == x; }

// 0.5 x * (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3)))
Node TanhGelu(Builder& builder, Value half, Value gate) {
  const Value x = Before(half, "mul", 0.5);
  const Value argument = Operand(Step(Before(gate, "add", 1), "tanh"));
  const Value sum = Before(argument, "mul", std::sqrt(2 / std::numbers::pi));
  const Value cube = Before(Other(Step(sum, "add"), x), "mul", 0.044715);
  if (!IsSquare(Other(Step(cube, "mul"), x), x)) return {};
  return builder.Create("gelu", {x}, {{"tanh", 1}});
}

// The epsilon in rsqrt(mean(x^2) + epsilon), where the mean is over the last axis.
std::optional<double> MatchInverseRms(Value inverse, Value x) {
  const Node add = Step(Operand(Step(inverse, "rsqrt")), "add");
  const Node mean = Step(Operand(add), "reduce");
  if (!IsSquare(Operand(mean), x) || mean.GetString("kind") != "mean" ||
      mean.GetInts("axes") != Ints{x.rank() - 1}) {
    return std::nullopt;
  }
  return ScalarValue(add.operand(1));
}

Node RmsNorm(Builder& builder, Value normalized, Value scale) {
  const Node mul = Step(normalized, "mul");
  if (!mul) return {};
  for (const Value x : mul.operands()) {
    const std::optional<double> epsilon = MatchInverseRms(Other(mul, x), x);
    if (epsilon && scale.shape() == Shape{x.dim(-1)}) {
      return builder.Create("rms_norm", {x, scale}, {{"epsilon", *epsilon}});
    }
  }
  return {};
}

}  // namespace

Value RecognizeComposite(Builder& builder, Node node, sdk::Context context) {
  // Written out, the half types round after every step.
  const gt_dtype dtype = node.result().dtype();
  if (!node.Is("mul") || (dtype != GT_F32 && dtype != GT_F64)) return {};
  for (const auto match : {TanhGelu, RmsNorm}) {
    for (const int side : {0, 1}) {
      const Node composite = match(builder, node.operand(side), node.operand(1 - side));
      if (!composite) continue;
      if (context.Supports(composite)) return composite.result();
      builder.Fail(composite.Erase());
    }
  }
  return {};
}

}  // namespace geartrain::simplify
