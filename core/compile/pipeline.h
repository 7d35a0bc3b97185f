// Orders passes and runs them.
#ifndef CORE_COMPILE_PIPELINE_H_
#define CORE_COMPILE_PIPELINE_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/compile/target.h"
#include "core/ir/graph.h"
#include "core/plugin/catalog.h"

namespace geartrain {

struct Pass {
  std::string name;
  Stage stage;
  gt_pass table;
};

// The passes for one target, in order, split by when they run.
struct Pipeline {
  std::vector<Pass> once;        // While the model loads.
  std::vector<Pass> gears;       // Once, on a copy of the graph, if there are gears.
  std::vector<Pass> specialize;  // For each plan; they leave no symbolic size.
  std::vector<Pass> per_plan;    // After those.
};

// Loads the passes that apply. One that is unusable is skipped with a warning.
absl::StatusOr<Pipeline> BuildPipeline(const Catalog& catalog, const Config& config,
                                       const std::vector<std::string>& backends);

// Loads the passes of a comma-separated list, each for its last stage, whatever else their
// manifests say.
absl::StatusOr<std::vector<Pass>> FindPasses(const Catalog& catalog, std::string_view names);

struct PassRun {
  const Pass& pass;
  const Graph& graph;  // After the pass.
  bool changed;
  size_t nodes_before;
  double seconds;
};
using PassObserver = std::function<absl::Status(const PassRun&)>;

// Verifies the graph after each pass that changed it. An error names the pass. One that runs for
// each plan also runs on the body of each loop.
absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings, const PassObserver& observer = nullptr);

}  // namespace geartrain

#endif  // CORE_COMPILE_PIPELINE_H_
