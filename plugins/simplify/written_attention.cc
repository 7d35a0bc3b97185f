// Finds attention that is written out as two products with a softmax between them.
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// With fewer, the scores are too small to be worth keeping from memory.
constexpr int64_t kMostQueriesLeftAlone = 16;

bool EndsAlike(Value a, Value b) {
  return a.rank() >= 2 && b.rank() >= 2 && a.dim(-1) == b.dim(-1) && a.dim(-2) == b.dim(-2);
}

Shape BatchOf(Value x) {
  const Shape shape = x.shape();
  return {shape.begin(), shape.end() - 2};
}

// The node that computes these matrices for one user, through reshapes of their batch.
Node SourceOf(Value x) {
  while (x.use_count() == 1 && x.node().Is("reshape") && EndsAlike(x, x.node().operand(0)))
    x = x.node().operand(0);
  return x.use_count() == 1 ? x.node() : Node();
}

bool Is(Node node, const char* op) { return node && node.Is(op); }

bool BroadcastsNothing(Node product) {
  return BatchOf(product.operand(0)) == BatchOf(product.operand(1));
}

struct Scores {
  Node product;
  double scale = 1;
  Value mask;  // Null for none.
  // Of a bool mask.
  double fill = 0;
  bool fills_where_true = false;
  Shape shape;  // Where the mask meets them.
};

std::optional<Scores> MatchScaled(Value x, Scores scores) {
  Node node = SourceOf(x);
  if (Is(node, "mul") || Is(node, "div")) {
    const double number = ScalarValue(node.operand(1)).value_or(0);
    scores.scale = node.Is("mul") ? number : 1 / number;
    // A kernel may apply the scale elsewhere, which must not overflow.
    if (!(scores.scale > 0x1p-24 && scores.scale < 0x1p24)) return std::nullopt;
    node = SourceOf(node.operand(0));
  }
  if (!Is(node, "matmul") || !BroadcastsNothing(node)) return std::nullopt;
  scores.product = node;
  return scores;
}

std::optional<Scores> MatchScores(Value x) {
  const Node node = SourceOf(x);
  const bool fills = Is(node, "select");
  if (!fills && !Is(node, "add")) return MatchScaled(x, {.shape = x.shape()});
  const size_t first = fills ? 1 : 0;
  for (const size_t side : {0, 1}) {
    const Value other = node.operand(first + 1 - side);
    const std::optional<double> fill = fills ? ScalarValue(other) : 0;
    const Scores masked = {.mask = fills ? node.operand(0) : other,
                           .fill = fill.value_or(0),
                           .fills_where_true = fills && side == 1,
                           .shape = node.result().shape()};
    if (!fill || std::isnan(*fill) || node.operand(first + side).shape() != masked.shape) continue;
    if (std::optional<Scores> scores = MatchScaled(node.operand(first + side), masked))
      return scores;
  }
  return std::nullopt;
}

Value Swapped(Builder& builder, Value x) { return x ? builder.Transpose(x, {0, 1, 3, 2}) : x; }

// The fused kernel saves the scores' memory, but each thread packs a head's keys and values in
// every call. Two products pack them once for all threads, and constants only once at all.
bool RepaysPacking(const Scores& scores, Value values, bool values_transposed) {
  const Value keys = scores.product.operand(1);
  if (IsConstant(keys) || IsConstant(values)) return false;
  double queries = 1;
  for (const Dim size : std::span(scores.shape).first(scores.shape.size() - 1))
    queries *= static_cast<double>(size.upper_bound());
  const Dim depth = keys.dim(scores.product.GetFlag("transpose_b") ? -1 : -2);
  const Dim width = values.dim(values_transposed ? -2 : -1);
  return queries >= 2 * static_cast<double>(depth.lower_bound() + width.lower_bound());
}

// `side` is the place of the weights in the last product. On the right, they are transposed.
Value Match(Builder& builder, Node last, size_t side, sdk::Context context) {
  const Node softmax = SourceOf(last.operand(side));
  const char* const flags[] = {"transpose_a", "transpose_b"};
  if (!Is(softmax, "softmax") || softmax.GetFlag("log") || last.GetFlag(flags[side]) != (side == 1))
    return {};
  const Value weights = softmax.result();
  if (softmax.GetInt("axis") != weights.rank() - 1 || !BroadcastsNothing(last) ||
      weights.dim(-2).upper_bound() <= kMostQueriesLeftAlone)
    return {};
  const std::optional<Scores> scores = MatchScores(softmax.operand(0));
  const Value values = last.operand(1 - side);
  const bool values_transposed = last.GetFlag(flags[1 - side]) != (side == 1);
  if (!scores || scores->shape.size() > 4 || !RepaysPacking(*scores, values, values_transposed))
    return {};

  Shape batch(scores->shape.begin(), scores->shape.end() - 2);
  batch.insert(batch.begin(), 2 - batch.size(), 1);
  const auto rows = [&](Value x, bool transposed) {
    const Value heads = builder.Reshape(x, {batch[0], batch[1], x.dim(-2), x.dim(-1)});
    return transposed ? Swapped(builder, heads) : heads;
  };
  const Node product = scores->product;
  std::vector<Value> operands = {rows(product.operand(0), product.GetFlag("transpose_a")),
                                 rows(product.operand(1), !product.GetFlag("transpose_b")),
                                 rows(values, values_transposed)};
  if (const Value mask = scores->mask) {
    operands.push_back(builder.Reshape(scores->fills_where_true ? builder.Op("not", {mask}) : mask,
                                       ShapeAtRank(mask, 4)));
  }
  const Value result = IfTaken(
      builder,
      builder.Op("plain_attention", operands, {{"scale", scores->scale}, {"fill", scores->fill}}),
      context);
  return side == 1 ? Swapped(builder, result) : result;
}

}  // namespace

Value RecognizeWrittenAttention(Builder& builder, Node node, sdk::Context context) {
  if (!node.Is("matmul") || node.result().dtype() != GT_F32) return {};
  const Value result = Match(builder, node, 0, context);
  return result ? result : Match(builder, node, 1, context);
}

}  // namespace geartrain::simplify
