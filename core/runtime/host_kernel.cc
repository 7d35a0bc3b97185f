#include "core/runtime/host_kernel.h"

#include <utility>

#include "core/base/status.h"

namespace geartrain {
namespace {

struct Detour {
  absl::Status Run(const Queue& queue, const void* const* operands, void* const* results) const {
    std::vector<Block> blocks;
    std::vector<void*> addresses;
    const auto add = [&](const Block& wanted) -> absl::Status {
      GT_ASSIGN_OR_RETURN(blocks.emplace_back(), wanted ? wanted : AllocateBlock(wanted.size));
      addresses.push_back(blocks.back().data());
      return absl::OkStatus();
    };
    for (const Block& operand : call.operands) GT_RETURN_IF_ERROR(add(operand));
    for (const size_t bytes : call.result_bytes) GT_RETURN_IF_ERROR(add({nullptr, bytes}));
    GT_RETURN_IF_ERROR(add({nullptr, call.kernel.workspace_bytes()}));

    const size_t count = call.operands.size();
    absl::Status status;
    for (size_t i = 0; i < count && status.ok(); ++i) {
      if (!call.operands[i])
        status = queue.Copy(GT_COPY_TO_HOST, addresses[i], operands[i], blocks[i].size);
    }
    GT_RETURN_IF_ERROR(queue.Finish(status));
    GT_RETURN_IF_ERROR(
        AdoptStatus(call.kernel.Run(addresses.data(), addresses.data() + count, addresses.back())));
    for (size_t i = 0; i < call.result_bytes.size(); ++i) {
      GT_RETURN_IF_ERROR(
          queue.Copy(GT_COPY_TO_DEVICE, results[i], addresses[count + i], call.result_bytes[i]));
    }
    return absl::OkStatus();
  }

  HostCall call;
  const Accelerator& device;
};

}  // namespace

Kernel MakeHostKernel(HostCall call, const Accelerator& device) {
  auto* detour = new Detour{std::move(call), device};
  return Kernel({.struct_size = sizeof(gt_step),
                 .state = detour,
                 .destroy = [](void* state) { delete static_cast<Detour*>(state); },
                 .kernel = detour->call.kernel.name(),
                 .flops = detour->call.kernel.flops(),
                 .enqueue =
                     [](void* state, void* queue, const void* const* operands, void* const* results,
                        void* /*workspace*/) {
                       const Detour& self = *static_cast<Detour*>(state);
                       return Caught([&] {
                         return self.Run(Queue(self.device.table(), queue), operands, results);
                       });
                     }});
}

}  // namespace geartrain
