// A step that is planned as a list of calls before any address is known. They name memory by slot,
// in Access::operand: first the node's operands, then its results, then what the step adds.
#ifndef GEARTRAIN_KIT_ACCELERATOR_SLOTTED_STEP_H_
#define GEARTRAIN_KIT_ACCELERATOR_SLOTTED_STEP_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/region.h"
#include "geartrain/sdk/step.h"

namespace geartrain {

class SlottedStep : public sdk::QueuedStep {
 public:
  // The addresses of one call.
  struct Memory {
    // Of the slot's first element.
    void* Base(size_t slot) const;
    // Of the view's first element.
    void* operator()(const Access& access) const;

    const SlottedStep& step;
    const void* const* operands;
    void* const* results;
    void* workspace;
  };

  const std::vector<Access>& results() const { return results_; }
  Access Result(size_t index = 0) const { return results_.at(index); }
  Access Scratch(gt_dtype dtype, const sdk::Ints& sizes);
  // Gives a slot to memory that stays where it is.
  size_t Fixed(const void* address);
  void Describe(const char* kernel, double flops = 0);
  void AllowInPlace(size_t operand);

  const char* kernel() const final { return name_; }
  size_t workspace_bytes() const final { return workspace_bytes_; }
  double flops() const final { return flops_; }
  uint64_t in_place_operands() const final { return in_place_; }

 protected:
  // Scratch is aligned and padded as the device asks.
  SlottedStep(sdk::Node node, size_t alignment, size_t padding);

 private:
  struct Added {
    size_t offset = 0;  // In the workspace, unless there is an address.
    const void* address = nullptr;
  };

  size_t AddSlot(Added slot);

  size_t alignment_;
  size_t padding_;
  size_t operand_count_;
  std::vector<Access> results_;
  std::vector<Added> added_;
  const char* name_ = "";
  size_t workspace_bytes_ = 0;
  double flops_ = 0;
  uint64_t in_place_ = 0;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ACCELERATOR_SLOTTED_STEP_H_
