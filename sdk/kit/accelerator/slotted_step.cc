#include "geartrain/kit/accelerator/slotted_step.h"

namespace geartrain {

SlottedStep::SlottedStep(sdk::Node node, size_t alignment, size_t padding)
    : alignment_(alignment), padding_(padding), operand_count_(node.operand_count()) {
  for (const sdk::Value result : node.results()) {
    results_.push_back({operand_count_ + results_.size(), result.dtype(),
                        StridedView::Packed(result.sizes()), result.element_count()});
  }
}

void* SlottedStep::Memory::Base(size_t slot) const {
  if (slot < step.operand_count_) return const_cast<void*>(operands[slot]);
  slot -= step.operand_count_;
  if (slot < step.results_.size()) return results[slot];
  const Added& added = step.added_[slot - step.results_.size()];
  return added.address != nullptr ? const_cast<void*>(added.address)
                                  : static_cast<char*>(workspace) + added.offset;
}

void* SlottedStep::Memory::operator()(const Access& access) const {
  return static_cast<char*>(Base(access.operand)) +
         access.view.offset * gt_dtype_size(access.dtype);
}

size_t SlottedStep::AddSlot(Added slot) {
  added_.push_back(slot);
  return operand_count_ + results_.size() + added_.size() - 1;
}

size_t SlottedStep::Fixed(const void* address) { return AddSlot({.address = address}); }

Access SlottedStep::Scratch(gt_dtype dtype, const sdk::Ints& sizes) {
  const StridedView view = StridedView::Packed(sizes);
  const size_t slot = AddSlot({.offset = workspace_bytes_});
  const size_t bytes = view.element_count() * gt_dtype_size(dtype);
  if (bytes > 0) workspace_bytes_ += (bytes + padding_ + alignment_ - 1) / alignment_ * alignment_;
  return {slot, dtype, view, view.element_count()};
}

void SlottedStep::Describe(const char* kernel, double flops) {
  name_ = kernel;
  flops_ = flops;
}

void SlottedStep::AllowInPlace(size_t operand) {
  if (operand < 64) in_place_ |= uint64_t{1} << operand;
}

}  // namespace geartrain
