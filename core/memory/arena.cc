#include "core/memory/arena.h"

#include <algorithm>
#include <vector>

#include "core/base/status.h"
#include "core/memory/planner.h"

namespace geartrain {
namespace {

void AssignLocations(Plan& plan) {
  const auto assign = [&](Location& location) {
    if (location.base == kArenaBase && location.tensor != kNoTensor) {
      location.offset = plan.tensors[location.tensor].offset;
    }
  };
  std::ranges::for_each(plan.locations, assign);
  for (UndoableStep& step : plan.undoable) assign(step.record);
  for (PlanInput& input : plan.inputs) assign(input.new_value);
  for (std::vector<Copy>* copies : {&plan.result_copies, &plan.state_updates}) {
    for (Copy& copy : *copies) {
      assign(copy.from);
      assign(copy.to);
    }
  }
}

void ListDeaths(Plan& plan) {
  plan.poisoned.resize(plan.steps.size() + 1);
  for (int32_t i = 0; i < std::ssize(plan.tensors); ++i) {
    const PlanTensor& tensor = plan.tensors[i];
    if (tensor.kind != PlanTensor::kResult && tensor.successor == kNoTensor)
      plan.poisoned[tensor.last].push_back(i);
  }
}

}  // namespace

absl::Status LayOutArena(Plan& plan, bool poison) {
  // A chain of tensors that overwrite each other is one buffer.
  std::vector<Lifetime> buffers;
  std::vector<size_t> buffer_of(plan.tensors.size());
  for (size_t i = 0; i < plan.tensors.size(); ++i) {
    const PlanTensor& tensor = plan.tensors[i];
    if (tensor.predecessor != kNoTensor) {
      buffer_of[i] = buffer_of[tensor.predecessor];
      buffers[buffer_of[i]].last = tensor.last;
    } else {
      buffer_of[i] = buffers.size();
      buffers.push_back(
          {tensor.kind == PlanTensor::kResult ? 0 : tensor.footprint, tensor.first, tensor.last});
    }
  }
  GT_ASSIGN_OR_RETURN(const ArenaLayout layout, PlanArena(buffers));
  plan.arena_bytes = layout.bytes;
  plan.lower_bound_bytes = layout.lower_bound_bytes;
  for (size_t i = 0; i < plan.tensors.size(); ++i)
    plan.tensors[i].offset = layout.offsets[buffer_of[i]];
  AssignLocations(plan);
  if (poison) ListDeaths(plan);
  return absl::OkStatus();
}

}  // namespace geartrain
