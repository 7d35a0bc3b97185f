#include "api/compile/plan_set.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/memory/profile.h"
#include "core/base/cancel.h"
#include "core/base/logging.h"
#include "core/base/reserve.h"
#include "core/base/status.h"
#include "core/compile/lowering.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

// Settles the buffers that something besides this list still holds, and frees the others.
absl::Status SettleSurvivors(std::vector<BufferRef> buffers, WeightAllocator& allocator) {
  std::ranges::sort(buffers, {}, &BufferRef::get);
  buffers.erase(std::ranges::unique(buffers).begin(), buffers.end());
  std::erase_if(buffers, [](const BufferRef& buffer) { return !buffer->shared(); });
  for (const BufferRef& buffer : buffers) buffer->DropIfPacked();
  // Only a load has borrowed bytes to copy, and if that is cancelled they are not needed.
  for (const BufferRef& buffer : buffers) {
    GT_RETURN_IF_ERROR(Poll());
    GT_RETURN_IF_ERROR(buffer->Settle(allocator));
  }
  return absl::OkStatus();
}

struct Interface {
  Interface(const Graph& graph, const Bindings& bindings) {
    for (const Node& node : graph) {
      if (node.role() == OpRole::kInput) inputs.push_back(node.result_type().Substitute(bindings));
      if (node.role() == OpRole::kOutput)
        outputs.push_back(node.operand_type(0).Substitute(bindings));
      if (node.role() == OpRole::kState) state_sizes.push_back(node.result_type().bytes());
    }
  }
  friend bool operator==(const Interface&, const Interface&) = default;

  std::vector<Type> inputs;
  std::vector<Type> outputs;
  std::vector<size_t> state_sizes;
};

absl::StatusOr<std::unique_ptr<Plan>> LowerWithinBudget(const Graph& graph,
                                                        const Compiler& compiler,
                                                        WeightStore& weights) {
  // Counting comes first, since packing weights that do not fit is the very thing to avoid.
  if (const uint64_t budget = compiler.config().Int("memory_budget"); budget > 0) {
    GT_ASSIGN_OR_RETURN(const std::unique_ptr<Plan> counted, CountPlan(graph, compiler));
    GT_RETURN_IF_ERROR(CheckBudget(ProfileOf(*counted), budget));
  }
  absl::StatusOr<std::unique_ptr<Plan>> plan =
      Lower(graph, compiler.target(), compiler.plan_options(), weights);
  if (!absl::IsResourceExhausted(plan.status()) ||
      compiler.target().device().accelerator() == nullptr)
    return plan;
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Plan> counted, CountPlan(graph, compiler));
  return Annotate(plan.status(),
                  absl::StrCat("the plan needs ", ProfileOf(*counted).total_bytes(), " bytes"));
}

}  // namespace

// The executor trusts that a plan takes the caller's tensors and the model's states as they are.
absl::Status OptimizeForPlan(Compiler& compiler, Graph& graph, const Bindings& bindings) {
  const Interface before(graph, bindings);
  GT_RETURN_IF_ERROR(compiler.Optimize(graph, bindings));
  if (Interface(graph, {}) == before) return absl::OkStatus();
  return absl::InternalError("a pass changed the model's inputs, outputs or state");
}

absl::StatusOr<std::unique_ptr<Plan>> CountPlan(const Graph& graph, const Compiler& compiler) {
  WeightStore weights(WeightStore::kCount);
  return Lower(graph, compiler.target(), compiler.plan_options(), weights);
}

PlanSet::PlanSet(SharedCompiler& shared, GraphRef graph, size_t capacity)
    : shared_(shared),
      graph_(std::move(graph)),
      dynamic_(!SymbolsOf(*graph_).empty()),
      cache_(capacity) {
  if (dynamic_) std::ranges::move(BuffersOf(*graph_), std::back_inserter(shared_.buffers));
}

absl::StatusOr<std::unique_ptr<Plan>> PlanSet::Compile(GraphRef graph, const Bindings& bindings) {
  // Later plans share the first one's weights, and most add only a few constants.
  constexpr size_t kFewBytes = size_t{8} << 20;
  WeightStore weights(WeightStore::kPlace, shared_.plans_compiled > 0 ? kFewBytes : 0);
  const absl::Status status = OptimizeForPlan(shared_.compiler, *graph, bindings);
  absl::StatusOr<std::unique_ptr<Plan>> plan =
      status.ok() ? LowerWithinBudget(*graph, shared_.compiler, weights) : status;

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
  const std::string shapes =
      absl::StrJoin(ShapesOf(inputs), ", ",
                    [](std::string* text, const Shape& shape) { *text += ShapeText(shape); });
  absl::StatusOr<std::unique_ptr<Plan>> compiled =
      Compile(dynamic_ ? graph_->Clone() : std::exchange(graph_, {}), bindings);
  if (!compiled.ok()) {
    return dynamic_ ? Annotate(compiled.status(), "with the input shapes " + shapes)
                    : compiled.status();
  }
  const PlanCache::Entry plan = *std::move(compiled);
  cache_.Add(plan);
  ++shared_.plans_compiled;
  GT_LOG(INFO, "compiled a plan for ", shapes, " in ", stopwatch.milliseconds(),
         " ms: ", plan->steps.size(), " steps, arena of ", plan->arena_bytes, " bytes");
  return plan;
}

}  // namespace geartrain
