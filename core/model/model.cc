#include "core/model/model.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/compile/lowering.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

// Settles the buffers that something besides this list still holds, and frees the others.
absl::Status SettleSurvivors(std::vector<BufferRef> buffers, WeightAllocator& allocator) {
  std::ranges::sort(buffers, {}, &BufferRef::get);
  buffers.erase(std::ranges::unique(buffers, {}, &BufferRef::get).begin(), buffers.end());
  std::erase_if(buffers, [](const BufferRef& buffer) { return !buffer->shared(); });
  for (const BufferRef& buffer : buffers) GT_RETURN_IF_ERROR(buffer->Settle(allocator));
  return absl::OkStatus();
}

std::string ShapesText(const std::vector<Shape>& shapes) {
  return absl::StrJoin(shapes, ", ",
                       [](std::string* text, const Shape& shape) { *text += ShapeText(shape); });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const std::string& path,
                                                   const Options& options) {
  const Stopwatch stopwatch;
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_RETURN_IF_ERROR(compiler->OpenDevice());
  std::unique_ptr<Model> model(new Model(std::move(compiler)));
  GT_ASSIGN_OR_RETURN(Program program, model->compiler_->Import(path));
  GT_RETURN_IF_ERROR(Annotate(model->Initialize(std::move(program)), path));
  GT_LOG(INFO, "loaded ", path, " for ", model->compiler_->target().device().name(), " in ",
         stopwatch.milliseconds(), " ms");
  return model;
}

absl::Status Model::Initialize(Program program) {
  GT_RETURN_IF_ERROR(RefusalError(program.refusals));
  GT_RETURN_IF_ERROR(compiler_->Prepare(*program.graph));
  GT_ASSIGN_OR_RETURN(signature_, Signature::Of(*program.graph));
  GT_ASSIGN_OR_RETURN(initial_state_, InitialState::Of(*program.graph));
  GT_RETURN_IF_ERROR(initial_state_.Create(state_));
  const std::vector<Shape> shapes = signature_.ExampleShapes();
  const absl::StatusOr<Bindings> bindings = signature_.Bind(shapes);
  GT_RETURN_IF_ERROR(Annotate(bindings.status(), "the example sizes"));
  if (!signature_.symbols().empty()) {
    graph_ = program.graph->Clone();
    buffers_ = BuffersOf(*graph_);
  }
  return Compile(std::move(program.graph), shapes, *bindings).status();
}

// The executor trusts that a plan takes the caller's tensors and the model's states as they are.
absl::Status Model::CheckInterface(const Graph& graph, const std::vector<Shape>& shapes) const {
  std::vector<Type> inputs;
  std::vector<Type> outputs;
  std::vector<size_t> state_sizes;
  for (const Node& node : graph) {
    if (node.role() == OpRole::kInput) inputs.push_back(node.result_type());
    if (node.role() == OpRole::kOutput) outputs.push_back(node.operand_type(0));
    if (node.role() == OpRole::kState) state_sizes.push_back(node.data().size());
  }
  const auto dtype_of = [](const InputSpec& input) { return input.type.dtype; };
  if (std::ranges::equal(inputs, shapes, {}, &Type::shape) &&
      std::ranges::equal(inputs, signature_.inputs(), {}, &Type::dtype, dtype_of) &&
      std::ranges::equal(outputs, signature_.outputs(), {}, &Type::dtype, &Type::dtype) &&
      state_sizes == initial_state_.sizes()) {
    return absl::OkStatus();
  }
  return absl::InternalError("a pass changed the model's inputs, outputs or state");
}

absl::StatusOr<PlanCache::Entry> Model::Compile(GraphRef graph, const std::vector<Shape>& shapes,
                                                const Bindings& bindings) {
  const Stopwatch stopwatch;
  WeightAllocator allocator;
  absl::Status status = compiler_->Optimize(*graph, bindings);
  if (status.ok()) status = CheckInterface(*graph, shapes);
  absl::StatusOr<std::unique_ptr<Plan>> lowered =
      status.ok() ? Lower(*graph, compiler_->target(), allocator) : status;

  // Even a failed attempt may have rebuilt weights that should go again.
  std::vector<BufferRef> buffers = BuffersOf(*graph);
  buffers.insert(buffers.end(), buffers_.begin(), buffers_.end());
  graph = {};
  GT_RETURN_IF_ERROR(SettleSurvivors(std::move(buffers), allocator));

  GT_ASSIGN_OR_RETURN(const std::shared_ptr<Plan> plan, std::move(lowered));
  for (size_t i = 0; i < shapes.size(); ++i) plan->inputs[i].name = signature_.inputs()[i].name;
  cache_.Add(plan);
  ++plans_compiled_;
  GT_LOG(INFO, "compiled a plan for ", ShapesText(shapes), " in ", stopwatch.milliseconds(),
         " ms: ", plan->steps.size(), " steps, arena of ", plan->arena_bytes, " bytes");
  return plan;
}

absl::StatusOr<PlanCache::Entry> Model::PlanFor(absl::Span<const gt_tensor> inputs) {
  GT_RETURN_IF_ERROR(signature_.CheckTypes(inputs));
  if (PlanCache::Entry plan = cache_.Find(inputs)) return plan;

  const std::vector<Shape> shapes = ShapesOf(inputs);
  // Where shapes are fixed, only those of the one cached plan bind.
  GT_ASSIGN_OR_RETURN(const Bindings bindings, signature_.Bind(shapes));
  const std::scoped_lock lock(compile_mutex_);
  if (PlanCache::Entry plan = cache_.Find(inputs)) return plan;
  absl::StatusOr<PlanCache::Entry> plan = Compile(graph_->Clone(), shapes, bindings);
  if (!plan.ok()) return Annotate(plan.status(), "with the input shapes " + ShapesText(shapes));
  return plan;
}

absl::Status Model::WithExecutor(State& state, absl::FunctionRef<absl::Status(Executor&)> work) {
  std::unique_lock turn(state.mutex, std::defer_lock);
  if (!state.blocks.empty()) turn.lock();
  // Splicing between lists allocates nothing, and reuses the executor whose memory is warmest.
  std::list<Executor> lent;
  {
    const std::scoped_lock lock(executor_mutex_);
    if (idle_executors_.empty()) idle_executors_.emplace_back();
    lent.splice(lent.begin(), idle_executors_, idle_executors_.begin());
  }
  const absl::Cleanup give_back = [&] {
    const std::scoped_lock lock(executor_mutex_);
    idle_executors_.splice(idle_executors_.begin(), lent);
  };
  return work(lent.front());
}

absl::Status Model::Run(State& state, absl::Span<const gt_tensor> inputs,
                        absl::Span<gt_tensor> outputs) {
  GT_REQUIRE(outputs.size() == signature_.outputs().size(), "the model has ",
             signature_.outputs().size(), " outputs, but there is room for ", outputs.size());
  GT_ASSIGN_OR_RETURN(const PlanCache::Entry plan, PlanFor(inputs));
  calls_.fetch_add(1, std::memory_order_relaxed);
  return WithExecutor(state, [&](Executor& executor) {
    return executor.Run(*plan, inputs, state.blocks, outputs.data());
  });
}

absl::StatusOr<Profile> Model::Measure(absl::Span<const gt_tensor> inputs, int32_t repeats) {
  GT_REQUIRE(repeats > 0, "the number of repeats must be positive");
  Profile profile;
  GT_ASSIGN_OR_RETURN(profile.plan, PlanFor(inputs));
  std::vector<std::vector<double>> samples(profile.plan->steps.size());
  GT_RETURN_IF_ERROR(WithExecutor(state_, [&](Executor& executor) {
    std::vector<double> seconds;
    for (int32_t repeat = 0; repeat < repeats; ++repeat) {
      GT_RETURN_IF_ERROR(executor.Profile(*profile.plan, inputs, state_.blocks, seconds));
      for (size_t step = 0; step < seconds.size(); ++step) samples[step].push_back(seconds[step]);
    }
    return absl::OkStatus();
  }));
  for (std::vector<double>& seconds : samples) {
    std::ranges::nth_element(seconds, seconds.begin() + repeats / 2);
    profile.median_seconds.push_back(seconds[repeats / 2]);
  }
  return profile;
}

ModelStats Model::Stats() const {
  const std::vector<PlanCache::Entry> plans = cache_.Plans();
  ModelStats stats = {.device = compiler_->target().device().name(),
                      .threads = compiler_->options().threads,
                      .plans_compiled = plans_compiled_,
                      .calls = calls_,
                      .plans_cached = plans.size(),
                      .arena_bytes = plans[0]->arena_bytes,
                      .lower_bound_bytes = plans[0]->lower_bound_bytes};
  absl::flat_hash_set<const std::byte*> counted;
  const auto count = [&](const std::vector<Block>& blocks) {
    for (const Block& block : blocks) {
      if (counted.insert(block.data()).second) stats.weights_bytes += block.size;
    }
  };
  count(state_.blocks);
  count(initial_state_.contents());
  for (const PlanCache::Entry& plan : plans) count(plan->weights);
  for (const BufferRef& buffer : buffers_) count(buffer->HeldBlocks());
  return stats;
}

}  // namespace geartrain
