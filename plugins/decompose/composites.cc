#include "plugins/decompose/composites.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string_view>
#include <utility>

namespace geartrain::decompose {
namespace {

using sdk::Dim;
using sdk::Value;

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

// Computes in float32 at least, so that the half types round only once, at the end.
class Formulas {
 public:
  Formulas(sdk::Builder& builder, sdk::Node node)
      : builder_(builder), node_(node), dtype_(node.result().dtype() == GT_F64 ? GT_F64 : GT_F32) {}

  Value Gelu() {
    const Value x = Operand(0);
    Value gate;
    if (node_.GetFlag("tanh")) {
      const Value cubic = Op("mul", Op("mul", Op("mul", x, x), x), 0.044715);
      gate = Op("tanh", Op("mul", Op("add", x, cubic), std::sqrt(2 / std::numbers::pi)));
    } else {
      gate = Op("erf", Op("mul", x, 1 / std::numbers::sqrt2));
    }
    const Value half = Op("mul", x, 0.5);
    return Op("mul", half, Op("add", gate, 1));
  }

  Value Silu() {
    const Value x = Operand(0);
    return Op("mul", x, Op("sigmoid", x));
  }

  Value HardSigmoid() { return Ramp(Operand(0)); }

  Value HardSwish() {
    const Value x = Operand(0);
    return Op("mul", x, Ramp(x));
  }

  Value Softmax() {
    const int64_t axis = node_.GetInt("axis");
    const Value x = Operand(0);
    const Value shifted = Op("sub", x, Reduce("max", x, axis));
    const Value weights = Op("exp", shifted);
    const Value sum = Reduce("sum", weights, axis);
    return node_.GetFlag("log") ? Op("sub", shifted, Op("log", sum)) : Op("div", weights, sum);
  }

  Value LayerNorm() {
    const Value x = Operand(0);
    const Value scaled = Normalize(Op("sub", x, Reduce("mean", x, x.rank() - 1)));
    return Op("add", scaled, Operand(2));
  }

  Value RmsNorm() { return Normalize(Operand(0)); }

  Value Attention() {
    const Value q = Operand(0);
    const Value k = Operand(1);
    const Value v = Operand(2);
    // The heads of a group are stacked as further queries, so that k and v are not repeated.
    const Dim rows = FloorDiv(q.dim(1), k.dim(1)) * q.dim(2);
    const Value stacked = builder_.Reshape(q, {q.dim(0), k.dim(1), rows, q.dim(3)});
    const Value products =
        builder_.Reshape(builder_.Op("matmul", {stacked, k}, {{"transpose_b", 1}}),
                         {q.dim(0), q.dim(1), q.dim(2), k.dim(2)});
    const Value scores = Mask(Op("mul", products, node_.GetFloat("scale")));
    const Value all_masked = Op("eq", Reduce("max", scores, 3), kMinusInfinity);
    const Value softmax = builder_.Op("softmax", {scores}, {{"axis", 3}});
    const Value weights = builder_.Reshape(builder_.Op("select", {all_masked, Number(0), softmax}),
                                           {q.dim(0), k.dim(1), rows, k.dim(2)});
    return builder_.Reshape(Op("matmul", weights, v), node_.result().shape());
  }

 private:
  Value Ramp(Value x) { return Op("div", Op("min", Op("max", Op("add", x, 3), 0), 6), 6); }

  // Divides by the root mean square of the last axis, and applies the scale.
  Value Normalize(Value x) {
    const Value mean_square = Reduce("mean", Op("mul", x, x), x.rank() - 1);
    const Value unit = Op("mul", x, Op("rsqrt", Op("add", mean_square, node_.GetFloat("epsilon"))));
    return Op("mul", unit, Operand(1));
  }

  Value Mask(Value scores) {
    if (node_.operand_count() == 4) {
      const Value mask = node_.operand(3);
      scores = mask.dtype() == GT_BOOL ? Keep(mask, scores) : Op("add", scores, Operand(3));
    }
    if (!node_.GetFlag("causal")) return scores;
    const Value key = builder_.Op("iota", {}, {{"size", scores.dim(3)}});
    const Value query = builder_.Op("iota", {}, {{"size", scores.dim(2)}});
    return Keep(Op("le", key, builder_.Reshape(query, {scores.dim(2), 1})), scores);
  }

  Value Keep(Value condition, Value scores) {
    return builder_.Op("select", {condition, scores, Number(kMinusInfinity)});
  }

  Value Operand(size_t index) { return builder_.Convert(node_.operand(index), dtype_); }
  Value Number(double number) { return builder_.Scalar(dtype_, number); }
  Value Op(const char* op, Value x) { return builder_.Op(op, {x}); }
  Value Op(const char* op, Value a, Value b) { return builder_.Op(op, {a, b}); }
  Value Op(const char* op, Value a, double b) { return Op(op, a, Number(b)); }
  Value Reduce(const char* kind, Value x, int64_t axis) {
    return builder_.Op("reduce", {x}, {{"kind", kind}, {"axes", axis}});
  }

  sdk::Builder& builder_;
  sdk::Node node_;
  gt_dtype dtype_;
};

}  // namespace

Value BuildDecomposition(sdk::Builder& builder, sdk::Node node) {
  static constexpr std::pair<std::string_view, Value (Formulas::*)()> kFormulas[] = {
      {"gelu", &Formulas::Gelu},
      {"silu", &Formulas::Silu},
      {"hardsigmoid", &Formulas::HardSigmoid},
      {"hardswish", &Formulas::HardSwish},
      {"softmax", &Formulas::Softmax},
      {"layer_norm", &Formulas::LayerNorm},
      {"rms_norm", &Formulas::RmsNorm},
      {"attention", &Formulas::Attention},
  };
  for (const auto& [op, formula] : kFormulas) {
    if (!node.Is(op)) continue;
    const gt_dtype dtype = node.result().dtype();
    // Without keys there is no maximum score to take.
    if (node.Is("attention") && node.operand(1).dim(2) == 0) {
      return builder.Broadcast(builder.Scalar(dtype, 0), node.result().shape());
    }
    return builder.Convert((Formulas(builder, node).*formula)(), dtype);
  }
  return {};
}

}  // namespace geartrain::decompose
