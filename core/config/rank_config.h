// The keys that say how ranks share the work.
#ifndef CORE_CONFIG_RANK_CONFIG_H_
#define CORE_CONFIG_RANK_CONFIG_H_

#include <cstdint>

#include "absl/status/status.h"
#include "core/config/config.h"

namespace geartrain {
namespace proto {
class Config;
}  // namespace proto

// Checks them against each other, and fills in the defaults that no number of ranks changes.
absl::Status CompleteRankKeys(proto::Config& message);

// The fewest ranks that the degrees need.
int64_t FewestRanks(const Config& config);

// Refuses degrees that do not fit this many ranks, and settles fsdp_degree.
absl::Status FitToRanks(int64_t rank_count, Config& config);

}  // namespace geartrain

#endif  // CORE_CONFIG_RANK_CONFIG_H_
