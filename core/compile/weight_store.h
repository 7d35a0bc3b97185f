// Gives the constants of one plan their memory, or only counts it.
#ifndef CORE_COMPILE_WEIGHT_STORE_H_
#define CORE_COMPILE_WEIGHT_STORE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "core/base/memory.h"
#include "core/ir/graph.h"
#include "core/runtime/plan.h"

namespace geartrain {

class WeightStore {
 public:
  // When counting, blocks have a size and no bytes.
  enum Mode : uint8_t { kPlace, kCount };

  // `unshared_bytes` is as for a WeightAllocator.
  explicit WeightStore(Mode mode = kPlace, size_t unshared_bytes = 0)
      : mode_(mode), allocator_(nullptr, unshared_bytes) {}

  Mode mode() const { return mode_; }
  WeightAllocator& allocator() { return allocator_; }

  // `user` is the source of the step that reads the constant. `device` is null for the host.
  absl::StatusOr<Block> Keep(const Node& constant, const Source* user, DeviceMemory* device);
  absl::StatusOr<Block> Pack(const Node& constant, std::unique_ptr<Packing> packing,
                             const Source* user, DeviceMemory* device);

  // For a buffer that no node has.
  absl::StatusOr<Block> Keep(const BufferRef& table, const Source* user, DeviceMemory* device);
  // For a block that was placed for an earlier plan.
  void Hold(const Block& block);

  // Each distinct form of each buffer, once: the blocks when placing, the infos when counting.
  const std::vector<Block>& blocks() const { return blocks_; }
  const std::vector<PlanWeight>& infos() const { return infos_; }

 private:
  absl::StatusOr<Block> Place(Buffer& buffer, DeviceMemory* device);
  Block Count(const Node& constant, std::string form, Block block, const Source* user);

  Mode mode_;
  WeightAllocator allocator_;
  absl::flat_hash_set<const std::byte*> held_;
  std::vector<Block> blocks_;
  absl::flat_hash_set<std::tuple<const Buffer*, std::string, const DeviceMemory*>> counted_;
  std::vector<PlanWeight> infos_;
};

}  // namespace geartrain

#endif  // CORE_COMPILE_WEIGHT_STORE_H_
