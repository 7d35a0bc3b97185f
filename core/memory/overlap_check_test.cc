#include "core/memory/overlap_check.h"

#include <vector>

#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

// Three steps: a = f(), b = f(a), c = f(a, b). Each tensor has 128 bytes.
std::string Check(const std::vector<size_t>& offsets, uint64_t in_place = 0, size_t arena = 512) {
  Plan plan;
  plan.arena_bytes = arena;
  plan.tensors.assign(3, {.type = {GT_F32, {32}}});
  for (int32_t step = 0; step < 3; ++step) {
    for (int32_t tensor = 0; tensor <= step; ++tensor) {
      plan.locations.push_back({kArenaBase, tensor, offsets[tensor]});
    }
    plan.locations.push_back({kArenaBase});
    plan.steps.push_back({Kernel({.in_place_operands = in_place}), static_cast<uint32_t>(step), 1});
  }
  return Outcome(CheckOverlaps(plan));
}

TEST(OverlapCheck, AcceptsTensorsThatTouch) { EXPECT_EQ(Check({0, 128, 256}), "OK"); }

TEST(OverlapCheck, FindsOverlapFromEitherSide) {
  EXPECT_THAT(Check({0, 64, 256}), HasSubstr("overwritten"));
  EXPECT_THAT(Check({64, 0, 256}), HasSubstr("overwritten"));
  EXPECT_THAT(Check({0, 128, 192}), HasSubstr("overwritten"));
}

TEST(OverlapCheck, AllowsInPlaceOnlyWhereTheKernelDoesAndNothingReadsLater) {
  EXPECT_EQ(Check({0, 128, 128}, 0b10), "OK");
  EXPECT_THAT(Check({0, 128, 128}, 0b01), HasSubstr("overwritten"));
  EXPECT_THAT(Check({0, 128, 192}, 0b10), HasSubstr("overwritten"));
  EXPECT_THAT(Check({0, 0, 256}, 0b01), HasSubstr("overwritten"));
}

TEST(OverlapCheck, FindsATensorBeyondTheArena) {
  EXPECT_THAT(Check({0, 128, 256}, 0, 320), HasSubstr("beyond the arena"));
}

}  // namespace
}  // namespace geartrain::testing
