#include "core/runtime/control_flow.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/runtime/device_frame.h"

namespace geartrain {
namespace {

size_t FootprintFor(const Plan& plan, size_t bytes) {
  return plan.accelerator != nullptr ? plan.accelerator->Footprint(bytes) : AlignUp(bytes);
}

// Runs a body on the host, or on a queue. Its workspace holds the frame's tables and then the
// arena.
class BodyCall {
 public:
  static size_t WorkspaceBytes(const Plan& body) { return ArenaOffset(body) + body.arena_bytes; }

  BodyCall(const Plan& body, std::byte* workspace, const std::optional<Queue>& queue)
      : body_(body),
        queue_(queue),
        host_tables_(queue ? TableSize(body) : 0),
        bases_(queue ? host_tables_.data() : reinterpret_cast<std::byte**>(workspace)) {
    bases_[kArenaBase] = workspace + ArenaOffset(body);
  }

  void SetInput(size_t index, const void* address) {
    bases_[Plan::InputBase(index)] = static_cast<std::byte*>(const_cast<void*>(address));
  }
  void SetOutput(size_t index, void* address) {
    bases_[body_.OutputBase(index)] = static_cast<std::byte*>(address);
  }
  const void* output(size_t index) const { return bases_[body_.OutputBase(index)]; }

  absl::Status Run() const {
    auto** arguments = reinterpret_cast<void**>(bases_ + body_.base_count());
    if (!queue_) return Frame(body_, bases_, arguments).Run();
    return DeviceFrame(body_, bases_, arguments, *queue_)
        .Enqueue({.end = body_.steps.size(), .makes_copies = true});
  }

 private:
  static size_t TableSize(const Plan& body) { return body.base_count() + body.max_step_locations; }
  static size_t ArenaOffset(const Plan& body) {
    return FootprintFor(body, TableSize(body) * sizeof(void*));
  }

  const Plan& body_;
  const std::optional<Queue>& queue_;
  std::vector<std::byte*> host_tables_;  // The host cannot use an accelerator's workspace.
  std::byte** bases_;
};

struct Arguments {
  template <typename T>
  absl::StatusOr<T> Read(const void* scalar) const {
    if (!queue) return *static_cast<const T*>(scalar);
    T value = 0;
    GT_RETURN_IF_ERROR(queue->Finish(queue->Copy(GT_COPY_TO_HOST, &value, scalar, sizeof(T))));
    return value;
  }

  absl::Status Copy(void* to, const void* from, size_t bytes) const {
    if (bytes == 0) return absl::OkStatus();
    if (queue) return queue->Copy(GT_COPY_ON_DEVICE, to, from, bytes);
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }

  const void* const* operands;
  void* const* results;
  std::byte* workspace;
  std::optional<Queue> queue;
};

// The workspace holds the body's outputs, and then what its call needs. The results hold the
// carried values between iterations.
class Loop {
 public:
  static constexpr char kName[] = "loop";

  Loop(std::unique_ptr<const Plan> body, uint64_t max_iterations)
      : body_(std::move(body)), max_iterations_(max_iterations) {
    for (const Type& output : body_->outputs) {
      output_offsets_.push_back(call_offset_);
      call_offset_ = std::min(call_offset_ + FootprintFor(*body_, output.bytes()), 2 * kMaxBytes);
    }
  }

  Accelerator* accelerator() const { return body_->accelerator; }
  size_t workspace_bytes() const { return call_offset_ + BodyCall::WorkspaceBytes(*body_); }

  absl::Status Run(const Arguments& arguments) const {
    const size_t carried = body_->outputs.size() - 1;
    BodyCall call(*body_, arguments.workspace + call_offset_, arguments.queue);
    for (size_t i = 0; i < body_->inputs.size(); ++i)
      call.SetInput(i, i < carried ? arguments.results[i] : arguments.operands[i + 1]);
    for (size_t i = 0; i <= carried; ++i)
      call.SetOutput(i, arguments.workspace + output_offsets_[i]);

    for (uint64_t iteration = 0;; ++iteration) {
      // The operands, and then the body's outputs, are a condition and the carried values.
      const auto latest = [&](size_t i) {
        return iteration == 0 ? arguments.operands[i] : call.output(i);
      };
      for (size_t i = 0; i < carried; ++i) {
        GT_RETURN_IF_ERROR(
            arguments.Copy(arguments.results[i], latest(i + 1), body_->outputs[i + 1].bytes()));
      }
      GT_ASSIGN_OR_RETURN(const bool goes_on, arguments.Read<uint8_t>(latest(0)));
      if (!goes_on) return absl::OkStatus();
      if (iteration == max_iterations_) {
        return absl::ResourceExhaustedError(
            absl::StrCat("it has not ended after ", iteration,
                         " iterations; raise max_loop_iterations in the configuration"));
      }
      // A body that takes long polls by itself, except on an accelerator.
      if (iteration % 32 == 0 || arguments.queue) GT_RETURN_IF_ERROR(Poll());
      GT_RETURN_IF_ERROR(call.Run());
    }
  }

 private:
  std::unique_ptr<const Plan> body_;
  uint64_t max_iterations_;
  std::vector<size_t> output_offsets_;
  size_t call_offset_ = 0;
};

// The carried values go back and forth between the results and the workspace, so that the last step
// leaves them in the results. The body reads and writes its slices where they lie, except on an
// accelerator, whose kernels need them aligned.
class ScanLoop {
 public:
  static constexpr char kName[] = "scan_loop";

  ScanLoop(std::unique_ptr<const Plan> body, const Scanning& scanning)
      : body_(std::move(body)), scanning_(scanning) {
    const auto reserve = [&](const Type& type, bool is_needed) {
      const size_t bytes = is_needed ? FootprintFor(*body_, type.bytes()) : 0;
      return std::exchange(call_offset_, std::min(call_offset_ + bytes, 2 * kMaxBytes));
    };
    const bool stages = accelerator() != nullptr;
    for (size_t i = 0; i < body_->outputs.size(); ++i)
      output_offsets_.push_back(reserve(body_->outputs[i], stages || i < scanning.carried));
    for (size_t i = 0; i < scanning.sliced; ++i)
      slice_offsets_.push_back(reserve(body_->inputs[scanning.carried + i].type, stages));
  }

  Accelerator* accelerator() const { return body_->accelerator; }
  size_t workspace_bytes() const { return call_offset_ + BodyCall::WorkspaceBytes(*body_); }

  absl::Status Run(const Arguments& arguments) const {
    GT_ASSIGN_OR_RETURN(int64_t steps, arguments.Read<int64_t>(arguments.operands[0]));
    steps = std::clamp<int64_t>(steps, 0, scanning_.length);
    BodyCall call(*body_, arguments.workspace + call_offset_, arguments.queue);
    for (size_t i = 0; i < body_->inputs.size(); ++i) call.SetInput(i, arguments.operands[i + 1]);
    for (size_t i = 0; steps == 0 && i < scanning_.carried; ++i) {
      GT_RETURN_IF_ERROR(arguments.Copy(arguments.results[i], arguments.operands[i + 1],
                                        body_->outputs[i].bytes()));
    }
    for (int64_t step = 0; step < steps; ++step) {
      for (size_t i = 0; i < scanning_.carried; ++i) {
        if (step > 0) call.SetInput(i, call.output(i));
        call.SetOutput(i, (steps - step) % 2 == 1 ? arguments.results[i]
                                                  : arguments.workspace + output_offsets_[i]);
      }
      if (step % 32 == 0) GT_RETURN_IF_ERROR(Poll());
      GT_RETURN_IF_ERROR(RunStep(arguments, scanning_.reverse ? steps - 1 - step : step, call));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status RunStep(const Arguments& arguments, int64_t place, BodyCall& call) const {
    const size_t carried = scanning_.carried;
    const bool stages = arguments.queue.has_value();
    for (size_t i = carried; i < carried + scanning_.sliced; ++i) {
      const size_t bytes = body_->inputs[i].type.bytes();
      const auto* slice = static_cast<const std::byte*>(arguments.operands[i + 1]) + place * bytes;
      std::byte* staged = arguments.workspace + slice_offsets_[i - carried];
      if (stages) GT_RETURN_IF_ERROR(arguments.Copy(staged, slice, bytes));
      call.SetInput(i, stages ? staged : slice);
    }
    const auto slice_of_result = [&](size_t i) {
      return static_cast<std::byte*>(arguments.results[i]) + place * body_->outputs[i].bytes();
    };
    for (size_t i = carried; i < body_->outputs.size(); ++i)
      call.SetOutput(i, stages ? arguments.workspace + output_offsets_[i] : slice_of_result(i));
    GT_RETURN_IF_ERROR(call.Run());
    for (size_t i = carried; stages && i < body_->outputs.size(); ++i) {
      GT_RETURN_IF_ERROR(
          arguments.Copy(slice_of_result(i), call.output(i), body_->outputs[i].bytes()));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<const Plan> body_;
  Scanning scanning_;
  std::vector<size_t> output_offsets_;
  std::vector<size_t> slice_offsets_;
  size_t call_offset_ = 0;
};

// The two bodies share the workspace, and write straight into the results.
struct Case {
  static constexpr char kName[] = "case";

  Accelerator* accelerator() const { return if_true->accelerator; }
  size_t workspace_bytes() const {
    return std::max(BodyCall::WorkspaceBytes(*if_true), BodyCall::WorkspaceBytes(*if_false));
  }

  absl::Status Run(const Arguments& arguments) const {
    GT_ASSIGN_OR_RETURN(const bool holds, arguments.Read<uint8_t>(arguments.operands[0]));
    const Plan& body = holds ? *if_true : *if_false;
    BodyCall call(body, arguments.workspace, arguments.queue);
    for (size_t i = 0; i < body.inputs.size(); ++i) call.SetInput(i, arguments.operands[i + 1]);
    for (size_t i = 0; i < body.outputs.size(); ++i) call.SetOutput(i, arguments.results[i]);
    return call.Run();
  }

  std::unique_ptr<const Plan> if_true;
  std::unique_ptr<const Plan> if_false;
};

template <typename Op>
Kernel KernelOf(std::unique_ptr<Op> op) {
  gt_step step = {.struct_size = sizeof(gt_step),
                  .workspace_bytes = op->workspace_bytes(),
                  .kernel = Op::kName};
  step.run = [](void* state, const void* const* operands, void* const* results, void* workspace) {
    return Caught([&] {
      return static_cast<Op*>(state)->Run({operands, results, static_cast<std::byte*>(workspace)});
    });
  };
  step.enqueue = [](void* state, void* queue, const void* const* operands, void* const* results,
                    void* workspace) {
    return Caught([&] {
      const Op& self = *static_cast<Op*>(state);
      return self.Run({operands, results, static_cast<std::byte*>(workspace),
                       Queue(self.accelerator()->table(), queue)});
    });
  };
  step.destroy = [](void* state) { delete static_cast<Op*>(state); };
  step.state = op.release();
  return Kernel(step);
}

}  // namespace

Kernel MakeLoopKernel(std::unique_ptr<const Plan> body, uint64_t max_iterations) {
  return KernelOf(std::make_unique<Loop>(std::move(body), max_iterations));
}

Kernel MakeScanLoopKernel(std::unique_ptr<const Plan> body, const Scanning& scanning) {
  return KernelOf(std::make_unique<ScanLoop>(std::move(body), scanning));
}

Kernel MakeCaseKernel(std::unique_ptr<const Plan> if_true, std::unique_ptr<const Plan> if_false) {
  return KernelOf(std::make_unique<Case>(std::move(if_true), std::move(if_false)));
}

}  // namespace geartrain
