#include "core/runtime/device_executor.h"

#include <algorithm>
#include <utility>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

absl::Status GrowOnDevice(const Plan& plan, Scratch& scratch, size_t bytes) {
  absl::Status status = scratch.Grow(bytes, plan.accelerator);
  if (status.ok()) return status;
  size_t weights = 0;
  for (const Block& weight : plan.weights) weights += weight.size;
  return Annotate(status, absl::StrCat("the plan has an arena of ", plan.arena_bytes,
                                       " bytes beside ", weights, " of weights"));
}

// Whether the steps must be known to have succeeded before the call goes on.
bool HasCommit(const Plan& plan) {
  return plan.rendezvous != nullptr || plan.first_final_step < plan.steps.size() ||
         !plan.state_updates.empty() || std::ranges::any_of(plan.inputs, &PlanInput::mutated);
}

}  // namespace

absl::Status DeviceExecutor::Bind(const Call& call) {
  const Plan& plan = call.plan;
  Accelerator& device = *plan.accelerator;
  if (queue_ == nullptr) {
    GT_ASSIGN_OR_RETURN(queue_, device.OpenQueue());
  }
  GT_RETURN_IF_ERROR(GrowOnDevice(plan, arena_, plan.arena_bytes));
  bases_.assign(plan.base_count(), nullptr);
  arguments_.resize(plan.max_step_locations);
  bases_[kArenaBase] = arena_.data();
  for (size_t i = 0; i < call.states.size(); ++i) bases_[plan.StateBase(i)] = call.states[i].data();

  // The outputs' bases follow the inputs'.
  const auto for_each_staged = [&](auto visit) {
    for (size_t i = 0; i < call.inputs.size() + call.outputs.size(); ++i) {
      const bool is_input = i < call.inputs.size();
      const gt_tensor& tensor = is_input ? call.inputs[i] : call.outputs[i - call.inputs.size()];
      std::byte*& base = bases_[Plan::InputBase(i)];
      base = static_cast<std::byte*>(tensor.data);
      const bool aligned = reinterpret_cast<uintptr_t>(base) % device.identity().alignment == 0;
      if (IsOnDevice(tensor) && aligned && !IsEmpty(tensor)) continue;
      const Type& type = is_input ? plan.inputs[i].type : plan.outputs[i - call.inputs.size()];
      visit(base, device.Footprint(type.bytes()));
    }
  };
  size_t total = 0;
  for_each_staged(
      [&](std::byte*, size_t bytes) { total = std::min(total + bytes, 2 * kMaxBytes); });
  GT_RETURN_IF_ERROR(GrowOnDevice(plan, staging_, total));
  std::byte* next = staging_.data();
  for_each_staged(
      [&](std::byte*& base, size_t bytes) { base = std::exchange(next, next + bytes); });
  return absl::OkStatus();
}

absl::Status DeviceExecutor::CopyInputs(const Call& call) {
  const gt_tensor* followed = nullptr;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const gt_tensor& input = call.inputs[i];
    if (IsOnDevice(input) && (followed == nullptr || followed->stream != input.stream))
      GT_RETURN_IF_ERROR(queue_->Follow((followed = &input)->stream));
    std::byte* base = bases_[Plan::InputBase(i)];
    if (base == input.data || IsEmpty(input)) continue;
    const size_t bytes = call.plan.inputs[i].type.bytes();
    const void* from = input.data;
    if (!IsPacked(input)) {
      GT_RETURN_IF_ERROR(packed_.Grow(bytes));
      CopyToPacked(input, packed_.data());
      from = packed_.data();
    }
    GT_RETURN_IF_ERROR(
        queue_->Copy(IsOnDevice(input) ? GT_COPY_ON_DEVICE : GT_COPY_TO_DEVICE, base, from, bytes));
  }
  return absl::OkStatus();
}

DeviceExecutor::Recordings& DeviceExecutor::RecordingsFor(const Plan& plan) {
  // Callers' allocators cycle through a few addresses.
  constexpr size_t kMaxPerPlan = 8;
  size_t of_plan = 0;
  for (auto entry = recordings_.begin(); entry != recordings_.end();) {
    const std::shared_ptr<void> life = entry->plan.lock();
    if (life == plan.life && entry->bases == bases_) {
      recordings_.splice(recordings_.begin(), recordings_, entry);
      return recordings_.front();
    }
    const bool stale = life == nullptr || (life == plan.life && ++of_plan > kMaxPerPlan);
    entry = stale ? recordings_.erase(entry) : std::next(entry);
  }
  return recordings_.emplace_front(Recordings{plan.life, bases_});
}

absl::Status DeviceExecutor::Enqueue(const Call& call, const DeviceFrame& frame) {
  const Plan& plan = call.plan;
  Recordings& recordings = RecordingsFor(plan);
  const bool replays = recordings.has_run && call.times == nullptr;
  const auto run = [&](std::shared_ptr<void>& recording,
                       absl::FunctionRef<absl::Status()> enqueue) -> absl::Status {
    if (replays && recording == nullptr &&
        std::ranges::none_of(plan.step_infos, &StepInfo::waits)) {
      GT_ASSIGN_OR_RETURN(recording, queue_->Record(enqueue));
    }
    return replays && recording != nullptr ? queue_->Replay(recording.get()) : enqueue();
  };
  const bool has_commit = HasCommit(plan);
  if (has_commit) {
    absl::Status status = queue_->Finish(run(recordings.before_commit, [&] {
      return frame.EnqueueSteps(0, plan.first_final_step, call.times);
    }));
    status.Update(Poll());
    GT_RETURN_IF_ERROR(plan.rendezvous != nullptr ? plan.rendezvous->BeforeCommit(plan, status)
                                                  : status);
  }
  GT_RETURN_IF_ERROR(run(recordings.commit, [&] {
    GT_RETURN_IF_ERROR(
        frame.EnqueueSteps(has_commit ? plan.first_final_step : 0, plan.steps.size(), call.times));
    if (call.times != nullptr) return absl::OkStatus();
    GT_RETURN_IF_ERROR(frame.EnqueueCopies(plan.result_copies));
    return frame.EnqueueCopies(plan.state_updates);
  }));
  recordings.has_run = true;
  return absl::OkStatus();
}

absl::Status DeviceExecutor::CopyBack(const Call& call, const DeviceFrame& frame) {
  const Plan& plan = call.plan;
  const auto copy = [&](const std::byte* from, const gt_tensor& to, const Type& type) {
    if (from == to.data || IsEmpty(to)) return absl::OkStatus();
    if (IsPacked(to)) {
      return queue_->Copy(IsOnDevice(to) ? GT_COPY_ON_DEVICE : GT_COPY_TO_HOST, to.data, from,
                          type.bytes());
    }
    GT_RETURN_IF_ERROR(packed_.Grow(type.bytes()));
    GT_RETURN_IF_ERROR(
        queue_->Finish(queue_->Copy(GT_COPY_TO_HOST, packed_.data(), from, type.bytes())));
    CopyFromPacked(packed_.data(), to);
    return absl::OkStatus();
  };
  for (size_t i = 0; i < call.outputs.size(); ++i)
    GT_RETURN_IF_ERROR(copy(bases_[plan.OutputBase(i)], call.outputs[i], plan.outputs[i]));
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const PlanInput& input = plan.inputs[i];
    if (input.mutated)
      GT_RETURN_IF_ERROR(copy(frame.Resolve(input.new_value), call.inputs[i], input.type));
  }
  return absl::OkStatus();
}

void DeviceExecutor::Trim() {
  arena_.Trim();
  staging_.Trim();
  packed_.Trim();
}

absl::Status DeviceExecutor::Run(const Call& call) {
  GT_RETURN_IF_ERROR(Bind(call));
  const DeviceFrame frame(call.plan, bases_.data(), arguments_.data(), *queue_);
  absl::Status status = CopyInputs(call);
  if (status.ok()) status = frame.BeforeFirstStep();
  if (status.ok()) status = Enqueue(call, frame);
  if (status.ok() && call.times == nullptr) status = CopyBack(call, frame);
  return queue_->Finish(status);
}

}  // namespace geartrain
