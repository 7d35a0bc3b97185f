#include "backends/npu/steps/program.h"

#include <algorithm>
#include <utility>

#include "backends/npu/steps/tensors.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::npu {

Program::Program(sdk::Node node, const Npu* npu, bool hf32)
    : SlottedStep(node, kAlignment, kPadding), npu_(npu), hf32_(hf32) {}

void Program::Expect(const Access& values, Bounds bounds) {
  const Access flat = Reshaped(*this, values, {values.view.element_count()});
  const Access extremes = Scratch(GT_I64, {2});
  Add("Amin", flat, sdk::Ints{0}, true, Sliced(extremes, 0, 0, 1));
  Add("Amax", flat, sdk::Ints{0}, true, Sliced(extremes, 0, 1, 1));
  Action& action = actions_.emplace_back();
  action.bounds = std::move(bounds);
  action.extremes = extremes;
}

absl::Status Program::Prepare(const std::string& subject) {
  if (npu_ == nullptr) return absl::OkStatus();
  return npu_->With([&] {
    uint64_t largest = 0;
    for (Action& action : actions_) {
      if (action.call) {
        GT_ASSIGN_OR_RETURN(const uint64_t bytes, action.call->Measure(*npu_));
        largest = std::max(largest, bytes);
      } else {
        action.bounds.message.insert(0, subject + ": ");
      }
    }
    workspace_ = Scratch(GT_U8, {static_cast<int64_t>(largest)});
    return absl::OkStatus();
  });
}

sdk::Status Program::Enqueue(sdk::Queue& queue, const void* const* operands, void* const* results,
                             void* workspace) const {
  const Memory memory = {*this, operands, results, workspace};
  const BaseOfSlot base_of = [&](size_t slot) { return memory.Base(slot); };
  auto& own = static_cast<Queue&>(queue);
  return npu_->With([&] {
    for (const Action& action : actions_) {
      GT_ASSIGN_OR_RETURN(void* const stream, own.ComputeStream());
      GT_RETURN_IF_ERROR(action.call ? action.call->Launch(*npu_, base_of, memory(workspace_),
                                                           workspace_.operand_elements, stream)
                                     : own.Expect(action.bounds, memory(action.extremes)));
    }
    return absl::OkStatus();
  });
}

}  // namespace geartrain::npu
