#include "core/runtime/executor.h"

#include <algorithm>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

absl::Status Grow(Block& block, size_t bytes) {
  if (block && block.size >= bytes) return absl::OkStatus();
  block = {};
  // Whole huge pages, or the end of the arena would lie on small ones.
  GT_ASSIGN_OR_RETURN(
      block, AllocateBlock(bytes >= kHugePageBytes / 2 ? AlignUp(bytes, kHugePageBytes) : bytes));
  return absl::OkStatus();
}

absl::Status CheckMutable(const Plan& plan, absl::Span<const gt_tensor> inputs, size_t index) {
  const PlanInput& input = plan.inputs[index];
  if (input.type.bytes() == 0) return absl::OkStatus();
  GT_REQUIRE((inputs[index].flags & GT_TENSOR_READ_ONLY) == 0, "the model changes input '",
             input.name, "', which is read-only; pass a writable copy");
  GT_REQUIRE(!OverlapsItself(inputs[index]), "the model changes input '", input.name,
             "', whose elements share memory; pass a contiguous copy");
  for (size_t other = 0; other < inputs.size(); ++other) {
    if (other == index || plan.inputs[other].type.bytes() == 0) continue;
    GT_REQUIRE(!Overlap(inputs[index], inputs[other]), "the model changes input '", input.name,
               "', which shares memory with input '", plan.inputs[other].name,
               "'; pass a copy of one");
  }
  return absl::OkStatus();
}

absl::Status StepError(const Plan& plan, const Step& step, gt_status* status) {
  const StepInfo& info = plan.step_infos[&step - plan.steps.data()];
  return Annotate(AdoptStatus(status), absl::StrCat(info.op, SourceSuffix(info.source)));
}

}  // namespace

absl::Status Executor::BindInputs(const Plan& plan, absl::Span<const gt_tensor> inputs) {
  size_t staged_bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const PlanInput& input = plan.inputs[i];
    std::byte*& base = bases_[Plan::InputBase(i)];
    base = arena_.data();
    if (input.type.bytes() == 0) continue;
    GT_REQUIRE(inputs[i].data != nullptr, "input '", input.name, "' has no data");
    base = IsPacked(inputs[i]) ? static_cast<std::byte*>(inputs[i].data) : nullptr;
    if (base != nullptr) continue;
    GT_REQUIRE(HasSaneStrides(inputs[i]), "input '", input.name, "' has impossible strides");
    staged_bytes = std::min(staged_bytes + AlignUp(input.type.bytes()), 2 * kMaxBytes);
  }
  if (staged_bytes == 0) return absl::OkStatus();

  GT_RETURN_IF_ERROR(Grow(staging_, staged_bytes));
  std::byte* next = staging_.data();
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::byte*& base = bases_[Plan::InputBase(i)];
    if (base != nullptr) continue;
    base = next;
    CopyToPacked(inputs[i], base);
    next += AlignUp(plan.inputs[i].type.bytes());
  }
  return absl::OkStatus();
}

absl::Status Executor::Begin(const Plan& plan, absl::Span<const gt_tensor> inputs,
                             absl::Span<const Block> states) {
  GT_RETURN_IF_ERROR(Grow(arena_, plan.arena_bytes));
  bases_.resize(plan.base_count());
  arguments_.resize(plan.max_step_locations);
  bases_[kArenaBase] = arena_.data();
  GT_RETURN_IF_ERROR(BindInputs(plan, inputs));
  for (size_t i = 0; i < states.size(); ++i) bases_[plan.StateBase(i)] = states[i].data();
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    gt_tensor& result = results_.emplace_back();
    if (!AllocateResult(plan.outputs[i], result)) return OutOfMemoryError(plan.outputs[i].bytes());
    bases_[plan.OutputBase(i)] = static_cast<std::byte*>(result.data);
  }
  return absl::OkStatus();
}

gt_status* Executor::RunStep(const Step& step, const Location*& next) {
  void** arguments = arguments_.data();
  const size_t count = size_t{step.operand_count} + step.result_count;
  for (size_t i = 0; i <= count; ++i) arguments[i] = Resolve(next[i]);
  next += count + 1;
  return step.kernel.Run(arguments, arguments + step.operand_count, arguments[count]);
}

void Executor::RunCopies(const std::vector<Copy>& copies) const {
  for (const Copy& copy : copies) std::memcpy(Resolve(copy.to), Resolve(copy.from), copy.bytes);
}

void Executor::DropResults() {
  for (gt_tensor& result : results_) FreeResult(result);
  results_.clear();
}

absl::Status Executor::Run(const Plan& plan, absl::Span<const gt_tensor> inputs,
                           absl::Span<const Block> states, gt_tensor* outputs) {
  const absl::Cleanup drop_unless_given = [this] { DropResults(); };
  GT_RETURN_IF_ERROR(Begin(plan, inputs, states));
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (plan.inputs[i].mutated) GT_RETURN_IF_ERROR(CheckMutable(plan, inputs, i));
  }
  const Location* next = plan.locations.data();
  for (const Step& step : plan.steps) {
    if (gt_status* failure = RunStep(step, next)) return StepError(plan, step, failure);
  }
  RunCopies(plan.result_copies);
  RunCopies(plan.state_updates);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const PlanInput& input = plan.inputs[i];
    if (input.mutated && input.type.bytes() > 0)
      CopyFromPacked(Resolve(input.new_value), inputs[i]);
  }
  std::ranges::copy(results_, outputs);
  results_.clear();
  return absl::OkStatus();
}

absl::Status Executor::Profile(const Plan& plan, absl::Span<const gt_tensor> inputs,
                               absl::Span<const Block> states, std::vector<double>& seconds) {
  const absl::Cleanup drop = [this] { DropResults(); };
  GT_RETURN_IF_ERROR(Begin(plan, inputs, states));
  seconds.clear();
  const Location* next = plan.locations.data();
  for (const Step& step : plan.steps) {
    const Stopwatch stopwatch;
    if (gt_status* failure = RunStep(step, next)) return StepError(plan, step, failure);
    seconds.push_back(stopwatch.seconds());
  }
  return absl::OkStatus();
}

}  // namespace geartrain
