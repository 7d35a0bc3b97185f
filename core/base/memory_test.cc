#include "core/base/memory.h"

#include <cstdint>
#include <cstring>

#include "gtest/gtest.h"

namespace geartrain {
namespace {

uintptr_t Address(const Block& block) { return reinterpret_cast<uintptr_t>(block.data()); }

TEST(Memory, BlocksAreAlignedAndHaveSlack) {
  for (const size_t bytes :
       {size_t{0}, size_t{1}, size_t{4096 * 50}, kHugePageBytes, 3 * kHugePageBytes + 1}) {
    const Block block = AllocateBlock(bytes).value();
    EXPECT_EQ(Address(block) % (bytes >= kHugePageBytes ? kHugePageBytes : kAlignment), 0);
    std::memset(block.data(), 1, bytes + kSlackBytes);
  }
  EXPECT_EQ(AllocateBlock(SIZE_MAX).status().code(), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(AllocateBlock(kMaxBytes).status().code(), absl::StatusCode::kResourceExhausted);
}

TEST(Memory, WeightsShareASlabThatOutlivesTheAllocator) {
  constexpr size_t kBytes = 300 << 10;
  Block second;
  std::weak_ptr<std::byte> first_is_used;
  {
    WeightAllocator allocator;
    const Block first = allocator.Allocate(kBytes).value();
    second = allocator.Allocate(kBytes).value();
    first_is_used = first.bytes;
    EXPECT_EQ(Address(first) % kHugePageBytes, 0);
    EXPECT_EQ(Address(second) - Address(first), kBytes + kSlackBytes);
  }
  EXPECT_TRUE(first_is_used.expired());
  std::memset(second.data(), 1, kBytes + kSlackBytes);
}

}  // namespace
}  // namespace geartrain
