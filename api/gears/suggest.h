// Chooses gears for known traffic.
#ifndef API_GEARS_SUGGEST_H_
#define API_GEARS_SUGGEST_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"

namespace geartrain {

// Up to `gear_count` ascending gears that hold every size of the histogram, with the least sum of
// count * (gear - size).
absl::StatusOr<std::vector<int64_t>> SuggestGears(const std::map<int64_t, double>& histogram,
                                                  size_t gear_count);

}  // namespace geartrain

#endif  // API_GEARS_SUGGEST_H_
