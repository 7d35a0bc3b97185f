// Orders passes and runs them.
#ifndef CORE_COMPILE_PIPELINE_H_
#define CORE_COMPILE_PIPELINE_H_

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
  gt_pass table;
};

// The passes for one back end, in order, split by when they run.
struct Pipeline {
  std::vector<Pass> once;        // While the model loads.
  std::vector<Pass> specialize;  // For each plan; they leave no symbolic size.
  std::vector<Pass> per_plan;    // After those.
};

// Loads the passes that apply. One that is unusable is skipped with a warning.
absl::StatusOr<Pipeline> BuildPipeline(const Catalog& catalog, const Config& config,
                                       std::string_view backend);

// Loads the passes of a comma-separated list, whatever their manifests say of stages and back ends.
absl::StatusOr<std::vector<Pass>> FindPasses(const Catalog& catalog, std::string_view names);

// Verifies the graph after each pass that changed it. An error names the pass.
absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings);

}  // namespace geartrain

#endif  // CORE_COMPILE_PIPELINE_H_
