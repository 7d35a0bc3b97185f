#include "plugins/pipeline/timetable.h"

#include <algorithm>
#include <optional>

namespace geartrain::pipeline {

Timetable::Timetable(int64_t ranks, int64_t stages_each, int64_t microbatches) : slots_(ranks) {
  const int64_t count = stages_each * microbatches;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    // Microbatches go through each of a rank's stages in rounds of `ranks`.
    const auto slot = [&](int64_t number, bool backward) {
      const int64_t turn = number / ranks % stages_each;
      return Slot{(backward ? stages_each - 1 - turn : turn) * ranks + rank,
                  number / (ranks * stages_each) * ranks + number % ranks, backward};
    };
    const int64_t later = ranks - 1 - rank;
    const int64_t lead = stages_each == 1 ? later : 2 * later + (stages_each - 1) * ranks;
    for (int64_t number = 0; number < count + lead; ++number) {
      if (number < count) slots_[rank].push_back(slot(number, false));
      if (number >= lead) slots_[rank].push_back(slot(number - lead, true));
    }
  }
  Simulate(ranks * stages_each);
}

void Timetable::Simulate(int64_t stages) {
  const auto predecessor = [&](Slot slot) -> std::optional<Slot> {
    slot.stage += slot.backward ? 1 : -1;
    return slot.stage >= 0 && slot.stage < stages ? std::optional(slot) : std::nullopt;
  };
  std::vector<size_t> done(slots_.size());
  std::vector<int64_t> clocks(slots_.size());
  for (size_t known = SIZE_MAX; known != times_.size();) {
    known = times_.size();
    for (size_t rank = 0; rank < slots_.size(); ++rank) {
      for (; done[rank] < slots_[rank].size(); ++done[rank]) {
        const Slot slot = slots_[rank][done[rank]];
        const std::optional<Slot> before = predecessor(slot);
        if (before && !times_.contains(*before)) break;
        const int64_t start = std::max(clocks[rank], before ? times_.at(*before).end : 0);
        clocks[rank] = start + (slot.backward ? 2 : 1);
        times_[slot] = {start, clocks[rank]};
      }
    }
  }
}

}  // namespace geartrain::pipeline
