// The order in which each rank runs its stages on the microbatches: one forward, one backward.
// Stage `s` is on rank `s % ranks`, so a rank has several if they are interleaved.

#ifndef GEARTRAIN_PLUGINS_PIPELINE_TIMETABLE_H_
#define GEARTRAIN_PLUGINS_PIPELINE_TIMETABLE_H_

#include <compare>
#include <cstdint>
#include <map>
#include <vector>

namespace geartrain::pipeline {

struct Slot {
  int64_t stage = 0;
  int64_t microbatch = 0;
  bool backward = false;
  friend auto operator<=>(const Slot&, const Slot&) = default;
};

class Timetable {
 public:
  // Interleaved stages need a multiple of `ranks` microbatches.
  Timetable(int64_t ranks, int64_t stages_each, int64_t microbatches);

  const std::vector<Slot>& SlotsOf(int64_t rank) const { return slots_[rank]; }
  // Whether one is over before the other starts, in a run where all stages take as long. If so,
  // the second can wait for anything that the first does, without a deadlock.
  bool EndsBefore(Slot first, Slot second) const {
    return times_.at(first).end <= times_.at(second).start;
  }

 private:
  struct Time {
    int64_t start;
    int64_t end;
  };

  void Simulate(int64_t stages);

  std::vector<std::vector<Slot>> slots_;
  std::map<Slot, Time> times_;
};

}  // namespace geartrain::pipeline

#endif  // GEARTRAIN_PLUGINS_PIPELINE_TIMETABLE_H_
