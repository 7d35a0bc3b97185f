#include "core/ir/buffer.h"

#include <cstring>
#include <utility>

#include "core/base/status.h"
#include "geartrain/kit/files.h"

using geartrain::Block;
using geartrain::BufferRef;
using geartrain::WeightAllocator;

namespace {

// The deleter of mapped bytes, which guards them for as long as they last.
struct Mapping {
  void operator()(std::byte* /*bytes*/) {
    guard.reset();
    owner.reset();
  }

  std::shared_ptr<std::byte> owner;
  std::shared_ptr<geartrain::MappingGuard> guard;
};

// Follows the reading of part of a block. If that is mapped, it gives back the pages, and fails if
// the file had lost any.
absl::Status EndReading(const Block& block, size_t offset, size_t bytes) {
  const Mapping* mapping = std::get_deleter<Mapping>(block.bytes);
  if (mapping == nullptr) return absl::OkStatus();
  geartrain::EvictMappedPages(block.data() + offset, bytes);
  return mapping->guard->tripped() ? geartrain::LostPagesError() : absl::OkStatus();
}

struct ZeroReader {
  absl::Status operator()(size_t /*offset*/, size_t bytes, std::byte* to) const {
    std::memset(to, 0, bytes);
    return absl::OkStatus();
  }
};

}  // namespace

BufferRef gt_buffer::Own(Block block) {
  return BufferRef::Adopt(new gt_buffer(std::move(block), /*borrowed=*/false));
}

BufferRef gt_buffer::Borrow(Block block) {
  return BufferRef::Adopt(new gt_buffer(std::move(block), /*borrowed=*/true));
}

BufferRef gt_buffer::Map(Block block) {
  std::byte* data = block.data();
  auto guard = std::make_shared<geartrain::MappingGuard>(data, block.size);
  return Borrow({{data, Mapping{std::move(block.bytes), std::move(guard)}}, block.size});
}

BufferRef gt_buffer::Lazy(size_t size, Reader reader) {
  BufferRef buffer = Own({nullptr, size});
  buffer->reader_ = std::move(reader);
  return buffer;
}

BufferRef gt_buffer::Absent(size_t size) {
  BufferRef buffer = Lazy(size, ZeroReader());
  buffer->absent_ = true;
  return buffer;
}

absl::StatusOr<Block> gt_buffer::FindOriginal() const {
  if (original_) return original_;
  if (Block held = {original_in_plans_.lock(), size_}) return held;
  GT_ASSIGN_OR_RETURN(Block rebuilt, geartrain::AllocateBlock(size_));
  if (reader_) {
    GT_RETURN_IF_ERROR(reader_(0, size_, rebuilt.data()));
  } else {
    unpacker_->table().unpack(unpacker_->table().state, reversible_.data(), rebuilt.data());
  }
  return rebuilt;
}

absl::Status gt_buffer::OwnOriginal(WeightAllocator& allocator) {
  GT_ASSIGN_OR_RETURN(original_, FindOriginal());
  reader_ = nullptr;
  if (!borrowed_) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(Block copy, allocator.Allocate(size_));
  // In pieces, so that a large weight is never resident twice.
  constexpr size_t kPieceBytes = size_t{8} << 20;
  for (size_t offset = 0; offset < size_; offset += kPieceBytes) {
    const size_t bytes = std::min(kPieceBytes, size_ - offset);
    std::memcpy(copy.data() + offset, original_.data() + offset, bytes);
    GT_RETURN_IF_ERROR(EndReading(original_, offset, bytes));
  }
  original_ = std::move(copy);
  borrowed_ = false;
  return absl::OkStatus();
}

absl::StatusOr<const std::byte*> gt_buffer::Read() {
  const std::scoped_lock lock(mutex_);
  if (!original_) {
    GT_ASSIGN_OR_RETURN(original_, FindOriginal());
  }
  return original_.data();
}

absl::Status gt_buffer::ReadInto(size_t offset, size_t bytes, std::byte* to) {
  const std::scoped_lock lock(mutex_);
  if (!original_ && reader_) return reader_(offset, bytes, to);
  GT_ASSIGN_OR_RETURN(original_, FindOriginal());
  std::memcpy(to, original_.data() + offset, bytes);
  constexpr size_t kWorthEvicting = size_t{256} << 10;
  return EndReading(original_, offset, bytes >= kWorthEvicting ? bytes : 0);
}

absl::StatusOr<bool> gt_buffer::IsAllZero() {
  const std::scoped_lock lock(mutex_);
  if (size_ == 0 || reader_.target<ZeroReader>() != nullptr) return true;
  GT_ASSIGN_OR_RETURN(original_, FindOriginal());
  const std::byte* bytes = original_.data();
  if (bytes[0] != std::byte{0} || std::memcmp(bytes, bytes + 1, size_ - 1) != 0) return false;
  // An empty cache can be as large as the weights, and needs no memory.
  GT_RETURN_IF_ERROR(EndReading(original_, 0, size_));
  original_ = {};
  reader_ = ZeroReader();
  borrowed_ = false;
  return true;
}

absl::StatusOr<Block> gt_buffer::Upload(WeightAllocator& allocator) {
  if (Block held = {original_on_device_.lock(), size_, allocator.device()}) return held;
  GT_ASSIGN_OR_RETURN(const Block original, FindOriginal());
  GT_ASSIGN_OR_RETURN(Block copy, allocator.Allocate(size_));
  GT_RETURN_IF_ERROR(CopyBlock(original, copy));
  GT_RETURN_IF_ERROR(EndReading(original, 0, size_));
  original_on_device_ = copy.bytes;
  return copy;
}

absl::StatusOr<Block> gt_buffer::Keep(WeightAllocator& allocator) {
  const std::scoped_lock lock(mutex_);
  if (allocator.device() != nullptr) return Upload(allocator);
  GT_RETURN_IF_ERROR(OwnOriginal(allocator));
  original_in_plans_ = original_.bytes;
  return original_;
}

absl::StatusOr<Block> gt_buffer::Pack(std::unique_ptr<geartrain::Packing> packing,
                                      WeightAllocator& allocator) {
  const gt_packing& table = packing->table();
  const std::scoped_lock lock(mutex_);
  auto& [cached, cached_bytes] = packed_[{table.key, allocator.device() != nullptr}];
  if (Block found = {cached.lock(), cached_bytes, allocator.device()}) {
    GT_REQUIRE(found.size == table.packed_bytes, "the packing '", table.key, "' had ", found.size,
               " bytes and now has ", table.packed_bytes);
    return found;
  }
  GT_ASSIGN_OR_RETURN(const Block original, FindOriginal());
  GT_ASSIGN_OR_RETURN(Block packed, allocator.Allocate(table.packed_bytes));
  GT_RETURN_IF_ERROR(Overwrite(packed, [&](std::byte* bytes) {
    table.pack(table.state, original.data(), bytes);
    return absl::OkStatus();
  }));
  GT_RETURN_IF_ERROR(EndReading(original, 0, size_));
  cached = packed.bytes;
  cached_bytes = packed.size;
  if (table.unpack != nullptr && !reversible_ && packed.device == nullptr) {
    reversible_ = packed;
    unpacker_ = std::move(packing);
  }
  return packed;
}

void gt_buffer::DropIfPacked() {
  const std::scoped_lock lock(mutex_);
  if (!reversible_) return;
  original_ = {};
  reader_ = nullptr;
  borrowed_ = false;
}

absl::Status gt_buffer::Settle(WeightAllocator& allocator) {
  DropIfPacked();
  const std::scoped_lock lock(mutex_);
  const bool zero = reader_.target<ZeroReader>() != nullptr;
  if (zero) original_ = {};
  return zero || reversible_ ? absl::OkStatus() : OwnOriginal(allocator);
}

std::vector<Block> gt_buffer::HeldBlocks() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Block> blocks;
  if (original_) blocks.push_back(original_);
  if (reversible_) blocks.push_back(reversible_);
  return blocks;
}
