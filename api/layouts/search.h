// Lists the layouts of a training job, fastest first; see docs/distributed.md.

#ifndef GEARTRAIN_API_LAYOUTS_SEARCH_H_
#define GEARTRAIN_API_LAYOUTS_SEARCH_H_

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/layouts/probe.h"

namespace geartrain {

// Rates are for one rank, in a second.
struct Cluster {
  int64_t ranks = 1;
  int64_t ranks_per_host = 0;  // 0 is all.
  int64_t batch_size = 0;      // Of all ranks together. 0 is the example's.
  double memory = 0;
  double flops = 0;
  double memory_speed = 0;
  double host_link_speed = 0;
  double network_speed = 0;
  double latency = 0;
};

struct Estimate {
  Layout layout;
  int64_t data_ranks = 1;
  double compute_seconds = 0;
  double idle_seconds = 0;           // While a pipeline fills and drains.
  double communication_seconds = 0;  // That computation does not hide.
  double bytes = 0;                  // On one rank.

  double seconds() const { return compute_seconds + idle_seconds + communication_seconds; }
};

struct SearchResult {
  int64_t batch_size = 0;
  std::vector<Estimate> fitting;
  std::vector<Estimate> too_large;     // The smallest first.
  std::vector<std::string> obstacles;  // Why some kinds of splitting are left out.
};

absl::StatusOr<SearchResult> SearchLayouts(const std::string& path, const Options& options,
                                           const std::map<std::string, Shape>& shapes,
                                           const Cluster& cluster);

}  // namespace geartrain

#endif  // GEARTRAIN_API_LAYOUTS_SEARCH_H_
