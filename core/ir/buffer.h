// The immutable bytes of a constant, and back ends' packed forms of them.
#ifndef CORE_IR_BUFFER_H_
#define CORE_IR_BUFFER_H_

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/memory.h"
#include "core/base/ref.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

using Buffer = gt_buffer;
using BufferRef = Ref<Buffer>;

// A gt_packing that owns its state.
class Packing {
 public:
  explicit Packing(const gt_packing& table) : table_(table) {}
  Packing(const Packing&) = delete;
  Packing& operator=(const Packing&) = delete;
  ~Packing() {
    if (table_.destroy != nullptr) table_.destroy(table_.state);
  }

  const gt_packing& table() const { return table_; }

 private:
  gt_packing table_;
};

}  // namespace geartrain

// Plans hold shares of the blocks they read, and never the buffer, so a form of the bytes lasts
// just as long as something can use it. Every method is thread-safe.
struct gt_buffer : geartrain::RefCounted<gt_buffer> {
 public:
  using Block = geartrain::Block;

  static geartrain::BufferRef Own(Block block);
  // The block may change once loading has ended.
  static geartrain::BufferRef Borrow(Block block);
  // Borrows part of a read-only file mapping, whose pages go once they are packed or copied.
  static geartrain::BufferRef Map(Block block);
  // Writes `bytes` of a buffer, from `offset` on.
  using Reader = std::function<absl::Status(size_t offset, size_t bytes, std::byte* to)>;
  // Takes no memory until it is read. The reader counts as borrowed bytes do.
  static geartrain::BufferRef Lazy(size_t size, Reader reader);
  // Stands for bytes that a file lacks, and reads as zeros.
  static geartrain::BufferRef Absent(size_t size);

  size_t size() const { return size_; }
  bool absent() const { return absent_; }

  // The original bytes, rebuilt if they were dropped. Valid until the next Keep, Settle or drop.
  absl::StatusOr<const std::byte*> Read();
  // Copies part of them, and reads no more than that.
  absl::Status ReadInto(size_t offset, size_t bytes, std::byte* to);
  absl::StatusOr<bool> IsAllZero();
  // The original bytes for a plan to hold, where the allocator puts them: never borrowed ones.
  absl::StatusOr<Block> Keep(geartrain::WeightAllocator& allocator);
  // Finds or makes the packed form. The packing has a key and a function.
  absl::StatusOr<Block> Pack(std::unique_ptr<geartrain::Packing> packing,
                             geartrain::WeightAllocator& allocator);
  // Lets go of the original bytes if a packed form can rebuild them.
  void DropIfPacked();
  // Ends a compilation: lets go of the original bytes if a packed form can rebuild them, and
  // otherwise makes sure that they are not borrowed.
  absl::Status Settle(geartrain::WeightAllocator& allocator);

  // The blocks that the buffer itself keeps alive.
  std::vector<Block> HeldBlocks() const;

 private:
  gt_buffer(Block block, bool borrowed)
      : size_(block.size), original_(std::move(block)), borrowed_(borrowed) {}

  absl::StatusOr<Block> FindOriginal() const;
  absl::Status OwnOriginal(geartrain::WeightAllocator& allocator);
  absl::StatusOr<Block> Upload(geartrain::WeightAllocator& allocator);

  const size_t size_;
  mutable std::mutex mutex_;
  Block original_;
  bool borrowed_;
  bool absent_ = false;
  Reader reader_;
  std::weak_ptr<std::byte> original_in_plans_;
  // A buffer belongs to one model, and so meets one device at most.
  std::weak_ptr<std::byte> original_on_device_;
  // By key, and whether it is on the device.
  std::map<std::pair<std::string, bool>, std::pair<std::weak_ptr<std::byte>, size_t>> packed_;
  // The first packed form that can be unpacked.
  Block reversible_;
  std::unique_ptr<geartrain::Packing> unpacker_;
};

#endif  // CORE_IR_BUFFER_H_
