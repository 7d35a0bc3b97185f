// The devices that a model is compiled for: the chosen one, and those behind it.
#ifndef CORE_COMPILE_TARGET_H_
#define CORE_COMPILE_TARGET_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/memory.h"
#include "core/compile/weight_store.h"
#include "core/ir/graph.h"
#include "core/plugin/catalog.h"
#include "core/plugin/device.h"

namespace geartrain {

// Whether the node becomes a step: the core does not handle it, and it has something to compute.
bool NeedsKernel(const Node& node);

// Whether it needs a kernel that a device prepares, unlike control flow and collectives.
bool HasOwnKernel(const Node& node);

// A fusion without operands is computed once, while its plan is made.
bool IsComputedAhead(const Node& node);

// The value whose memory this one shares, looking through reshapes.
const Value* StorageOf(const Value* value);

struct PreparedNode {
  // Outside a plan, with a workspace of its own.
  absl::Status RunOnce(const std::vector<const void*>& operands,
                       const std::vector<void*>& results) const;

  Kernel kernel;
  // For each operand, whether the kernel reads a packed form in its place.
  std::vector<bool> packed;
  size_t table_bytes = 0;  // Of the buffers that the back end created for the kernel.
};

// Not thread-safe, except for device(). The catalog and environment must outlive it.
class Target {
 public:
  // `delegate` may be null.
  Target(const Catalog& catalog, const Environment& environment, std::unique_ptr<Device> device,
         std::unique_ptr<Device> delegate, int32_t threads)
      : catalog_(catalog),
        environment_(environment),
        device_(std::move(device)),
        delegate_(std::move(delegate)),
        threads_(threads) {}

  const Environment& environment() const { return environment_; }
  const Device& device() const { return *device_; }
  // The chosen one, and its delegate if it has one.
  std::vector<const Device*> devices() const;

  // The chosen device or its delegate, if one takes the node. An accelerator's delegate does not
  // count.
  const Device* Taker(const Node& node) const;
  // The taker, or else the delegate or the fallback. The error says why none can run the node.
  absl::StatusOr<const Device*> Place(const Node& node);
  // Whether the device only runs a node because the chosen one cannot.
  bool IsFallback(const Device& device) const {
    return (device.is_fallback() || device_->accelerator() != nullptr) && &device != device_.get();
  }
  // Opened on first need. Fails if it declines the node. A plugin's op has a kernel of its own.
  absl::StatusOr<const Device*> FallbackFor(const Node& node);
  // Adds the weights that the kernel packs to `packed`, unless that is null.
  absl::StatusOr<PreparedNode> Prepare(const Device& device, const Node& node, WeightStore& weights,
                                       std::vector<Block>* packed = nullptr) const;
  // Computes a node whose operands are constants.
  absl::StatusOr<std::vector<BufferRef>> Evaluate(const Node& node);

 private:
  absl::Status RunOnFallback(const Node& node, const std::vector<void*>& results);

  const Catalog& catalog_;
  const Environment& environment_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Device> delegate_;
  int32_t threads_;
  std::optional<absl::StatusOr<std::unique_ptr<Device>>> fallback_;
};

}  // namespace geartrain

#endif  // CORE_COMPILE_TARGET_H_
