#include "core/memory/planner.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "core/base/cancel.h"
#include "core/base/memory.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

struct Range {
  size_t begin;
  size_t end;
};

// Sorted ranges, none touching another. Neighbours merge, which keeps such a set short.
using Ranges = absl::InlinedVector<Range, 2>;

void Add(Ranges& ranges, Range range) {
  Range* const first = std::ranges::lower_bound(ranges, range.begin, {}, &Range::end);
  Range* const last = std::ranges::upper_bound(first, ranges.end(), range.end, {}, &Range::begin);
  if (first == last) {
    ranges.insert(first, range);
    return;
  }
  *first = {std::min(range.begin, first->begin), std::max(range.end, (last - 1)->end)};
  ranges.erase(first + 1, last);
}

// The offsets in use over time, as a segment tree over the steps. A query reads a logarithmic
// number of merged sets, however many buffers are live.
class Occupancy {
 public:
  explicit Occupancy(size_t steps) : steps_(std::bit_ceil(steps)), nodes_(2 * steps_) {}

  void Reserve(const Lifetime& buffer, Range range) {
    Visit(buffer, 1, 0, steps_, [&](TreeNode& node, bool covered) {
      Add(node.at_some_step, range);
      if (covered) Add(node.at_every_step, range);
    });
  }

  // The smallest gap that is free throughout the lifetime, or else the top.
  size_t FindOffset(const Lifetime& buffer, size_t bytes) {
    taken_.clear();
    Visit(buffer, 1, 0, steps_, [&](const TreeNode& node, bool covered) {
      const Ranges& ranges = covered ? node.at_some_step : node.at_every_step;
      taken_.insert(taken_.end(), ranges.begin(), ranges.end());
    });
    std::ranges::sort(taken_, {}, &Range::begin);
    size_t top = 0;
    Range best = {0, SIZE_MAX};
    for (const Range& range : taken_) {
      if (range.begin >= top + bytes && range.begin - top < best.end - best.begin)
        best = {top, range.begin};
      top = std::max(top, range.end);
    }
    return best.end != SIZE_MAX ? best.begin : top;
  }

 private:
  struct TreeNode {
    Ranges at_some_step;
    Ranges at_every_step;
  };

  template <typename Visitor>
  void Visit(const Lifetime& buffer, size_t index, size_t begin, size_t end,
             const Visitor& visitor) {
    if (end <= buffer.first || buffer.last < begin) return;
    const bool covered = buffer.first <= begin && end <= buffer.last + 1;
    visitor(nodes_[index], covered);
    if (covered) return;
    const size_t middle = std::midpoint(begin, end);
    Visit(buffer, 2 * index, begin, middle, visitor);
    Visit(buffer, 2 * index + 1, middle, end, visitor);
  }

  size_t steps_;
  std::vector<TreeNode> nodes_;
  std::vector<Range> taken_;
};

// The effort spent on each kind of priority.
constexpr size_t kMaxRounds = 32;
constexpr size_t kPlacements = 20'000;

using Priority = double (*)(const Lifetime&);

// Largest first is usually optimal. The others mend some of the cases where it is not.
constexpr Priority kPriorities[] = {
    [](const Lifetime& buffer) { return static_cast<double>(buffer.bytes); },
    [](const Lifetime& buffer) {
      return static_cast<double>(buffer.bytes) *
             static_cast<double>(buffer.last - buffer.first + 1);
    },
    [](const Lifetime& buffer) { return static_cast<double>(buffer.last); },
};

absl::StatusOr<ArenaLayout> PlaceGreedily(absl::Span<const Lifetime> buffers, size_t steps,
                                          const std::vector<double>& priorities) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return std::pair(-priorities[i], buffers[i].first); });
  ArenaLayout layout = {.offsets = std::vector<size_t>(buffers.size())};
  Occupancy occupancy(steps);
  for (const size_t i : order) {
    const size_t bytes = AlignUp(buffers[i].bytes);
    if (bytes == 0) continue;
    GT_RETURN_IF_ERROR(Poll());
    const size_t offset = occupancy.FindOffset(buffers[i], bytes);
    occupancy.Reserve(buffers[i], {offset, offset + bytes});
    layout.offsets[i] = offset;
    layout.bytes = std::max(layout.bytes, offset + bytes);
  }
  return layout;
}

// The buffers that reach above the bound are placed earlier the next time.
void Promote(absl::Span<const Lifetime> buffers, const ArenaLayout& layout, size_t bound,
             std::vector<double>& priorities) {
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (layout.offsets[i] + buffers[i].bytes > bound) priorities[i] *= 1.5;
  }
}

size_t PeakLiveBytes(absl::Span<const Lifetime> buffers, size_t steps) {
  std::vector<size_t> live(steps + 1);
  for (const Lifetime& buffer : buffers) {
    live[buffer.first] += AlignUp(buffer.bytes);
    live[buffer.last + 1] -= AlignUp(buffer.bytes);  // Wraps around, and back again in the sum.
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::ranges::max(live);
}

}  // namespace

absl::StatusOr<ArenaLayout> PlanArena(absl::Span<const Lifetime> buffers) {
  size_t steps = 1;
  size_t total = 0;  // Bounds every offset, so that nothing below overflows.
  for (const Lifetime& buffer : buffers) {
    steps = std::max(steps, buffer.last + 1);
    total += AlignUp(std::min(buffer.bytes, kMaxBytes + 1));
    if (total > kMaxBytes) return OutOfMemoryError(total);
  }
  const size_t lower_bound = PeakLiveBytes(buffers, steps);
  ArenaLayout best = {.bytes = SIZE_MAX};
  const size_t rounds = std::clamp<size_t>(kPlacements / (buffers.size() + 1), 1, kMaxRounds);
  const auto near_bound = [&] { return best.bytes <= lower_bound + lower_bound / 200; };
  std::vector<double> priorities(buffers.size());
  for (const Priority priority : kPriorities) {
    std::ranges::transform(buffers, priorities.begin(), priority);
    for (size_t round = 0; round < rounds && !near_bound(); ++round) {
      GT_ASSIGN_OR_RETURN(ArenaLayout layout, PlaceGreedily(buffers, steps, priorities));
      Promote(buffers, layout, lower_bound, priorities);
      if (layout.bytes < best.bytes) best = std::move(layout);
    }
  }
  best.lower_bound_bytes = lower_bound;
  return best;
}

}  // namespace geartrain
