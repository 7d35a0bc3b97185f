#include "plugins/decompose/composites.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string_view>
#include <utility>

#include "geartrain/kit/attention.h"
#include "geartrain/kit/quantized.h"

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

  // In float64, so that exact powers of the base round to their exact exponents.
  Value Logarithm() {
    const double divisor = node_.Is("log2") ? std::numbers::ln2 : std::numbers::ln10;
    return Op("div", Op("log", builder_.Convert(Operand(0), GT_F64)),
              builder_.Scalar(GT_F64, divisor));
  }

  Value Blend() {
    const Value x = Operand(0);
    const int64_t axis = node_.GetInt("axis");
    sdk::Shape along(x.rank() - axis, 1);
    along[0] = node_.result().dim(axis);
    Value sum;
    for (size_t i = 1; i < node_.operand_count(); i += 2) {
      const Value term = Op("mul", builder_.Op("gather", {x, node_.operand(i)}, {{"axis", axis}}),
                            builder_.Reshape(Operand(i + 1), along));
      sum = sum ? Op("add", sum, term) : term;
    }
    return sum;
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

  Value QuantizedMatmul() {
    const Value weight =
        Dequantize(builder_, node_.operand(1), node_.operand(2), node_.GetInt("bits"), dtype_);
    return builder_.Op("matmul", {Operand(0), weight}, {{"transpose_b", 1}});
  }

  Value QuantizedConv() {
    const Value codes = node_.operand(1);
    sdk::Shape per_channel(codes.rank(), 1);
    per_channel[0] = codes.dim(0);
    const Value filter =
        Op("mul", Op("sub", Operand(1), MiddleCode(8)), builder_.Reshape(Operand(2), per_channel));
    return ConvolveLike(builder_, node_, "conv", {Operand(0), filter});
  }

  Value Attention() {
    const Value weights = Stacked(Dropped(AttentionWeights()));
    return builder_.Reshape(Op("matmul", weights, Operand(2)), node_.result().shape());
  }

  Value PlainAttention() {
    Value scores = Scores();
    if (HasMask(node_)) {
      const Value mask = node_.operand(MaskOperand(node_));
      scores = mask.dtype() == GT_BOOL
                   ? builder_.Op("select", {mask, scores, Number(node_.GetFloat("fill"))})
                   : Op("add", scores, Operand(MaskOperand(node_)));
    }
    const Value weights = Stacked(builder_.Op("softmax", {scores}, {{"axis", 3}}));
    return builder_.Reshape(Op("matmul", weights, Operand(2)), node_.result().shape());
  }

  std::vector<Value> AttentionGradients() {
    const Value weights = AttentionWeights();
    const Value gradient = Stacked(Operand(kGradientOperand));
    const Value of_weights =
        Dropped(builder_.Reshape(Product(gradient, Operand(2), "transpose_b"), weights.shape()));
    const Value across = Op("sub", of_weights, Reduce("sum", Op("mul", of_weights, weights), 3));
    const Value of_scores = Stacked(Op("mul", Op("mul", across, weights), node_.GetFloat("scale")));
    return {builder_.Reshape(Op("matmul", of_scores, Operand(1)), node_.result().shape()),
            Product(of_scores, Stacked(Operand(0)), "transpose_a"),
            Product(Stacked(Dropped(weights)), gradient, "transpose_a")};
  }

 private:
  // The heads of a group are stacked as further queries, so that k and v are not repeated.
  Value Stacked(Value x) {
    const Dim groups = node_.operand(1).dim(1);
    return builder_.Reshape(x, {x.dim(0), groups, FloorDiv(x.dim(1), groups) * x.dim(2), x.dim(3)});
  }

  Value Product(Value a, Value b, const char* flag) {
    return builder_.Op("matmul", {a, b}, {{flag, 1}});
  }

  Value Scores() {
    const Value q = Operand(0);
    const Value k = Operand(1);
    const Value products = builder_.Reshape(Product(Stacked(q), k, "transpose_b"),
                                            {q.dim(0), q.dim(1), q.dim(2), k.dim(2)});
    return Op("mul", products, node_.GetFloat("scale"));
  }

  Value AttentionWeights() {
    const Value scores = Mask(Scores());
    const Value all_masked = Op("eq", Reduce("max", scores, 3), kMinusInfinity);
    // Not even a softmax that is thrown away may be NaN, or its gradient would be.
    const Value safe = builder_.Op("select", {all_masked, Number(0), scores});
    const Value softmax = builder_.Op("softmax", {safe}, {{"axis", 3}});
    return builder_.Op("select", {all_masked, Number(0), softmax});
  }

  Value Dropped(Value weights) {
    const double dropout = DropoutOf(node_);
    if (dropout == 0) return weights;
    const Value key = builder_.Op("iota", {}, {{"size", weights.dim(3)}});
    const Value draws =
        builder_.Op("random", {node_.operand(kSeedsOperand), key}, {{"dtype", GT_F32}});
    const Value drops = Op("lt", draws, builder_.Scalar(GT_F32, dropout));
    return Op("mul", weights, builder_.Op("select", {drops, Number(0), Number(1 / (1 - dropout))}));
  }

  Value Ramp(Value x) { return Op("div", Op("min", Op("max", Op("add", x, 3), 0), 6), 6); }

  // Divides by the root mean square of the last axis, and applies the scale.
  Value Normalize(Value x) {
    const Value mean_square = Reduce("mean", Op("mul", x, x), x.rank() - 1);
    const Value unit = Op("mul", x, Op("rsqrt", Op("add", mean_square, node_.GetFloat("epsilon"))));
    return Op("mul", unit, Operand(1));
  }

  Value Mask(Value scores) {
    if (HasMask(node_)) {
      const size_t place = MaskOperand(node_);
      const Value mask = node_.operand(place);
      scores = mask.dtype() == GT_BOOL ? Keep(mask, scores) : Op("add", scores, Operand(place));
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

std::vector<Value> SortAndSlice(sdk::Builder& builder, sdk::Node top_k) {
  const int64_t axis = top_k.GetInt("axis");
  const sdk::Node sort = builder.Create(
      "sort", top_k.operands(), {{"axis", axis}, {"descending", top_k.GetFlag("descending")}});
  if (!sort) return {};
  const sdk::Shape shape = top_k.result().shape();
  sdk::Shape starts(shape.size(), 0);
  starts[axis] = top_k.GetDims("skip")[0];
  std::vector<Value> results = sort.results();
  for (Value& result : results) {
    result =
        builder.Op("slice", {result},
                   {{"starts", starts}, {"shape", shape}, {"steps", sdk::Ints(shape.size(), 1)}});
  }
  return results;
}

}  // namespace

std::vector<Value> BuildDecomposition(sdk::Builder& builder, sdk::Node node) {
  static constexpr std::pair<std::string_view, Value (Formulas::*)()> kFormulas[] = {
      {"gelu", &Formulas::Gelu},
      {"silu", &Formulas::Silu},
      {"hardsigmoid", &Formulas::HardSigmoid},
      {"hardswish", &Formulas::HardSwish},
      {"log2", &Formulas::Logarithm},
      {"log10", &Formulas::Logarithm},
      {"blend", &Formulas::Blend},
      {"softmax", &Formulas::Softmax},
      {"layer_norm", &Formulas::LayerNorm},
      {"rms_norm", &Formulas::RmsNorm},
      {"quantized_matmul", &Formulas::QuantizedMatmul},
      {"quantized_conv", &Formulas::QuantizedConv},
      {"attention", &Formulas::Attention},
      {"plain_attention", &Formulas::PlainAttention},
      {"dropout_attention", &Formulas::Attention},
  };
  if (node.Is("top_k")) return SortAndSlice(builder, node);
  const gt_dtype dtype = node.result().dtype();
  std::vector<Value> values;
  // Without keys there is no maximum score to take.
  if (IsAttention(node) && node.operand(1).dim(2) == 0) {
    for (const Value result : node.results())
      values.push_back(builder.Broadcast(builder.Scalar(dtype, 0), result.shape()));
    return values;
  }
  if (node.Is("attention_gradient")) values = Formulas(builder, node).AttentionGradients();
  for (const auto& [op, formula] : kFormulas) {
    if (node.Is(op)) values.push_back((Formulas(builder, node).*formula)());
  }
  for (Value& value : values) value = builder.Convert(value, dtype);
  return values;
}

}  // namespace geartrain::decompose
