#include "core/runtime/loop_kernel.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/runtime/device_frame.h"

namespace geartrain {
namespace {

// The workspace holds the frame's tables, the body's outputs, and then its arena.
class Loop {
 public:
  Loop(std::unique_ptr<const Plan> body, uint64_t max_iterations)
      : body_(std::move(body)), max_iterations_(max_iterations) {
    const auto footprint = [device = body_->accelerator](size_t bytes) {
      return device != nullptr ? device->Footprint(bytes) : AlignUp(bytes);
    };
    size_t offset = footprint((body_->base_count() + body_->max_step_locations) * sizeof(void*));
    for (const Type& output : body_->outputs) {
      output_offsets_.push_back(offset);
      offset = std::min(offset + footprint(output.bytes()), 2 * kMaxBytes);
    }
    arena_offset_ = offset;
  }

  size_t workspace_bytes() const { return arena_offset_ + body_->arena_bytes; }

  absl::Status Run(const void* const* operands, void* const* results, std::byte* workspace) const {
    auto** bases = reinterpret_cast<std::byte**>(workspace);
    const Frame frame(*body_, bases, reinterpret_cast<void**>(bases + body_->base_count()));
    const auto copy = [](gt_copy /*kind*/, void* to, const void* from, size_t bytes) {
      std::memcpy(to, from, bytes);
      return absl::OkStatus();
    };
    return Iterate(operands, results, workspace, bases, copy, [&] { return frame.Run(); });
  }

  // The host reads the condition, and so waits for each iteration.
  absl::Status Enqueue(void* handle, const void* const* operands, void* const* results,
                       std::byte* workspace) const {
    const Queue queue(body_->accelerator->table(), handle);
    std::vector<std::byte*> bases(body_->base_count());
    std::vector<void*> arguments(body_->max_step_locations);
    const DeviceFrame frame(*body_, bases.data(), arguments.data(), queue);
    const auto copy = [&](gt_copy kind, void* to, const void* from, size_t bytes) {
      const absl::Status status = queue.Copy(kind, to, from, bytes);
      return kind == GT_COPY_TO_HOST ? queue.Finish(status) : status;
    };
    return Iterate(operands, results, workspace, bases.data(), copy, [&] {
      GT_RETURN_IF_ERROR(frame.EnqueueSteps(0, body_->steps.size()));
      return frame.EnqueueCopies(body_->result_copies);
    });
  }

 private:
  // The results hold the carried values between iterations.
  absl::Status Iterate(const void* const* operands, void* const* results, std::byte* workspace,
                       std::byte** bases,
                       absl::FunctionRef<absl::Status(gt_copy, void*, const void*, size_t)> copy,
                       absl::FunctionRef<absl::Status()> run_body) const {
    const size_t carried = body_->outputs.size() - 1;
    bases[kArenaBase] = workspace + arena_offset_;
    for (size_t i = 0; i < body_->inputs.size(); ++i) {
      void* input = i < carried ? results[i] : const_cast<void*>(operands[i + 1]);
      bases[Plan::InputBase(i)] = static_cast<std::byte*>(input);
    }
    for (size_t i = 0; i <= carried; ++i)
      bases[body_->OutputBase(i)] = workspace + output_offsets_[i];

    // The operands, and then the body's outputs, are a condition and the carried values.
    const void* const* latest = operands;
    for (uint64_t iteration = 0;; ++iteration) {
      for (size_t i = 0; i < carried; ++i) {
        GT_RETURN_IF_ERROR(
            copy(GT_COPY_ON_DEVICE, results[i], latest[i + 1], body_->outputs[i + 1].bytes()));
      }
      uint8_t goes_on = 0;
      GT_RETURN_IF_ERROR(copy(GT_COPY_TO_HOST, &goes_on, latest[0], 1));
      if (goes_on == 0) return absl::OkStatus();
      if (iteration == max_iterations_) {
        return absl::ResourceExhaustedError(
            absl::StrCat("it has not ended after ", iteration,
                         " iterations; raise max_loop_iterations in the configuration"));
      }
      // A body that takes long polls by itself, except on an accelerator.
      if (iteration % 32 == 0 || body_->accelerator != nullptr) GT_RETURN_IF_ERROR(Poll());
      GT_RETURN_IF_ERROR(run_body());
      latest = reinterpret_cast<const void* const*>(bases + body_->OutputBase(0));
    }
  }

  std::unique_ptr<const Plan> body_;
  uint64_t max_iterations_;
  std::vector<size_t> output_offsets_;
  size_t arena_offset_;
};

}  // namespace

Kernel MakeLoopKernel(std::unique_ptr<const Plan> body, uint64_t max_iterations) {
  auto* loop = new Loop(std::move(body), max_iterations);
  return Kernel(
      {.struct_size = sizeof(gt_step),
       .state = loop,
       .run =
           [](void* state, const void* const* operands, void* const* results, void* workspace) {
             return Caught([&] {
               return static_cast<Loop*>(state)->Run(operands, results,
                                                     static_cast<std::byte*>(workspace));
             });
           },
       .destroy = [](void* state) { delete static_cast<Loop*>(state); },
       .workspace_bytes = loop->workspace_bytes(),
       .kernel = "loop",
       .enqueue =
           [](void* state, void* queue, const void* const* operands, void* const* results,
              void* workspace) {
             return Caught([&] {
               return static_cast<Loop*>(state)->Enqueue(queue, operands, results,
                                                         static_cast<std::byte*>(workspace));
             });
           }});
}

}  // namespace geartrain
