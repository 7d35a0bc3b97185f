#include "plugins/pipeline/timetable.h"

#include <algorithm>
#include <set>

#include "gtest/gtest.h"

namespace geartrain::pipeline {
namespace {

// The simulation gives a slot no time if it would wait for ever.
TEST(Timetable, RunsEachSlotOnceAfterThoseThatItNeeds) {
  for (int64_t ranks = 1; ranks <= 6; ++ranks) {
    for (int64_t each = 1; each <= 3; ++each) {
      for (int64_t count = 1; count <= 18; ++count) {
        if (each > 1 && count % ranks != 0) continue;
        const Timetable timetable(ranks, each, count);
        const int64_t last = ranks * each - 1;
        std::set<Slot> slots;
        for (int64_t rank = 0; rank < ranks; ++rank) {
          for (const Slot slot : timetable.SlotsOf(rank)) {
            ASSERT_TRUE(slots.insert(slot).second);
            ASSERT_EQ(slot.stage % ranks, rank);
            Slot before = slot;
            before.stage += slot.backward ? 1 : -1;
            if (before.stage > last) before = {last, slot.microbatch, false};
            ASSERT_TRUE(before.stage < 0 || timetable.EndsBefore(before, slot));
          }
        }
        EXPECT_EQ(std::ssize(slots), 2 * ranks * each * count);
      }
    }
  }
}

TEST(Timetable, KeepsNoMoreMicrobatchesThanThereAreStagesToCome) {
  const Timetable timetable(4, 1, 16);
  for (int64_t rank = 0; rank < 4; ++rank) {
    int64_t kept = 0;
    int64_t most = 0;
    for (const Slot slot : timetable.SlotsOf(rank))
      most = std::max(most, kept += slot.backward ? -1 : 1);
    EXPECT_EQ(most, 4 - rank);
  }
}

}  // namespace
}  // namespace geartrain::pipeline
