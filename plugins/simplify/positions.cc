// Finds in a template what folding would show at fixed sizes: that a mask which is made from
// positions keeps everything, or is the causal one.
#include <cstdint>
#include <optional>
#include <vector>

#include "geartrain/kit/attention.h"
#include "plugins/simplify/match.h"
#include "plugins/simplify/ramp.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// The outcome that a comparison has for all elements and all sizes.
std::optional<bool> Outcome(Node compare) {
  const std::optional<Ramp> difference = Ramp::OfDifference(compare);
  if (!difference || !difference->Least().valid() || !difference->Most().valid())
    return std::nullopt;
  const int64_t least = difference->Least().lower_bound();
  const int64_t most = difference->Most().upper_bound();
  if (compare.Is("lt") || compare.Is("le")) {
    const int64_t limit = compare.Is("le") ? 1 : 0;
    if (most < limit || least >= limit) return most < limit;
  } else if (least > 0 || most < 0 || (least == 0 && most == 0)) {
    return compare.Is("eq") == (least == 0);
  }
  return std::nullopt;
}

Value DecideComparison(Builder& builder, Node compare) {
  const std::optional<bool> outcome = Outcome(compare);
  if (!outcome) return {};
  const uint8_t truth = *outcome ? 1 : 0;
  return builder.Broadcast(builder.Constant(GT_BOOL, {}, &truth, 1), compare.result().shape());
}

Value SumOfZeros(Node scan) {
  const std::optional<Ramp> terms = Ramp::Of(scan.operand(0));
  const bool zeros = terms && terms->IsFlat() && terms->start == 0;
  return zeros && scan.GetString("kind") == "sum" ? scan.operand(0) : Value();
}

Value WithoutAddedAxes(Value mask) {
  const Value source = mask.node().Is("reshape") ? mask.node().operand(0) : mask;
  const bool leading =
      source.rank() < mask.rank() && ShapeAtRank(source, mask.rank()) == mask.shape();
  return leading ? source : mask;
}

// Whether it is `key <= query`, or the same with the key one less and `<`.
bool ComparesKeyWithQuery(Value mask, Node attention) {
  const Node compare = WithoutAddedAxes(mask).node();
  if ((!compare.Is("le") && !compare.Is("lt")) || compare.result().rank() < 2 ||
      mask.dim(-2) != attention.operand(0).dim(2) || mask.dim(-1) != attention.operand(1).dim(2))
    return false;
  const std::optional<Ramp> difference = Ramp::OfDifference(compare);
  Ints slopes(compare.result().rank() - 2, 0);
  slopes.insert(slopes.end(), {-1, 1});
  return difference && difference->slopes == slopes &&
         difference->start == (compare.Is("le") ? 0 : -1);
}

Value AsCausal(Builder& builder, Node attention, Value other_mask) {
  std::vector<Value> operands = attention.operands();
  operands.resize(MaskOperand(attention));
  if (other_mask) operands.push_back(builder.Reshape(other_mask, ShapeAtRank(other_mask, 4)));
  return Builder::First(builder.Clone(attention, operands, {{"causal", true}}));
}

Value RecognizeCausal(Builder& builder, Node attention) {
  const Value mask = attention.operand(MaskOperand(attention));
  if (ComparesKeyWithQuery(mask, attention)) return AsCausal(builder, attention, {});
  const Node both = WithoutAddedAxes(mask).node();
  for (size_t side = 0; both.Is("and") && side < 2; ++side) {
    if (ComparesKeyWithQuery(both.operand(side), attention))
      return AsCausal(builder, attention, both.operand(1 - side));
  }
  return {};
}

}  // namespace

Value SimplifyPositions(Builder& builder, Node node) {
  if (node.Is("eq") || node.Is("ne") || node.Is("lt") || node.Is("le"))
    return DecideComparison(builder, node);
  if (node.Is("scan")) return SumOfZeros(node);
  if (node.Is("gather")) return SimplifyGatherOfRamps(builder, node);
  return IsAttention(node) && HasMask(node) ? RecognizeCausal(builder, node) : Value();
}

}  // namespace geartrain::simplify
