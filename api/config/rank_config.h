// The keys that say how ranks share the work.
#ifndef API_CONFIG_RANK_CONFIG_H_
#define API_CONFIG_RANK_CONFIG_H_

#include <cstdint>

#include "absl/status/status.h"
#include "api/config/config.h"

namespace geartrain {

// Checks them against each other.
absl::Status CheckRankKeys(const Config& config);

// How many ranks are given the same part of a batch.
int64_t RanksPerPart(const Config& config);

// The fewest ranks that the degrees need.
int64_t FewestRanks(const Config& config);

// Refuses degrees that do not fit this many ranks, and settles fsdp_degree.
absl::Status FitToRanks(int64_t rank_count, Config& config);

}  // namespace geartrain

#endif  // API_CONFIG_RANK_CONFIG_H_
