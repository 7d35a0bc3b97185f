#include "api/gears/padder.h"

#include <algorithm>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

size_t Room(const Type& type) { return AlignUp(type.bytes() + kSlackBytes); }

void AddRoom(const Type& type, size_t& bytes) {
  bytes = std::min(bytes + Room(type), 2 * kMaxBytes);
}

}  // namespace

Box Padder::InputPart(const Piece& piece, size_t index, const gt_tensor& whole) const {
  Box part(whole);
  const int axis = batch_ != nullptr ? batch_->input_axes[index] : kNoAxis;
  if (axis != kNoAxis) part.Narrow(axis, next_row_, piece.inputs[index][axis]);
  return part;
}

absl::Status Padder::Begin(const Plan& plan, const BatchAxis* batch,
                           absl::Span<const gt_tensor> inputs) {
  GT_RETURN_IF_ERROR(CheckInputMemory(plan, inputs));
  batch_ = batch != nullptr && batch->obstacle.empty() ? batch : nullptr;
  inputs_ = inputs;
  next_row_ = 0;
  result_rows_.assign(plan.outputs.size(), 0);
  new_values_.assign(inputs.begin(), inputs.end());
  size_t bytes = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (plan.inputs[i].mutated) AddRoom(TypeOf(inputs[i]), bytes);
  }
  GT_RETURN_IF_ERROR(changed_.Grow(bytes));
  std::byte* next = changed_.data();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!plan.inputs[i].mutated) continue;
    new_values_[i].data = std::exchange(next, next + Room(TypeOf(inputs[i])));
    new_values_[i].strides = nullptr;
  }
  return absl::OkStatus();
}

void Padder::PadInput(const Piece& piece, size_t index, const Box& rows,
                      const gt_tensor& padded) const {
  const Box whole(padded);
  const Shape& shape = piece.inputs[index];
  Box(whole).Trim(shape).CopyFrom(rows);
  FillOutside(whole, shape, piece.fills[index]);
  // A fixed batch has no masks, so its padding repeats a real row, which raises no error of its
  // own.
  const int axis =
      batch_ != nullptr && batch_->fixed_size > 0 ? batch_->input_axes[index] : kNoAxis;
  if (axis == kNoAxis || shape[axis] == 0) return;
  const int64_t missing = batch_->fixed_size - shape[axis];
  Box(whole)
      .Narrow(axis, shape[axis], missing)
      .CopyFrom(Box(whole).Narrow(axis, 0, 1).Repeat(axis, missing));
}

absl::Status Padder::Stage(const Piece& piece, const Plan& plan) {
  const auto is_copied = [&](size_t i) {
    return plan.inputs[i].mutated || piece.inputs[i] != plan.inputs[i].type.shape;
  };
  // A result that the plan fills exactly is written where it lies.
  const auto is_direct = [&](size_t i) {
    return i < results_.size() && piece.outputs[i] == plan.outputs[i].shape &&
           std::ranges::equal(piece.outputs[i], ShapeOf(results_[i]));
  };
  size_t bytes = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (is_copied(i)) AddRoom(plan.inputs[i].type, bytes);
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    if (!is_direct(i)) AddRoom(plan.outputs[i], bytes);
  }
  GT_RETURN_IF_ERROR(padded_.Grow(bytes));
  std::byte* next = padded_.data();
  const auto carve = [&](const Type& type) {
    return TensorOf(type, std::exchange(next, next + Room(type)));
  };

  parts_.clear();
  parts_.reserve(inputs_.size());
  plan_inputs_.clear();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Box& part = parts_.emplace_back(InputPart(piece, i, inputs_[i]));
    plan_inputs_.push_back(is_copied(i) ? carve(plan.inputs[i].type) : part.tensor());
    if (is_copied(i)) PadInput(piece, i, part, plan_inputs_.back());
  }
  for (const int64_t& size : piece.live_sizes)
    plan_inputs_.push_back({.data = const_cast<int64_t*>(&size), .dtype = GT_I64});
  plan_outputs_.clear();
  for (size_t i = 0; i < plan.outputs.size(); ++i)
    plan_outputs_.push_back(is_direct(i) ? results_[i] : carve(plan.outputs[i]));
  return absl::OkStatus();
}

void Padder::Collect(const Piece& piece, const Plan& plan) {
  for (size_t i = 0; i < results_.size(); ++i) {
    if (plan_outputs_[i].data == results_[i].data) continue;
    Box place(results_[i]);
    if (const int axis = batch_ != nullptr ? batch_->output_axes[i] : kNoAxis; axis != kNoAxis) {
      place.Narrow(axis, result_rows_[i], piece.outputs[i][axis]);
      result_rows_[i] += piece.outputs[i][axis];
    }
    place.CopyFrom(Box(plan_outputs_[i]).Trim(piece.outputs[i]));
  }
  int64_t rows = 0;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (batch_ != nullptr && batch_->input_axes[i] != kNoAxis)
      rows = piece.inputs[i][batch_->input_axes[i]];
    if (!plan.inputs[i].mutated) continue;
    InputPart(piece, i, new_values_[i]).CopyFrom(Box(plan_inputs_[i]).Trim(piece.inputs[i]));
  }
  next_row_ += rows;
}

absl::Status Padder::Run(const Route& route, const BatchAxis* batch,
                         absl::Span<const Plan* const> plans, Executor& executor,
                         absl::Span<const gt_tensor> inputs, absl::Span<const Block> states,
                         gt_tensor* outputs) {
  PendingResults pending(results_);
  GT_RETURN_IF_ERROR(Begin(*plans[0], batch, inputs));
  GT_RETURN_IF_ERROR(pending.Allocate(route.outputs));
  for (size_t i = 0; i < route.pieces.size(); ++i) {
    for (int64_t repeat = 0; repeat < route.pieces[i].repeats; ++repeat) {
      if (next_row_ > 0 && states.empty() && plans[i]->rendezvous == nullptr)
        GT_RETURN_IF_ERROR(Poll());
      GT_RETURN_IF_ERROR(Stage(route.pieces[i], *plans[i]));
      GT_RETURN_IF_ERROR(executor.RunInto(*plans[i], plan_inputs_, states, plan_outputs_));
      Collect(route.pieces[i], *plans[i]);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (plans[0]->inputs[i].mutated) Box(inputs[i]).CopyFrom(Box(new_values_[i]));
  }
  pending.GiveTo(outputs);
  return absl::OkStatus();
}

absl::StatusOr<absl::Span<const gt_tensor>> Padder::FirstInputs(
    const Route& route, const BatchAxis* batch, const Plan& plan,
    absl::Span<const gt_tensor> inputs) {
  GT_RETURN_IF_ERROR(Begin(plan, batch, inputs));
  GT_RETURN_IF_ERROR(Stage(route.pieces[0], plan));
  return plan_inputs_;
}

}  // namespace geartrain
