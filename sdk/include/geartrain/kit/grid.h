// Tells weights that count from weights that were learned.
#ifndef GEARTRAIN_KIT_GRID_H_
#define GEARTRAIN_KIT_GRID_H_

#include <algorithm>
#include <cmath>
#include <span>

namespace geartrain {

// Whether the numbers are small integers times one power of two, and not all zero. Sums of their
// products with integers are exact, in any order. Learned weights fail within the first few.
template <typename T>
bool LieOnCoarseGrid(std::span<const T> numbers) {
  constexpr int kBits = 12;
  const auto fit_below = [&](double largest) {
    const double steps = std::ldexp(1.0, kBits - 1 - std::ilogb(largest));
    return std::ranges::all_of(numbers, [&](T x) { return x * steps == std::trunc(x * steps); });
  };
  // The grid of any one number is at least as fine as that of the largest.
  const auto first = std::ranges::find_if(numbers, [](T x) { return std::isnormal(x); });
  if (first == numbers.end() || !fit_below(*first)) return false;
  const auto [lowest, highest] = std::ranges::minmax(numbers);
  const double largest = std::max(-lowest, highest);
  return std::isfinite(largest) && fit_below(largest);
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_GRID_H_
