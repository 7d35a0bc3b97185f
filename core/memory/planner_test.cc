#include "core/memory/planner.h"

#include <algorithm>
#include <random>

#include "core/base/memory.h"
#include "gtest/gtest.h"

namespace geartrain {
namespace {

// Looks at every pair of buffers and at every step, sharing nothing with the planner.
void CheckLayout(const std::vector<Lifetime>& buffers, const ArenaLayout& layout) {
  size_t peak = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    ASSERT_EQ(layout.offsets[i] % kAlignment, 0);
    ASSERT_LE(layout.offsets[i] + buffers[i].bytes, layout.bytes);
    size_t live = 0;
    for (size_t j = 0; j < buffers.size(); ++j) {
      if (buffers[j].first > buffers[i].first || buffers[j].last < buffers[i].first) continue;
      live += AlignUp(buffers[j].bytes);
      const size_t begin = std::max(layout.offsets[i], layout.offsets[j]);
      const size_t end =
          std::min(layout.offsets[i] + buffers[i].bytes, layout.offsets[j] + buffers[j].bytes);
      ASSERT_TRUE(i == j || end <= begin) << "buffers " << i << " and " << j << " overlap";
    }
    peak = std::max(peak, live);
  }
  EXPECT_EQ(layout.lower_bound_bytes, peak);
}

TEST(MemoryPlanner, LiveBuffersNeverOverlap) {
  std::mt19937 random(1);
  for (size_t trial = 0; trial < 200; ++trial) {
    std::vector<Lifetime> buffers(trial);
    for (Lifetime& buffer : buffers) {
      buffer.bytes = random() % 8 == 0 ? 0 : random() % (1 << (random() % 16));
      buffer.first = random() % trial;
      buffer.last = buffer.first + random() % (random() % 4 == 0 ? trial : 3);
    }
    const ArenaLayout layout = PlanArena(buffers).value();
    CheckLayout(buffers, layout);
    EXPECT_LE(layout.bytes, layout.lower_bound_bytes * 5 / 4);
  }
}

// Largest first leaves no place for the two small ones, as in a residual network's first block.
TEST(MemoryPlanner, ReachesTheBoundWhereLargestFirstDoesNot) {
  const std::vector<Lifetime> buffers = {{256, 0, 1}, {64, 1, 4},  {64, 2, 3},   {64, 3, 5},
                                         {256, 4, 5}, {256, 5, 8}, {256, 8, 11}, {64, 7, 8}};
  const ArenaLayout layout = PlanArena(buffers).value();
  CheckLayout(buffers, layout);
  EXPECT_EQ(layout.bytes, layout.lower_bound_bytes);
}

// A quadratic planner would take minutes over either of these.
TEST(MemoryPlanner, ReachesTheBoundOnLargeGraphs) {
  constexpr size_t kCount = 100000;
  std::vector<Lifetime> chain;
  std::vector<Lifetime> all_live;
  for (size_t i = 0; i < kCount; ++i) {
    chain.push_back({640, i, i + 1});
    all_live.push_back({640, i, kCount});
  }
  EXPECT_EQ(PlanArena(chain)->bytes, 2 * 640);
  EXPECT_EQ(PlanArena(all_live)->bytes, kCount * 640);
}

TEST(MemoryPlanner, RefusesSizesThatWouldOverflow) {
  EXPECT_FALSE(PlanArena({{SIZE_MAX, 0, 0}}).ok());
  EXPECT_FALSE(PlanArena(std::vector<Lifetime>(512, {kMaxBytes, 0, 0})).ok());
}

}  // namespace
}  // namespace geartrain
