#include "geartrain/kit/region.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace geartrain {
namespace {

// While a template is made, the neighbours of an offered node still have symbolic sizes.
bool HasKnownElements(sdk::Value value) { return value.fixed() && value.element_count() > 0; }

bool HasKnownElements(sdk::Node node) {
  for (size_t i = node.operand_count(); i-- > 0;) {
    if (!HasKnownElements(node.operand(i))) return false;
  }
  for (size_t i = node.result_count(); i-- > 0;) {
    if (!HasKnownElements(node.result(i))) return false;
  }
  return true;
}

std::optional<Access> Through(sdk::Node view_node, std::optional<Access> access) {
  if (!access) return std::nullopt;
  std::optional<StridedView> view = ApplyView(view_node, access->view);
  if (!view) return std::nullopt;
  access->view = *std::move(view);
  return access;
}

}  // namespace

bool Widens(sdk::Node node) {
  return node.Is("convert") && node.result().dtype() == GT_F32 &&
         (node.operand(0).dtype() == GT_F16 || node.operand(0).dtype() == GT_BF16);
}

std::optional<Region> Region::Of(sdk::Node node) {
  // Bounds the recursion in Operand. The fusion pass stays far below it.
  constexpr size_t kMaxNodes = 1024;
  constexpr size_t kUsualNodes = 16;
  if (node.result_count() == 0) return std::nullopt;
  Region region;
  region.outer_ = node;
  if (node.Is("fusion")) {
    region.inputs_.reserve(node.operand_count());
    region.nodes_.reserve(kUsualNodes);
    for (sdk::Node inner = node.GetGraph("body").first_node(); inner; inner = inner.next()) {
      const std::string_view op = inner.op();
      if (op == "output") {
        region.results_.push_back(inner.operand(0));
      } else {
        (op == "input" ? region.inputs_ : region.nodes_).push_back(inner);
      }
    }
  } else {
    region.nodes_ = {node};
    region.results_ = node.results();
  }
  if (region.nodes_.empty() || region.nodes_.size() > kMaxNodes ||
      region.nodes_.back() != region.result().node()) {
    return std::nullopt;
  }
  for (const sdk::Node inner : region.nodes_) {
    if (!HasKnownElements(inner)) return std::nullopt;
    if (inner.Has(GT_TRAIT_VIEW | GT_TRAIT_ELEMENTWISE)) continue;
    if (region.anchor_) return std::nullopt;
    region.anchor_ = inner;
  }
  return region;
}

void Region::ReadThroughWidenings() {
  through_widenings_ = true;
  std::erase_if(nodes_, [&](sdk::Node node) { return Widens(node) && Operand(node, 0); });
}

Access Region::OuterOperand(size_t index) const {
  const sdk::Value value = outer_.operand(index);
  Access access{index, value.dtype(), StridedView::Packed(value.sizes()), value.element_count()};
  access.packable = value.node().Is("constant");
  if (access.packable && value.dtype() == GT_F32 && value.element_count() == 1) {
    access.scalar = *static_cast<const float*>(value.node().GetBuffer("data").data());
  }
  return access;
}

std::optional<Access> Region::Operand(sdk::Node user, size_t index) const {
  if (user == outer_) return OuterOperand(index);
  const sdk::Value value = user.operand(index);
  const sdk::Node producer = value.node();
  std::optional<Access> access;
  if (producer.Is("input")) {
    access = OuterOperand(std::ranges::find(inputs_, producer) - inputs_.begin());
  } else if (producer.Has(GT_TRAIT_VIEW)) {
    access = Through(producer, Operand(producer, 0));
  } else if (through_widenings_ && Widens(producer)) {
    access = Operand(producer, 0);
  }
  if (access && value.use_count() > 1) access->packable = false;
  return access;
}

std::optional<Access> Region::ResultAsView() const {
  const sdk::Node last = result().node();
  return last.Has(GT_TRAIT_VIEW) ? Through(last, Operand(last, 0)) : std::nullopt;
}

std::optional<std::vector<Access>> Region::AnchorOperands() const {
  std::vector<Access> operands;
  for (size_t index = 0; index < anchor_.operand_count(); ++index) {
    std::optional<Access> access = Operand(anchor_, index);
    if (!access) return std::nullopt;
    operands.push_back(*std::move(access));
  }
  return operands;
}

std::optional<std::vector<Access>> Region::PlainAnchorOperands() const {
  std::optional<std::vector<Access>> operands = AnchorOperands();
  const auto contiguous = [](const Access& access) { return access.view.IsContiguous(); };
  if (!operands || result().node() != anchor_ || !std::ranges::all_of(*operands, contiguous)) {
    return std::nullopt;
  }
  return operands;
}

}  // namespace geartrain
