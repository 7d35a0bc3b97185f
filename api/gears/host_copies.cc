#include "api/gears/host_copies.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/runtime/executor.h"
#include "core/runtime/tensor.h"

namespace geartrain {

absl::StatusOr<HostCopies> HostCopies::Of(const Plan& plan, absl::Span<const gt_tensor> given) {
  GT_RETURN_IF_ERROR(CheckInputMemory(plan, given));
  HostCopies copies(plan, given);
  GT_ASSIGN_OR_RETURN(copies.queue_, plan.accelerator->OpenQueue());
  const Queue& queue = *copies.queue_;
  const auto enqueue = [&]() -> absl::Status {
    for (const gt_tensor& input : given) {
      gt_tensor& copy = copies.inputs_.emplace_back(input);
      if (!IsOnDevice(input)) continue;
      GT_ASSIGN_OR_RETURN(const Block block, AllocateBlock(TypeOf(input).bytes()));
      copies.blocks_.push_back(block);
      copy = {.data = block.data(), .shape = input.shape, .dtype = input.dtype, .rank = input.rank};
      GT_RETURN_IF_ERROR(queue.Follow(input.stream));
      GT_RETURN_IF_ERROR(queue.Copy(GT_COPY_TO_HOST, copy.data, input.data, block.size));
    }
    return absl::OkStatus();
  };
  GT_RETURN_IF_ERROR(queue.Finish(enqueue()));
  return copies;
}

absl::Status HostCopies::Enqueue(absl::Span<const gt_tensor> results,
                                 absl::Span<const gt_tensor> on_device) const {
  const auto upload = [&](const gt_tensor& from, const gt_tensor& to) {
    return queue_->Copy(GT_COPY_TO_DEVICE, to.data, from.data, TypeOf(from).bytes());
  };
  for (size_t i = 0; i < on_device.size(); ++i)
    GT_RETURN_IF_ERROR(upload(results[i], on_device[i]));
  for (size_t i = 0; i < given_.size(); ++i) {
    if (plan_->inputs[i].mutated && IsOnDevice(given_[i]))
      GT_RETURN_IF_ERROR(upload(inputs_[i], given_[i]));
  }
  return absl::OkStatus();
}

absl::Status HostCopies::Return(absl::Span<gt_tensor> results) const {
  std::vector<Type> types(plan_->results_on_host ? 0 : results.size());
  std::ranges::transform(results.first(types.size()), types.begin(), TypeOf);
  std::vector<gt_tensor> on_device;
  PendingResults pending(on_device);
  absl::Status status = pending.Allocate(types, *plan_, given_);
  if (status.ok()) status = queue_->Finish(Enqueue(results, on_device));
  if (!status.ok() || !types.empty()) std::ranges::for_each(results, FreeResult);
  if (status.ok()) pending.GiveTo(results.data());
  return status;
}

}  // namespace geartrain
