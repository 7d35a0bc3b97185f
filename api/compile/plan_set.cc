#include "api/compile/plan_set.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/compile/interface.h"
#include "api/memory/profile.h"
#include "core/base/cancel.h"
#include "core/base/logging.h"
#include "core/base/reserve.h"
#include "core/base/status.h"
#include "core/compile/lowering.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

absl::Status SettleAll(absl::Span<const BufferRef> buffers, WeightAllocator& allocator) {
  for (const BufferRef& buffer : buffers) buffer->DropIfPacked();
  // Only a load has borrowed bytes to copy, and if that is cancelled they are not needed.
  for (const BufferRef& buffer : buffers) {
    GT_RETURN_IF_ERROR(Poll());
    GT_RETURN_IF_ERROR(buffer->Settle(allocator));
  }
  return absl::OkStatus();
}

// Settles the buffers that something besides this list still holds, and frees the others.
absl::Status SettleSurvivors(std::vector<BufferRef> buffers, WeightAllocator& allocator) {
  std::ranges::sort(buffers, {}, &BufferRef::get);
  buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
  std::erase_if(buffers, [](const BufferRef& buffer) { return !buffer->shared(); });
  return SettleAll(buffers, allocator);
}

std::string InputShapesText(absl::Span<const gt_tensor> inputs) {
  return absl::StrJoin(ShapesOf(inputs), ", ",
                       [](std::string* text, const Shape& shape) { *text += ShapeText(shape); });
}

absl::StatusOr<std::unique_ptr<Plan>> LowerWithinBudget(const Graph& graph,
                                                        const Compiler& compiler,
                                                        WeightStore& weights, KernelCache* cache) {
  // Counting comes first, since packing weights that do not fit is the very thing to avoid.
  if (const uint64_t budget = compiler.config().Int("memory_budget"); budget > 0) {
    GT_ASSIGN_OR_RETURN(const std::unique_ptr<Plan> counted, CountPlan(graph, compiler));
    GT_RETURN_IF_ERROR(CheckBudget(ProfileOf(*counted), budget));
  }
  absl::StatusOr<std::unique_ptr<Plan>> plan =
      Lower(graph, compiler.target(), compiler.plan_options(), weights, cache);
  if (!absl::IsResourceExhausted(plan.status()) ||
      compiler.target().device().accelerator() == nullptr)
    return plan;
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Plan> counted, CountPlan(graph, compiler));
  return Annotate(plan.status(),
                  absl::StrCat("the plan needs ", ProfileOf(*counted).total_bytes(), " bytes"));
}

}  // namespace

absl::Status OptimizeForPlan(Compiler& compiler, Graph& graph, const Bindings& bindings) {
  const Interface before(graph, bindings);
  GT_RETURN_IF_ERROR(compiler.Optimize(graph, bindings));
  if (Interface(graph, {}) == before) return absl::OkStatus();
  return absl::InternalError("a pass changed the model's inputs, outputs or state");
}

absl::StatusOr<GraphRef> GraphOfPlan(Compiler& compiler, const GraphRef& prepared,
                                     const Signature& signature, const Bindings& bindings) {
  if (const auto templates = TemplateSet::Create(compiler, prepared, signature)) {
    GT_ASSIGN_OR_RETURN(const GraphTemplate* bound, templates->Bind(bindings));
    if (bound != nullptr) return bound->graph();
  }
  GraphRef graph = prepared->Clone();
  GT_RETURN_IF_ERROR(OptimizeForPlan(compiler, *graph, bindings));
  return graph;
}

absl::StatusOr<std::unique_ptr<Plan>> CountPlan(const Graph& graph, const Compiler& compiler) {
  WeightStore weights(WeightStore::kCount);
  return Lower(graph, compiler.target(), compiler.plan_options(), weights);
}

PlanSet::PlanSet(SharedCompiler& shared, GraphRef graph, size_t capacity,
                 const Signature* signature)
    : shared_(shared),
      graph_(std::move(graph)),
      dynamic_(!SymbolsOf(*graph_).empty()),
      templates_(signature != nullptr ? TemplateSet::Create(shared.compiler, graph_, *signature)
                                      : nullptr),
      cache_(capacity) {
  if (dynamic_) std::ranges::move(BuffersOf(*graph_), std::back_inserter(shared_.buffers));
}

WeightStore PlanSet::NewWeightStore() const {
  // Later plans share the first one's weights, and most add only a few constants.
  constexpr size_t kFewBytes = size_t{8} << 20;
  return WeightStore(WeightStore::kPlace, shared_.plans_compiled > 0 ? kFewBytes : 0);
}

absl::StatusOr<std::unique_ptr<Plan>> PlanSet::Compile(const Bindings& bindings) {
  if (templates_ != nullptr) {
    absl::StatusOr<std::unique_ptr<Plan>> plan = BindTemplate(bindings);
    if (!plan.ok() || *plan != nullptr) return plan;
  }
  return RunAllPasses(dynamic_ ? graph_->Clone() : std::exchange(graph_, {}), bindings);
}

absl::StatusOr<std::unique_ptr<Plan>> PlanSet::BindTemplate(const Bindings& bindings) {
  const size_t made_before = templates_->made();
  WeightStore weights = NewWeightStore();
  GT_ASSIGN_OR_RETURN(GraphTemplate * bound, templates_->Bind(bindings));
  if (bound == nullptr) return nullptr;
  absl::StatusOr<std::unique_ptr<Plan>> plan =
      LowerWithinBudget(*bound->graph(), shared_.compiler, weights, &bound->kernels());
  if (!plan.ok() && !EndsCompiling(plan.status())) return nullptr;
  GT_RETURN_IF_ERROR(SettleAll(bound->buffers(), weights.allocator()));
  GT_RETURN_IF_ERROR(SettleAll(shared_.buffers, weights.allocator()));
  if (plan.ok() && templates_->made() == made_before) ++shared_.plans_bound;
  return plan;
}

absl::StatusOr<std::unique_ptr<Plan>> PlanSet::RunAllPasses(GraphRef graph,
                                                            const Bindings& bindings) {
  WeightStore weights = NewWeightStore();
  const absl::Status status = OptimizeForPlan(shared_.compiler, *graph, bindings);
  absl::StatusOr<std::unique_ptr<Plan>> plan =
      status.ok() ? LowerWithinBudget(*graph, shared_.compiler, weights, /*cache=*/nullptr)
                  : status;

  // Even a failed attempt may have rebuilt weights that should go again.
  std::vector<BufferRef> buffers = BuffersOf(*graph);
  buffers.insert(buffers.end(), shared_.buffers.begin(), shared_.buffers.end());
  graph = {};
  GT_RETURN_IF_ERROR(SettleSurvivors(std::move(buffers), weights.allocator()));
  return plan;
}

absl::StatusOr<PlanCache::Entry> PlanSet::Get(absl::Span<const gt_tensor> inputs,
                                              const Bindings& bindings) {
  if (PlanCache::Entry plan = cache_.Find(inputs)) return plan;
  GT_RETURN_IF_ERROR(shared_.turn.Take());
  const std::scoped_lock lock(std::adopt_lock, shared_.turn);
  if (PlanCache::Entry plan = cache_.Find(inputs)) return plan;
  GT_REQUIRE(graph_, "the model has fixed shapes, and no plan for these");

  const MemoryReserve reserve;
  GT_RETURN_IF_ERROR(MemoryReserve::Check());
  const Stopwatch stopwatch;
  const uint64_t bound_before = shared_.plans_bound;
  absl::StatusOr<std::unique_ptr<Plan>> compiled = Compile(bindings);
  if (!compiled.ok()) {
    return dynamic_
               ? Annotate(compiled.status(), "with the input shapes " + InputShapesText(inputs))
               : compiled.status();
  }
  const PlanCache::Entry plan = *std::move(compiled);
  cache_.Add(plan);
  ++shared_.plans_compiled;
  GT_LOG(INFO, shared_.plans_bound > bound_before ? "bound" : "compiled", " a plan for ",
         InputShapesText(inputs), " in ", stopwatch.milliseconds(), " ms: ", plan->steps.size(),
         " steps, arena of ", plan->arena_bytes, " bytes");
  return plan;
}

}  // namespace geartrain
