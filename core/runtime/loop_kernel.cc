#include "core/runtime/loop_kernel.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/base/status.h"
#include "core/runtime/frame.h"

namespace geartrain {
namespace {

// The workspace holds the frame's tables, the body's outputs, and then its arena.
class Loop {
 public:
  Loop(std::unique_ptr<const Plan> body, uint64_t max_iterations)
      : body_(std::move(body)), max_iterations_(max_iterations) {
    size_t offset = AlignUp((body_->base_count() + body_->max_step_locations) * sizeof(void*));
    for (const Type& output : body_->outputs) {
      output_offsets_.push_back(offset);
      offset = std::min(offset + AlignUp(output.bytes()), 2 * kMaxBytes);
    }
    arena_offset_ = offset;
  }

  size_t workspace_bytes() const { return arena_offset_ + body_->arena_bytes; }

  // The results hold the carried values between iterations.
  absl::Status Run(const void* const* operands, void* const* results, std::byte* workspace) const {
    auto** bases = reinterpret_cast<std::byte**>(workspace);
    const Frame frame(*body_, bases, reinterpret_cast<void**>(bases + body_->base_count()));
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
        std::memcpy(results[i], latest[i + 1], body_->outputs[i + 1].bytes());
      }
      if (*static_cast<const uint8_t*>(latest[0]) == 0) return absl::OkStatus();
      if (iteration == max_iterations_) {
        return absl::ResourceExhaustedError(
            absl::StrCat("it has not ended after ", iteration,
                         " iterations; raise max_loop_iterations in the configuration"));
      }
      GT_RETURN_IF_ERROR(frame.Run());
      latest = reinterpret_cast<const void* const*>(bases + body_->OutputBase(0));
    }
  }

 private:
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
             return Guarded([&] {
               return static_cast<Loop*>(state)->Run(operands, results,
                                                     static_cast<std::byte*>(workspace));
             });
           },
       .destroy = [](void* state) { delete static_cast<Loop*>(state); },
       .workspace_bytes = loop->workspace_bytes(),
       .kernel = "loop"});
}

}  // namespace geartrain
