#include "core/compile/weight_store.h"

#include "core/base/cancel.h"
#include "core/base/status.h"

namespace geartrain {

Block WeightStore::Count(const Node& constant, std::string form, Block block, const Source* user) {
  if (counted_.emplace(&constant.data(), std::move(form), block.device).second)
    infos_.push_back({constant.String("name"), user, block.size});
  return block;
}

void WeightStore::Hold(const Block& block) {
  if (held_.insert(block.data()).second) blocks_.push_back(block);
}

absl::StatusOr<Block> WeightStore::Place(Buffer& buffer, DeviceMemory* device) {
  GT_RETURN_IF_ERROR(Poll());
  WeightAllocator on_device(device);
  GT_ASSIGN_OR_RETURN(Block block, buffer.Keep(device != nullptr ? on_device : allocator_));
  Hold(block);
  return block;
}

absl::StatusOr<Block> WeightStore::Keep(const Node& constant, const Source* user,
                                        DeviceMemory* device) {
  if (mode_ == kPlace) return Place(constant.data(), device);
  return Count(constant, "", {nullptr, constant.data().size(), device}, user);
}

absl::StatusOr<Block> WeightStore::Keep(const BufferRef& table, const Source* user,
                                        DeviceMemory* device) {
  if (mode_ == kPlace) return Place(*table, device);
  infos_.push_back({"", user, table->size()});
  return Block{nullptr, table->size(), device};
}

absl::StatusOr<Block> WeightStore::Pack(const Node& constant, std::unique_ptr<Packing> packing,
                                        const Source* user, DeviceMemory* device) {
  const gt_packing& table = packing->table();
  GT_REQUIRE(table.key != nullptr && table.pack != nullptr, "a packing needs a key and a function");
  if (table.packed_bytes > kMaxBytes) return OutOfMemoryError(table.packed_bytes);
  if (mode_ == kCount) {
    return Count(constant, absl::StrCat("packed ", table.key),
                 {nullptr, table.packed_bytes, device}, user);
  }
  WeightAllocator on_device(device);
  GT_ASSIGN_OR_RETURN(
      Block block,
      constant.data().Pack(std::move(packing), device != nullptr ? on_device : allocator_));
  Hold(block);
  return block;
}

}  // namespace geartrain
