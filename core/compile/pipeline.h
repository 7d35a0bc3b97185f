// From a graph to a plan. A front end imports the graph (import.h). Passes rewrite it, stage by
// stage: some once while the model loads, the others for each set of input shapes. The target is
// the devices that it is compiled for (target.h), and lowering turns it into a plan (lowering.h).
// This file chooses the passes from their manifests, orders them and runs them.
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
  bool enters_bodies = false;
  bool symbolic_sizes = false;
  uint64_t known_dtypes = 0;
};

// The passes for one target, in order, split by when they run.
struct Pipeline {
  std::vector<Pass> once;        // While the model loads.
  std::vector<Pass> padding;     // Once, on a copy of the graph whose sizes are to be padded.
  std::vector<Pass> specialize;  // For each plan; they leave no symbolic size.
  std::vector<Pass> per_plan;    // After those.
};

// Passes that the user names.
struct PassChoice {
  std::vector<std::string> enabled;
  std::vector<std::string> disabled;
};

// Loads the passes that apply. One that is unusable is skipped with a warning, unless it is
// enabled.
absl::StatusOr<Pipeline> BuildPipeline(const Catalog& catalog, const PassChoice& choice,
                                       const Target& target);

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

// Verifies the graph after each pass that changed it. An error names the pass. One that enters
// bodies also runs on each body of the control flow.
absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings, const PassObserver& observer = nullptr);

// Fails, saying which stage was to fix it, if a size is symbolic.
absl::Status CheckFixed(const Graph& graph);

}  // namespace geartrain

#endif  // CORE_COMPILE_PIPELINE_H_
