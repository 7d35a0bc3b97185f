#include "plugins/simplify/folding.h"

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <vector>

#include "plugins/simplify/codes.h"
#include "plugins/simplify/match.h"

namespace geartrain::simplify {
namespace {

// A fold may take a few times what its constants take. The factor lets a mask become float32.
constexpr double kGrowthFactor = 4;

// Whether the vector is added to a product, perhaps after a reshape.
bool IsBias(Value x) {
  return std::ranges::any_of(x.users(), [](Node user) {
    const auto is_product = [](Value term) { return term.node().Has(GT_TRAIT_PRODUCT); };
    return user.Is("reshape") ? IsBias(user.result())
                              : user.Is("add") && std::ranges::any_of(user.operands(), is_product);
  });
}

// A half-precision weight keeps its size, and is widened as it is used. So is a bias, which tensor
// cores take in the type of the factors.
bool WidensWeight(Node node) {
  constexpr int64_t kLargestVector = 4096;
  if (!node.Is("convert") || !node.result().fixed()) return false;
  const Value x = node.operand(0);
  return sdk::IsHalf(x.dtype()) && Bytes(node.result()) > Bytes(x) &&
         (WithoutOnes(x.shape()).size() > 1 || x.element_count() > kLargestVector ||
          (x.element_count() > 1 && IsBias(node.result())));
}

// Quantized weights keep their size. Even a small one waits at load for its product to take it.
bool Dequantizes(Node node, sdk::Context context) {
  constexpr int64_t kLargestTable = 4096;
  return node.Is("convert") && IsConstant(node.operand(0)) && WidensCodes(node) &&
         (context.stage() == GT_STAGE_PREPARE || node.result().element_count() > kLargestTable);
}

bool IsWorthFolding(Node node, sdk::Context context) {
  if (WidensWeight(node) || Dequantizes(node, context)) return false;
  if (node.Is("constant") || node.Is("broadcast") || node.Has(GT_TRAIT_BODIES)) return false;
  double held = 0;
  double expanded = 0;
  for (const Value operand : node.operands()) {
    const Value source = Unbroadcast(operand);
    if (!IsConstant(source) || !operand.fixed()) return false;
    held += static_cast<double>(Bytes(source));
    if (source != operand) expanded += static_cast<double>(Bytes(operand));
  }
  double made = 0;
  for (const Value result : node.results()) {
    if (!result.fixed()) return false;
    made += static_cast<double>(Bytes(result));
  }
  return std::max(made, expanded) <= std::max<double>(kFreeBytes, kGrowthFactor * held);
}

// The buffers of the node's results, or none.
std::vector<sdk::Buffer> Evaluate(Node node, sdk::Context context) {
  if (node.Is("reshape")) return {node.operand(0).node().GetBuffer("data")};
  std::vector<sdk::Buffer> buffers;
  if (const sdk::Status status = context.Evaluate(node, &buffers); !status.ok()) {
    GEARTRAIN_LOG(DEBUG, "not folded: " + status.message());
  }
  return buffers;
}

// The host evaluates only nodes on true constants, so broadcast operands are spelled out for a copy
// of the node, and all of that is erased again.
std::vector<sdk::Buffer> EvaluateExpanded(Builder& builder, Node node, sdk::Context context) {
  std::vector<Value> operands = node.operands();
  if (std::ranges::all_of(operands, IsConstant)) return Evaluate(node, context);
  std::vector<Node> temporaries;
  for (Value& operand : operands) {
    if (IsConstant(operand)) continue;
    const std::vector<sdk::Buffer> expanded = Evaluate(operand.node(), context);
    if (expanded.empty()) break;
    operand = builder.Constant(operand.dtype(), operand.shape(), expanded[0]);
    if (operand) temporaries.push_back(operand.node());
  }
  std::vector<sdk::Buffer> buffers;
  if (std::ranges::all_of(operands, IsConstant)) {
    if (const Node copy = builder.Clone(node, operands)) {
      temporaries.push_back(copy);
      buffers = Evaluate(copy, context);
    }
  }
  for (const Node temporary : std::views::reverse(temporaries)) builder.Fail(temporary.Erase());
  return buffers;
}

}  // namespace

bool HasFixedAttrs(Node node) {
  return std::ranges::all_of(node.attrs(), [&](const gt_attr& attr) {
    return attr.kind != GT_ATTR_INTS || std::ranges::all_of(node.GetDims(attr.name), &Dim::fixed);
  });
}

bool CanFold(sdk::Graph graph, sdk::Context context) {
  const Node probe = Builder(graph).Create("iota", {}, {{"size", 1}});
  if (!probe) return false;
  const bool evaluated = !Evaluate(probe, context).empty();
  return probe.Erase().ok() && evaluated;
}

std::vector<Value> Fold(Builder& builder, Node node, sdk::Context context) {
  if (!IsWorthFolding(node, context) || !HasFixedAttrs(node)) return {};
  const std::vector<sdk::Buffer> buffers = EvaluateExpanded(builder, node, context);
  std::vector<Value> constants;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const Value result = node.result(i);
    constants.push_back(builder.Constant(result.dtype(), result.shape(), buffers[i]));
  }
  return constants;
}

}  // namespace geartrain::simplify
