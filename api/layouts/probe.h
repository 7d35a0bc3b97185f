// A *probe* is the plan of one rank under a simple layout, reduced to a few numbers. Estimates for
// other layouts are scaled from those.

#ifndef GEARTRAIN_API_LAYOUTS_PROBE_H_
#define GEARTRAIN_API_LAYOUTS_PROBE_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "api/compile/compiler.h"

namespace geartrain {

struct Layout {
  int64_t pp_size = 1;
  int64_t microbatches = 1;
  int64_t cp_size = 1;
  int64_t tp_size = 1;
  int64_t ep_size = 1;
  int64_t fsdp_degree = 1;
};

struct Work {
  double flops = 0;
  double bytes = 0;  // Read and written.
};

// Sizes are in bytes.
struct Probe {
  int64_t rows = 1;     // Of the batch that it was planned for.
  int64_t length = 0;   // Of the sequence, or 0.
  int64_t experts = 0;  // In each mixture, or 0.
  Work passes;          // Forward and backward.
  Work update;
  double weights = 0;
  double largest_weight = 0;
  double optimizer_state = 0;
  double gradients = 0;
  double activations = 0;
  std::map<std::string, double> sent;  // By op.
  double collectives = 0;
};

absl::StatusOr<Probe> RunProbe(const std::string& path, Options options,
                               const std::map<std::string, Shape>& shapes, const Layout& layout);

}  // namespace geartrain

#endif  // GEARTRAIN_API_LAYOUTS_PROBE_H_
