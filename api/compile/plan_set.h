// Compiles a graph's plans on demand, and keeps them.
#ifndef API_COMPILE_PLAN_SET_H_
#define API_COMPILE_PLAN_SET_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/compiler.h"
#include "api/compile/plan_cache.h"
#include "api/compile/template_set.h"
#include "core/base/turn.h"
#include "core/compile/weight_store.h"

namespace geartrain {

// Runs the passes of each plan on a prepared graph, and checks that they kept its interface.
absl::Status OptimizeForPlan(Compiler& compiler, Graph& graph, const Bindings& bindings);

// The graph that a model without gears lowers for these sizes, for reports.
absl::StatusOr<GraphRef> GraphOfPlan(Compiler& compiler, const GraphRef& prepared,
                                     const Signature& signature, const Bindings& bindings);

// The plan that an optimized graph would have, without its weights. It must not be run.
absl::StatusOr<std::unique_ptr<Plan>> CountPlan(const Graph& graph, const Compiler& compiler);

// The compiler that the plan sets of one model take turns with.
struct SharedCompiler {
  explicit SharedCompiler(Compiler& compiler) : compiler(compiler) {}

  Compiler& compiler;
  Turn turn;  // Held while a plan is compiled.
  // Those of the graphs that later plans are compiled from.
  std::vector<BufferRef> buffers;
  std::atomic<uint64_t> plans_compiled = 0;
  // Those of them for which no pass ran.
  std::atomic<uint64_t> plans_bound = 0;
};

// Thread-safe.
class PlanSet {
 public:
  // A graph with fixed shapes goes once it has become its one plan. Given the graph's signature, it
  // makes plans from templates where it can.
  PlanSet(SharedCompiler& shared, GraphRef graph, size_t capacity,
          const Signature* signature = nullptr);

  // Only the shapes of the inputs count, and the last inputs may be left out. Allocates nothing.
  PlanCache::Entry Find(absl::Span<const gt_tensor> inputs) { return cache_.Find(inputs); }
  // Finds or compiles. The bindings are those of the inputs.
  absl::StatusOr<PlanCache::Entry> Get(absl::Span<const gt_tensor> inputs,
                                       const Bindings& bindings);
  std::vector<PlanCache::Entry> Plans() const { return cache_.Plans(); }
  // As PlanCache::DropUnused. A plan of fixed shapes is the only one.
  bool DropPlan() { return cache_.DropUnused(); }

 private:
  absl::StatusOr<std::unique_ptr<Plan>> Compile(const Bindings& bindings);
  // Null if the sizes need passes of their own.
  absl::StatusOr<std::unique_ptr<Plan>> BindTemplate(const Bindings& bindings);
  absl::StatusOr<std::unique_ptr<Plan>> RunAllPasses(GraphRef graph, const Bindings& bindings);
  WeightStore NewWeightStore() const;

  SharedCompiler& shared_;
  GraphRef graph_;
  const bool dynamic_;
  const std::unique_ptr<TemplateSet> templates_;  // May be null.
  PlanCache cache_;
};

}  // namespace geartrain

#endif  // API_COMPILE_PLAN_SET_H_
