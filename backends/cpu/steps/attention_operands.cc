#include "backends/cpu/steps/attention_operands.h"

#include <cstddef>
#include <utility>

#include "geartrain/kit/attention.h"

namespace geartrain::cpu {
namespace {

std::optional<StridedView> AttentionOutput(const Region& region) {
  const sdk::Node last = region.result().node();
  const StridedView packed = StridedView::Packed(last.result().sizes());
  if (last == region.anchor()) return packed;
  if (!last.Is("transpose") || last.operand(0).node() != region.anchor()) return std::nullopt;
  const sdk::Ints permutation = last.GetInts("permutation");
  sdk::Ints inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return packed.Transposed(inverse);
}

}  // namespace

bool ArrangeAttentionOperands(sdk::Node anchor, std::vector<Access>& operands) {
  sdk::Ints scores = anchor.operand(0).sizes();
  scores[3] = operands[1].view.sizes[2];
  if (HasSeeds(anchor)) {
    StridedView& seeds = operands[kSeedsOperand].view;
    seeds = seeds.BroadcastTo(scores);
  }
  if (HasMask(anchor)) {
    StridedView& mask = operands.back().view;
    mask = mask.BroadcastTo(scores);
    if (!HasConsecutiveRows(mask)) return false;
  }
  return HasConsecutiveRows(operands[0].view);
}

std::optional<ForwardOperands> ForwardOperands::Of(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const auto suits = [](gt_dtype dtype) { return dtype == GT_F32 || dtype == GT_BF16; };
  std::optional<StridedView> out = AttentionOutput(region);
  if (!suits(node.result().dtype()) || !out || !HasConsecutiveRows(*out)) return std::nullopt;
  ForwardOperands read = {{}, Prologues(region), *std::move(out)};
  for (size_t i = 0; i < node.operand_count(); ++i) {
    std::optional<Access> operand = region.Operand(node, i);
    if (!operand && i == 0) operand = read.prologues.Add(region, i, device);
    if (!operand && (i == 1 || i == 2)) {
      Region narrow = region;
      narrow.ReadThroughWidenings();
      operand = narrow.Operand(node, i);
      if (operand && !suits(operand->dtype)) return std::nullopt;
    }
    if (!operand) return std::nullopt;
    read.operands.push_back(*std::move(operand));
  }
  if (!ArrangeAttentionOperands(node, read.operands)) return std::nullopt;
  return read;
}

}  // namespace geartrain::cpu
