// The devices that a model is compiled for: the chosen one, and the fallback behind it.
#ifndef CORE_COMPILE_TARGET_H_
#define CORE_COMPILE_TARGET_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/memory.h"
#include "core/config/config.h"
#include "core/ir/graph.h"
#include "core/plugin/catalog.h"
#include "core/plugin/device.h"

namespace geartrain {

// Whether the node becomes a step: the core does not handle it, and it has something to compute.
bool NeedsKernel(const Node& node);

// The value whose memory this one shares, looking through reshapes.
const Value* StorageOf(const Value* value);

struct PreparedNode {
  // Outside a plan, with a workspace of its own.
  absl::Status RunOnce(const std::vector<const void*>& operands,
                       const std::vector<void*>& results) const;

  Kernel kernel;
  // For each operand, the packed forms that the kernel reads in its place.
  std::vector<std::vector<Block>> packed;
};

// Not thread-safe, except for device(). The catalog and configuration must outlive it.
class Target {
 public:
  Target(const Catalog& catalog, const Config& config, std::unique_ptr<Device> device,
         int32_t threads)
      : catalog_(catalog), config_(config), device_(std::move(device)), threads_(threads) {}

  const Config& config() const { return config_; }
  const Device& device() const { return *device_; }

  // The chosen device if it takes the node, or else the fallback. The error says why neither does.
  absl::StatusOr<const Device*> Place(const Node& node);
  // Opened on first need. Fails if it declines the node.
  absl::StatusOr<const Device*> FallbackFor(const Node& node);
  absl::StatusOr<PreparedNode> Prepare(const Device& device, const Node& node,
                                       WeightAllocator& allocator) const;
  // Computes a node whose operands are constants.
  absl::StatusOr<std::vector<BufferRef>> Evaluate(const Node& node);

 private:
  absl::Status RunOnFallback(const Node& node, const std::vector<void*>& results);

  const Catalog& catalog_;
  const Config& config_;
  std::unique_ptr<Device> device_;
  int32_t threads_;
  std::optional<absl::StatusOr<std::unique_ptr<Device>>> fallback_;
};

}  // namespace geartrain

#endif  // CORE_COMPILE_TARGET_H_
