#include "core/model/model.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_split.h"
#include "core/base/cancel.h"
#include "core/base/logging.h"
#include "core/base/reserve.h"
#include "core/base/status.h"
#include "core/compile/source_files.h"
#include "core/gears/host_copies.h"
#include "core/model/agreement.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

size_t LeastBytesOf(const Plan& plan) { return plan.arena_bytes + plan.results_bytes; }

// An input or a result may also be staged: packed, padded, or copied to or from a device.
CallNeed NeedOf(const Gearbox::Call& call, absl::Span<const gt_tensor> inputs) {
  CallNeed need = {.results_bytes = call.plans[0]->results_bytes};
  for (const PlanCache::Entry& plan : call.plans) {
    const bool stages_all = call.route != nullptr || plan->accelerator != nullptr;
    size_t staged = stages_all ? plan->results_bytes : 0;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (stages_all || (!IsEmpty(inputs[i]) && !IsPacked(inputs[i])))
        staged += AlignUp(plan->inputs[i].type.bytes() + kSlackBytes);
    }
    need.scratch_bytes =
        std::max(need.scratch_bytes, Scratch::Footprint(plan->arena_bytes, plan->accelerator) +
                                         Scratch::Footprint(staged, plan->accelerator));
  }
  if (call.route != nullptr) {
    need.results_bytes = 0;
    for (const Type& output : call.route->outputs) need.results_bytes += output.bytes();
  }
  return need;
}

// Marks the state as torn for as long as the steps may have written only part of it.
absl::Status UpdateInPlace(State& state, absl::FunctionRef<absl::Status()> run) {
  if (state.torn) {
    return absl::FailedPreconditionError(
        "the state is half updated, since update_state_in_place is set and a call was cancelled or "
        "the process forked during one; reset it");
  }
  NoteWorkIsInPlace();
  state.torn = true;
  const absl::Cleanup settle = [&] { state.torn = WasCancelled(); };
  return run();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const std::string& path,
                                                   const Options& options) {
  std::unique_ptr<Model> model;
  GT_RETURN_IF_ERROR(Cancellable([&]() -> absl::Status {
    GT_ASSIGN_OR_RETURN(model, LoadHere(path, options));
    return absl::OkStatus();
  }));
  return model;
}

absl::StatusOr<std::unique_ptr<Model>> Model::LoadHere(const std::string& path,
                                                       const Options& options) {
  const MemoryReserve reserve;
  GT_RETURN_IF_ERROR(MemoryReserve::Check());
  const Stopwatch stopwatch;
  Options running = options;
  running.runs = true;
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> compiler, Compiler::Create(running));
  std::unique_ptr<Model> model(new Model(std::move(compiler)));
  std::optional<Team> team;
  Team* everyone = model->team() != nullptr ? &team.emplace(model->team()->Everyone()) : nullptr;
  GT_RETURN_IF_ERROR(DoTogether(everyone, [&]() -> absl::Status {
    GT_RETURN_IF_ERROR(model->compiler_->OpenDevice());
    GT_RETURN_IF_ERROR(WhileFilesStay(path, options, [&]() -> absl::Status {
      GT_ASSIGN_OR_RETURN(Program program, model->compiler_->Import(path));
      return Annotate(model->Initialize(std::move(program), everyone), path);
    }));
    return Meet(everyone, "the end of loading");
  }));
  GT_LOG(INFO, "loaded ", path, " for ", model->device().name(), " in ", stopwatch.milliseconds(),
         " ms");
  return model;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Create(std::unique_ptr<Compiler> compiler,
                                                     Program program) {
  GT_REQUIRE(compiler->target().environment().rank_count == 1, "this runs on one rank only");
  std::unique_ptr<Model> model(new Model(std::move(compiler)));
  GT_RETURN_IF_ERROR(model->Initialize(std::move(program), /*everyone=*/nullptr));
  return model;
}

absl::Status Model::Initialize(Program program, Team* everyone) {
  GT_RETURN_IF_ERROR(RefusalError(program.refusals));
  if (everyone != nullptr) GT_RETURN_IF_ERROR(CompareImports(*everyone, config(), *program.graph));
  outline_ = std::move(program.outline);
  if (config().training) {
    GT_ASSIGN_OR_RETURN(state_dict_, StateDict::Of(*program.graph));
  }
  GT_ASSIGN_OR_RETURN(PreparedModel prepared, PrepareModel(*compiler_, std::move(program.graph)));
  signature_ = std::move(prepared.signature);
  if (config().training) {
    GT_RETURN_IF_ERROR(SetUpTraining(prepared));
  } else {
    GT_ASSIGN_OR_RETURN(initial_state_, InitialState::Of(*prepared.graph, device().accelerator()));
  }
  if (everyone != nullptr) {
    GT_RETURN_IF_ERROR(
        OpenChannels(*everyone, team()->group(), *prepared.graph, state_specs_, device()));
    if (config().training) GT_RETURN_IF_ERROR(CompareReplicas(*everyone, state_specs_, state_));
  }
  GT_RETURN_IF_ERROR(
      Annotate(signature_.Bind(signature_.ExampleShapes()).status(), "the example sizes"));
  exact_ = std::make_unique<PlanSet>(workshop_, std::move(prepared.graph),
                                     compiler_->config().max_plans);
  if (prepared.gearing)
    gearbox_ =
        std::make_unique<Gearbox>(signature_, *std::move(prepared.gearing), workshop_, *exact_);
  GT_RETURN_IF_ERROR(gearbox_ ? gearbox_->CompileAtLoad() : CompileExample());
  GT_RETURN_IF_ERROR(initial_state_.Create(state_));
  budget_.MakeRoom(0);
  return absl::OkStatus();
}

absl::Status Model::SetUpTraining(const PreparedModel& prepared) {
  gradients_ = absl::StrSplit(prepared.graph->MetadataValue("gradients"), '\n', absl::SkipEmpty());
  std::vector<Graph*> graphs = {prepared.graph.get()};
  if (prepared.gearing && prepared.gearing->graph) graphs.push_back(prepared.gearing->graph.get());
  GT_ASSIGN_OR_RETURN(state_specs_, TakeState(graphs, device().accelerator(), state_));
  const Environment& environment = compiler_->target().environment();
  return FindCuts(*prepared.graph, environment.rank, environment.rank_count, state_specs_);
}

absl::Status Model::CompileExample() {
  std::vector<gt_tensor> inputs;
  for (const InputSpec& input : signature_.inputs()) {
    inputs.push_back(
        {.shape = input.example.data(), .dtype = input.type.dtype, .rank = input.type.rank()});
  }
  return Prepare(inputs, /*count=*/false).status();
}

absl::StatusOr<Gearbox::Call> Model::Prepare(absl::Span<const gt_tensor> inputs, bool count) {
  GT_RETURN_IF_ERROR(signature_.CheckTypes(inputs));
  if (gearbox_) return gearbox_->Prepare(inputs, count);
  PlanCache::Entry plan = exact_->Find(inputs);
  if (plan == nullptr) {
    GT_ASSIGN_OR_RETURN(const Bindings bindings, signature_.Bind(ShapesOf(inputs)));
    GT_ASSIGN_OR_RETURN(plan, exact_->Get(inputs, bindings));
  }
  Gearbox::Call call;
  call.plans.push_back(std::move(plan));
  return call;
}

absl::Status Model::OpenSession(State& state) {
  GT_RETURN_IF_ERROR(budget_.AddSession(initial_state_.bytes(), LeastBytesOf(*Plans()[0])));
  absl::Cleanup undo = [this] { CloseSession(); };
  GT_RETURN_IF_ERROR(initial_state_.Create(state));
  std::move(undo).Cancel();
  return absl::OkStatus();
}

absl::Status Model::WithCaller(State& state, const Gearbox::Call& call,
                               absl::Span<const gt_tensor> inputs,
                               absl::FunctionRef<absl::Status(Caller&)> work) {
  std::unique_lock<Turn> turn;
  if (!state.blocks.empty()) {
    GT_RETURN_IF_ERROR(state.mutex.Take());
    turn = std::unique_lock(state.mutex, std::adopt_lock);
  }
  Callers::Loan loan(*callers_);
  const Plan& plan = *call.plans[0];
  if (budget_.limit() == 0) {
    loan.TryTake({plan.arena_bytes, plan.results_bytes});
  } else {
    GT_RETURN_IF_ERROR(budget_.Admit(loan, NeedOf(call, inputs), LeastBytesOf(plan)));
  }
  return work(*loan);
}

absl::Status Model::DoCall(absl::FunctionRef<absl::Status()> work) {
  if (team() == nullptr) return Cancellable(work);
  if (loaded_in_ != ForkGeneration()) {
    return absl::FailedPreconditionError(
        "the model is shared among ranks, and a forked child is not one of them");
  }
  return Cancellable([&] {
    NoteWorkIsShared();
    return team()->Do(work);
  });
}

absl::Status Model::Run(State& state, absl::Span<const gt_tensor> inputs,
                        absl::Span<gt_tensor> outputs) {
  return DoCall([&] { return RunHere(state, inputs, outputs); });
}

absl::Status Model::RunHere(State& state, absl::Span<const gt_tensor> inputs,
                            absl::Span<gt_tensor> outputs) {
  GT_REQUIRE(outputs.size() == signature_.outputs().size(), "the model has ",
             signature_.outputs().size(), " outputs, but there is room for ", outputs.size());
  GT_ASSIGN_OR_RETURN(const Gearbox::Call call, Prepare(inputs, /*count=*/true));
  calls_.fetch_add(1, std::memory_order_relaxed);
  const auto run_with = [&](Caller& caller) -> absl::Status {
    if (call.route == nullptr)
      return caller.executor.Run(*call.plans[0], inputs, state.blocks, outputs.data());
    last_was_geared_.store(call.route->pieces[0].geared, std::memory_order_relaxed);
    absl::InlinedVector<const Plan*, 2> plans;
    for (const PlanCache::Entry& plan : call.plans) plans.push_back(plan.get());
    const auto run = [&](absl::Span<const gt_tensor> on_host) {
      return caller.padder.Run(*call.route, gearbox_->batch(), plans, caller.executor, on_host,
                               state.blocks, outputs.data());
    };
    if (std::ranges::none_of(inputs, IsOnDevice)) return run(inputs);
    GT_ASSIGN_OR_RETURN(const HostCopies copies, HostCopies::Of(*plans[0], inputs));
    GT_RETURN_IF_ERROR(run(copies.inputs()));
    return copies.Return(outputs);
  };
  if (!config().update_state_in_place) return WithCaller(state, call, inputs, run_with);
  return WithCaller(state, call, inputs, [&](Caller& caller) {
    if (!call.plans[0]->steps_write_state && !state.torn) return run_with(caller);
    return UpdateInPlace(state, [&] { return run_with(caller); });
  });
}

absl::StatusOr<Profile> Model::Measure(absl::Span<const gt_tensor> inputs, int32_t repeats,
                                       bool trace_helpers) {
  Profile profile;
  GT_RETURN_IF_ERROR(DoCall([&] { return MeasureHere(inputs, repeats, trace_helpers, profile); }));
  return profile;
}

absl::Status Model::MeasureHere(absl::Span<const gt_tensor> inputs, int32_t repeats,
                                bool trace_helpers, Profile& profile) {
  GT_REQUIRE(repeats > 0, "the number of repeats must be positive");
  GT_ASSIGN_OR_RETURN(const Gearbox::Call call, Prepare(inputs, /*count=*/false));
  profile.plan = call.plans[0];
  return WithCaller(state_, call, inputs, [&](Caller& caller) -> absl::Status {
    if (call.route != nullptr) {
      GT_REQUIRE(std::ranges::none_of(inputs, IsOnDevice),
                 "a model with gears is measured on inputs in host memory");
      GT_ASSIGN_OR_RETURN(
          inputs, caller.padder.FirstInputs(*call.route, gearbox_->batch(), *profile.plan, inputs));
    }
    State copy;
    const bool copied = profile.plan->steps_write_state;
    if (copied) GT_RETURN_IF_ERROR(CopyState(state_, copy));
    std::optional<TraceRecording> recording;
    if (trace_helpers) recording.emplace();
    for (int32_t repeat = 0; repeat < repeats; ++repeat) {
      GT_RETURN_IF_ERROR(Poll());
      GT_RETURN_IF_ERROR(caller.executor.Profile(
          *profile.plan, inputs, (copied ? copy : state_).blocks, profile.runs.emplace_back()));
    }
    if (recording) profile.helpers = recording->Take();
    return absl::OkStatus();
  });
}

std::vector<PlanCache::Entry> Model::Plans() const {
  std::vector<PlanCache::Entry> plans = exact_->Plans();
  if (gearbox_) {
    const std::vector<PlanCache::Entry> geared = gearbox_->Plans();
    plans.insert(last_was_geared_ ? plans.begin() : plans.end(), geared.begin(), geared.end());
  }
  return plans;
}

ModelStats Model::Stats() const {
  const std::vector<PlanCache::Entry> plans = Plans();
  ModelStats stats = {.device = device().name(),
                      .threads = compiler_->options().threads,
                      .plans_compiled = workshop_.plans_compiled,
                      .calls = calls_,
                      .plans_cached = plans.size(),
                      .arena_bytes = plans[0]->arena_bytes,
                      .lower_bound_bytes = plans[0]->lower_bound_bytes};
  for (const auto& [op, bytes] : plans[0]->bytes_sent) stats.bytes_sent += bytes;
  if (gearbox_) stats.gears = gearbox_->Stats();
  const Held held = Count();
  stats.weights_bytes = held.weights_bytes;
  stats.plans_bytes = held.plans_bytes;
  stats.callers_bytes = callers_->bytes();
  stats.sessions_bytes = budget_.sessions_bytes();
  if (config().training) {
    absl::flat_hash_set<std::string_view> weights;
    for (const StateDict::Entry& entry : state_dict_.entries) weights.insert(entry.node);
    size_t rest = 0;
    for (const StateSpec& spec : state_specs_)
      rest += weights.contains(spec.name) ? 0 : spec.type.bytes();
    stats.training_state_bytes = rest;
    stats.weights_bytes -= rest;
  }
  return stats;
}

PlanKeeper::Held Model::Count() const {
  Held held;
  absl::flat_hash_set<const std::byte*> counted;
  const auto count = [&](const std::vector<Block>& blocks) {
    for (const Block& block : blocks) {
      if (block.device == device().accelerator() && counted.insert(block.data()).second)
        held.weights_bytes += block.size;
    }
  };
  count(state_.blocks);
  count(initial_state_.contents());
  for (const PlanCache::Entry& plan : Plans()) {
    count(plan->weights);
    held.plans_bytes += plan->own_bytes;
  }
  for (const BufferRef& buffer : workshop_.buffers) count(buffer->HeldBlocks());
  return held;
}

}  // namespace geartrain
