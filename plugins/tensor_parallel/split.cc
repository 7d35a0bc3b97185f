#include "plugins/tensor_parallel/split.h"

#include <algorithm>

#include "geartrain/kit/attention.h"
#include "geartrain/kit/index_map.h"

namespace geartrain::tensor_parallel {
namespace {

using sdk::Dim;
using Splits = std::optional<std::vector<Split>>;

Dim ElementsAfter(Value x, int64_t axis) {
  const sdk::Shape shape = x.shape();
  return sdk::ElementCount({shape.begin() + axis + 1, shape.end()});
}

// The integer whose product with `divisor` is `dividend` at all sizes, or else 0.
int64_t ExactRatio(Dim dividend, Dim divisor) {
  const auto sample = [](Dim size) {
    constexpr int64_t kAnySize = 64;
    for (const Dim symbol : size.symbols())
      size = sdk::Host().dim_substitute(size.raw(), symbol.raw(), kAnySize);
    return size.fixed() ? size.raw() : 0;
  };
  const int64_t ratio = sample(divisor) > 0 ? sample(dividend) / sample(divisor) : 0;
  return divisor * ratio == dividend ? ratio : 0;
}

// An even split cuts every block of some length into equal parts, whatever the shape. So heads that
// are split are columns that are split, and the reverse.
Splits ThroughReshape(Node node, const Split& result, int64_t ranks) {
  const int64_t segment = result.segments[0];
  if (segment % ranks != 0 ||
      std::ranges::count(result.segments, segment) != std::ssize(result.segments))
    return std::nullopt;
  const Dim block = ElementsAfter(node.result(), result.axis) * segment;
  const Value x = node.operand(0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t length = ExactRatio(block, ElementsAfter(x, axis));
    if (length <= 0 || length % ranks != 0 || !x.dim(axis).fixed()) continue;
    const int64_t size = x.dim(axis).raw();
    if (size > 0 && size % length == 0) return {{{axis, Ints(size / length, length)}}};
  }
  return std::nullopt;
}

// Each rank takes whole groups, or else all share the only one.
Splits ThroughGroupedHeads(Node node, const Split& result, int64_t ranks) {
  const Dim groups = node.operand(1).dim(1);
  if (result.segments.size() > 1 || result.segments[0] % ranks != 0 || !groups.fixed() ||
      (groups != 1 && groups.raw() % ranks != 0)) {
    return std::nullopt;
  }
  std::vector<Split> splits;
  for (const Value operand : node.operands())
    splits.push_back(operand.dim(1) == 1 ? Split() : SplitAxis(operand, 1, ranks));
  return splits;
}

}  // namespace

Share::Share(int64_t whole, int64_t ranks, int64_t member) {
  const int64_t most = (whole + ranks - 1) / ranks;
  start = std::min(member * most, whole);
  length = std::min(most, whole - start);
}

Split SplitAxis(Value value, int64_t axis, int64_t ranks) {
  const Dim size = value.dim(axis);
  if (!size.fixed() || Share(size.raw(), ranks, ranks - 1).length == 0) return {};
  return {axis, {size.raw()}};
}

bool SlicesAcross(Node node, const Split& split) {
  return node.Is("slice") && node.operand(0).dim(split.axis) != node.result().dim(split.axis);
}

Splits SplitOperands(Node node, const Split& result, int64_t ranks) {
  if (node.result_count() != 1 || node.operand_count() == 0 || node.Has(GT_TRAIT_PINNED))
    return std::nullopt;
  const IndexLabels labels(node);
  const char label = labels.results[0][result.axis];
  if (IndexLabels::IsLetter(label)) {
    std::vector<Split> splits;
    for (const std::string& axes : labels.operands) {
      if (std::ranges::count(axes, label) > 1) return std::nullopt;
      const size_t axis = axes.find(label);
      splits.push_back(
          axis == std::string::npos ? Split() : Split{static_cast<int64_t>(axis), result.segments});
    }
    return splits;
  }
  if (node.Is("reshape")) return ThroughReshape(node, result, ranks);
  if (IsAttention(node) && result.axis == 1) return ThroughGroupedHeads(node, result, ranks);
  if (node.Is("softmax") && node.GetFlag("log")) return {{result}};
  if (SlicesAcross(node, result) && node.GetInts("steps")[result.axis] == 1 &&
      node.GetDims("starts")[result.axis].fixed()) {
    return {{result}};
  }
  return std::nullopt;
}

}  // namespace geartrain::tensor_parallel
