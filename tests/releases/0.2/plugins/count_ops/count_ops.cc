// An analysis pass: it reads the graph, an option and its context, and changes nothing.
#include <cstdint>
#include <string>

#include "geartrain/sdk/plugin.h"
#include "histogram.h"

namespace {

namespace sdk = geartrain::sdk;

class CountOps : public sdk::Pass {
 public:
  static constexpr char kName[] = "count_ops";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const std::string histogram = Histogram(graph, config.Option<int64_t>("top"));
    context().LeaveNote("count_ops.histogram", histogram);
    if (context().rank() != 0) return {};
    // Warnings are the lowest level that is shown by default.
    context().Log(GT_LOG_WARNING, histogram + " (for " + std::string(context().device()) +
                                      ", tp_size " + std::to_string(config.tp_size()) + ")");
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(CountOps);

}  // namespace
