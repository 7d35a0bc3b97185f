#include "api/gears/suggest.h"

#include <algorithm>
#include <cmath>

#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr size_t kMaxGears = 64;

// The best top gear is a size that occurs, so the sizes are cut into runs that each end in a gear.
class Suggester {
 public:
  explicit Suggester(const std::map<int64_t, double>& counts) {
    for (const auto& [size, count] : counts) {
      sizes_.push_back(size);
      below_.push_back(below_.back() + count);
    }
  }

  std::vector<int64_t> Run(size_t gear_count) {
    const size_t count = sizes_.size();
    costs_.assign(count + 1, INFINITY);
    costs_[0] = 0;
    for (size_t gears = 1; gears <= std::min(gear_count, count); ++gears) {
      previous_ = costs_;
      starts_.emplace_back(count + 1);
      Solve(gears, count + 1, gears - 1, gears == 1 ? 0 : count - 1);
    }
    std::vector<int64_t> gears(starts_.size());
    for (size_t end = count, i = gears.size(); i-- > 0; end = starts_[i][end])
      gears[i] = sizes_[end - 1];
    return gears;
  }

 private:
  // The best start of the last run never moves back as its end moves on, which halves each search.
  void Solve(size_t first_end, size_t last_end, size_t first_start, size_t last_start) {
    if (first_end >= last_end) return;
    const size_t end = (first_end + last_end) / 2;
    size_t& best = starts_.back()[end] = first_start;
    costs_[end] = INFINITY;
    for (size_t start = first_start; start <= std::min(last_start, end - 1); ++start) {
      const double cost =
          previous_[start] + (below_[end] - below_[start]) * static_cast<double>(sizes_[end - 1]);
      if (cost >= costs_[end]) continue;
      costs_[end] = cost;
      best = start;
    }
    Solve(first_end, end, first_start, best);
    Solve(end + 1, last_end, best, last_start);
  }

  std::vector<int64_t> sizes_;
  std::vector<double> below_ = {0};  // The count of the first n sizes.
  // The padded total of the first n sizes, with the current number of gears and with one fewer.
  std::vector<double> costs_;
  std::vector<double> previous_;
  std::vector<std::vector<size_t>> starts_;
};

}  // namespace

absl::StatusOr<std::vector<int64_t>> SuggestGears(const std::map<int64_t, double>& histogram,
                                                  size_t gear_count) {
  GT_REQUIRE(gear_count >= 1 && gear_count <= kMaxGears, "the number of gears must be from 1 to ",
             kMaxGears);
  std::map<int64_t, double> counts;
  for (const auto& [size, count] : histogram) {
    GT_REQUIRE(size >= 0 && count >= 0 && count < 1e200, "the histogram has the size ", size,
               " with the count ", count);
    if (count > 0) counts[std::max<int64_t>(size, 1)] += count;
  }
  GT_REQUIRE(!counts.empty(), "the histogram is empty");
  return Suggester(counts).Run(gear_count);
}

}  // namespace geartrain
