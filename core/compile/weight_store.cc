#include "core/compile/weight_store.h"

#include "core/base/cancel.h"
#include "core/base/status.h"

namespace geartrain {

Block WeightStore::Note(const Node& constant, std::string form, Block block, const Source* user) {
  if (seen_.emplace(&constant.data(), std::move(form), block.device).second) {
    blocks_.push_back(block);
    infos_.push_back({constant.String("name"), user, block.size});
  }
  return block;
}

absl::StatusOr<Block> WeightStore::Keep(const Node& constant, const Source* user,
                                        DeviceMemory* device) {
  Block block = {nullptr, constant.data().size(), device};
  if (mode_ == kPlace) {
    GT_RETURN_IF_ERROR(Poll());
    WeightAllocator on_device(device);
    GT_ASSIGN_OR_RETURN(block, constant.data().Keep(device != nullptr ? on_device : allocator_));
  }
  return Note(constant, "", std::move(block), user);
}

absl::StatusOr<Block> WeightStore::Pack(const Node& constant, std::unique_ptr<Packing> packing,
                                        const Source* user, DeviceMemory* device) {
  const gt_packing& table = packing->table();
  GT_REQUIRE(table.key != nullptr && table.pack != nullptr, "a packing needs a key and a function");
  if (table.packed_bytes > kMaxBytes) return OutOfMemoryError(table.packed_bytes);
  std::string form = absl::StrCat("packed ", table.key);
  Block block = {nullptr, table.packed_bytes, device};
  if (mode_ == kPlace) {
    WeightAllocator on_device(device);
    GT_ASSIGN_OR_RETURN(block, constant.data().Pack(std::move(packing),
                                                    device != nullptr ? on_device : allocator_));
  }
  return Note(constant, std::move(form), std::move(block), user);
}

}  // namespace geartrain
