// The step of the NPU back end: a list of aclnn operators.
#ifndef BACKENDS_NPU_STEPS_PROGRAM_H_
#define BACKENDS_NPU_STEPS_PROGRAM_H_

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "backends/npu/runtime/queue.h"
#include "backends/npu/steps/call.h"
#include "geartrain/kit/accelerator/planning.h"
#include "geartrain/kit/accelerator/slotted_step.h"

namespace geartrain::npu {

class Program : public SlottedStep {
 public:
  // `npu` is null where the step will never run.
  Program(sdk::Node node, const Npu* npu, bool hf32);

  // The operator's arguments, in its order and without the last two.
  template <typename... Arguments>
  void Add(std::string_view name, const Arguments&... arguments) {
    const Operator& op = OperatorNamed(name);
    possible_ = actions_.emplace_back().call.emplace(op, arguments...).describable() && possible_ &&
                (op.found() || npu_ == nullptr);
  }
  // Fails the call, once it has finished, unless all elements of the int64 tensor lie in bounds.
  void Expect(const Access& values, Bounds bounds);
  // The cubeMathType of a product of this type.
  int8_t CubeMath(gt_dtype dtype) const { return hf32_ && dtype == GT_F32 ? 1 : 0; }

  bool possible() const { return possible_; }
  // Asks CANN for the operators' workspaces, and reserves the largest.
  absl::Status Prepare(const std::string& subject);

  sdk::Status Enqueue(sdk::Queue& queue, const void* const* operands, void* const* results,
                      void* workspace) const override;

 private:
  struct Action {
    std::optional<Call> call;
    Bounds bounds;  // Without a call, these are checked against the extremes.
    Access extremes;
  };

  const Npu* npu_;
  bool hf32_;
  bool possible_ = true;
  std::list<Action> actions_;
  Access workspace_;
};

}  // namespace geartrain::npu

#endif  // BACKENDS_NPU_STEPS_PROGRAM_H_
