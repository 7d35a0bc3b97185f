#include "core/runtime/executor.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "core/base/status.h"
#include "core/runtime/overlap.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

absl::Status CheckApart(const Plan& plan, absl::Span<const gt_tensor> inputs) {
  const auto shared = FindSharedMemory(inputs, [&](size_t i) { return plan.inputs[i].mutated; });
  if (!shared) return absl::OkStatus();
  const std::string& name = plan.inputs[shared->written].name;
  GT_REQUIRE(shared->other != shared->written, "the model changes input '", name,
             "', whose elements share memory; pass a contiguous copy");
  return absl::InvalidArgumentError(
      absl::StrCat("the model changes input '", name, "', which shares memory with input '",
                   plan.inputs[shared->other].name, "'; pass a copy of one"));
}

absl::Status CheckOnDevice(const Plan& plan, const gt_tensor& input, std::string_view name) {
  const Accelerator* device = plan.accelerator;
  GT_REQUIRE(device != nullptr && input.device_type == device->table().dlpack_type &&
                 input.device_index == device->identity().index,
             "input '", name, "' is on another device than the model, which is on ",
             device != nullptr ? device->identity().name : "the host");
  GT_REQUIRE(IsEmpty(input) || IsPacked(input), "input '", name,
             "' is on the device, where it must be contiguous");
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckInputMemory(const Plan& plan, absl::Span<const gt_tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = plan.inputs[i].name;
    if (IsOnDevice(inputs[i])) GT_RETURN_IF_ERROR(CheckOnDevice(plan, inputs[i], name));
    if (IsEmpty(inputs[i])) continue;
    GT_REQUIRE(inputs[i].data != nullptr, "input '", name, "' has no data");
    GT_REQUIRE(IsPacked(inputs[i]) || HasSaneStrides(inputs[i]), "input '", name,
               "' has impossible strides");
    GT_REQUIRE(!plan.inputs[i].mutated || (inputs[i].flags & GT_TENSOR_READ_ONLY) == 0,
               "the model changes input '", name, "', which is read-only; pass a writable copy");
  }
  return CheckApart(plan, inputs);
}

PendingResults::~PendingResults() {
  for (gt_tensor& result : results_) FreeResult(result);
  results_.clear();
}

absl::Status PendingResults::Allocate(const std::vector<Type>& types) {
  for (const Type& type : types) {
    if (!AllocateResult(type, results_.emplace_back())) return OutOfMemoryError(type.bytes());
  }
  return absl::OkStatus();
}

absl::Status PendingResults::Allocate(const std::vector<Type>& types, const Plan& plan,
                                      absl::Span<const gt_tensor> inputs) {
  if (plan.accelerator == nullptr || plan.results_on_host) return Allocate(types);
  const auto first = std::ranges::find_if(inputs, IsOnDevice);
  if (first == inputs.end()) return Allocate(types);
  for (const Type& type : types)
    GT_RETURN_IF_ERROR(
        AllocateResult(type, *plan.accelerator, first->stream, results_.emplace_back()));
  return absl::OkStatus();
}

void PendingResults::GiveTo(gt_tensor* outputs) {
  std::ranges::copy(results_, outputs);
  results_.clear();
}

void Executor::Trim() {
  arena_.Trim();
  staging_.Trim();
  lockstep_.Trim();
  on_device_.Trim();
}

void Executor::RollBack() {
  if (saved_ > 0) CurrentFrame().RollBack();
}

absl::Status Executor::BindInputs(const Plan& plan, absl::Span<const gt_tensor> inputs) {
  size_t staged_bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    std::byte*& base = bases_[Plan::InputBase(i)];
    base = arena_.data();
    if (IsEmpty(inputs[i])) continue;
    base = IsPacked(inputs[i]) ? static_cast<std::byte*>(inputs[i].data) : nullptr;
    if (base != nullptr) continue;
    staged_bytes = std::min(staged_bytes + AlignUp(plan.inputs[i].type.bytes()), 2 * kMaxBytes);
  }
  if (staged_bytes == 0) return absl::OkStatus();

  GT_RETURN_IF_ERROR(staging_.Grow(staged_bytes));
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
                             absl::Span<const Block> states, absl::Span<const gt_tensor> outputs) {
  GT_RETURN_IF_ERROR(arena_.Grow(plan.arena_bytes));
  plan_ = &plan;
  bases_.resize(plan.base_count());
  arguments_.resize(plan.max_step_locations);
  bases_[kArenaBase] = arena_.data();
  for (size_t i = 0; i < states.size(); ++i) bases_[plan.StateBase(i)] = states[i].data();
  for (size_t i = 0; i < outputs.size(); ++i) {
    bases_[plan.OutputBase(i)] = static_cast<std::byte*>(outputs[i].data);
  }
  return BindInputs(plan, inputs);
}

absl::Status Executor::RunInto(const Plan& plan, absl::Span<const gt_tensor> inputs,
                               absl::Span<const Block> states,
                               absl::Span<const gt_tensor> outputs) {
  GT_RETURN_IF_ERROR(CheckInputMemory(plan, inputs));
  if (plan.accelerator != nullptr) return on_device_.Run({plan, inputs, states, outputs});
  GT_RETURN_IF_ERROR(Begin(plan, inputs, states, outputs));
  const Frame frame = CurrentFrame();
  Company* company = std::exchange(company_, nullptr);
  const absl::Cleanup unless_committed = [this] { RollBack(); };
  GT_RETURN_IF_ERROR(company != nullptr && plan.shares_weights ? company->Run(frame, lockstep_)
                                                               : frame.Run());
  saved_ = 0;
  frame.RunCopies(plan.state_updates);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const PlanInput& input = plan.inputs[i];
    if (input.mutated && !IsEmpty(inputs[i]))
      CopyFromPacked(frame.Resolve(input.new_value), inputs[i]);
  }
  return absl::OkStatus();
}

absl::Status Executor::Run(const Plan& plan, absl::Span<const gt_tensor> inputs,
                           absl::Span<const Block> states, gt_tensor* outputs) {
  PendingResults pending(results_);
  GT_RETURN_IF_ERROR(pending.Allocate(plan.outputs, plan, inputs));
  GT_RETURN_IF_ERROR(RunInto(plan, inputs, states, results_));
  pending.GiveTo(outputs);
  return absl::OkStatus();
}

absl::Status Executor::Profile(const Plan& plan, absl::Span<const gt_tensor> inputs,
                               absl::Span<const Block> states, std::vector<int64_t>& times,
                               SkippedWork* skipped) {
  PendingResults pending(results_);
  GT_RETURN_IF_ERROR(pending.Allocate(plan.outputs));
  GT_RETURN_IF_ERROR(CheckInputMemory(plan, inputs));
  times.resize(plan.steps.size() + 1);
  if (plan.accelerator != nullptr)
    return on_device_.Run({plan, inputs, states, results_, times.data()});
  GT_RETURN_IF_ERROR(Begin(plan, inputs, states, results_));
  const absl::Cleanup leave_no_trace = [this] { RollBack(); };
  return CurrentFrame().RunWatched(times.data(), skipped);
}

}  // namespace geartrain
