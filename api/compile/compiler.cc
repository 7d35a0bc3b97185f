#include "api/compile/compiler.h"

#include <algorithm>

#include "api/compile/programs.h"
#include "api/compile/state_dict.h"
#include "api/compile/trial.h"
#include "api/config/rank_config.h"
#include "api/ranks/collectives.h"
#include "api/ranks/cut.h"
#include "api/records/records.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "geartrain/kit/switches.h"

namespace geartrain {
namespace {

absl::Status CheckCanTrain(const Pipeline& pipeline, const Config& config) {
  for (const Stage stage : {GT_STAGE_DIFFERENTIATE, GT_STAGE_UPDATE}) {
    if (stage == GT_STAGE_UPDATE && !config.has_optimizer()) continue;
    if (std::ranges::count(pipeline.once, stage, &Pass::stage) > 0) continue;
    return absl::FailedPreconditionError(absl::StrCat("training needs a pass of the stage ",
                                                      StageName(stage), "; install or enable one"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::pair<Catalog, std::unique_ptr<Config>>> ReadSetup(const Options& options) {
  GT_ASSIGN_OR_RETURN(Catalog catalog, Catalog::Discover(options.plugin_dirs));
  absl::StatusOr<std::unique_ptr<Config>> config =
      Config::Parse(catalog, options.config, options.config_overrides, options.training);
  GT_RETURN_IF_ERROR(
      Annotate(config.ok() ? (*config)->CheckOptions(catalog) : config.status(), "configuration"));
  return std::pair(std::move(catalog), *std::move(config));
}

absl::StatusOr<std::unique_ptr<Compiler>> Compiler::Create(const Options& options) {
  GT_REQUIRE(options.threads >= 0, "the number of threads cannot be negative");
  GT_ASSIGN_OR_RETURN(auto setup, ReadSetup(options));
  std::unique_ptr<Compiler> compiler(
      new Compiler(options, std::move(setup.first), std::move(setup.second)));
  GT_RETURN_IF_ERROR(compiler->PlaceAmongRanks());
  return compiler;
}

absl::Status Compiler::PlaceAmongRanks() {
  World* world = nullptr;
  int64_t count = options_.planned_rank_count;
  int32_t rank = options_.planned_rank;
  if (options_.runs) {
    GT_REQUIRE(count == 0 && rank == 0, "a model that runs takes its ranks from MPI, not a plan");
    GT_ASSIGN_OR_RETURN(world, World::JoinIfEnabled(config(), catalog_));
    count = world != nullptr ? world->everyone().size : 1;
    rank = world != nullptr ? world->rank() : 0;
  }
  if (count == 0) count = FewestRanks(config());
  GT_REQUIRE(rank >= 0 && rank < count, "there is no rank ", rank, " among ", count);
  GT_RETURN_IF_ERROR(Annotate(FitToRanks(count, *config_), "configuration"));
  environment_.rank = rank;
  environment_.rank_count = static_cast<int32_t>(count);
  environment_.cut = [rank, members = team_size()](Node& node, const gt_cut& cut) {
    return CutNode(node, cut, rank, members);
  };
  if (world != nullptr && team_size() > 1) {
    NoteWorkIsShared();
    const std::scoped_lock lock(world->turn());
    team_ = std::make_unique<Team>(*world, team_size(), world->NextModelNumber());
    meetings_ = std::make_unique<CallMeetings>(*team_, ChooseCallRules());
  }
  return absl::OkStatus();
}

int32_t Compiler::team_size() const {
  return config().training() || options_.gathers_weights ? environment_.rank_count
                                                         : config().tp_size();
}

Group Compiler::stages() const {
  const int32_t count = config().pp_size() * options_.lender_stages;
  return {count, environment_.rank_count / count};
}

CallRules Compiler::ChooseCallRules() const {
  const auto sharers = static_cast<int32_t>(config().Int("cp_size") * config().tp_size());
  const auto experts = static_cast<int32_t>(config().Int("ep_size"));
  return {.input_sharers = sharers,
          .stage_ranks = team_size() / config().pp_size(),
          .shape_sharers = experts > 1 ? experts * sharers : 1,
          .in_any_order = !config().training() && !options_.gathers_weights};
}

PlanOptions Compiler::ChoosePlanOptions() const {
  const bool training = config().training();
  World* world = team_ != nullptr ? &team_->world() : nullptr;
  Accelerator* device = target_->device().accelerator();
  PlanOptions options = {
      .results_on_host = training,
      .poison_memory = config().Flag("poison_memory"),
      .state_can_be_reset = !training,
      .max_loop_iterations = static_cast<uint64_t>(config().Int("max_loop_iterations")),
      .start_collective = [=](const Node& node) { return StartKernel(node, world, device); },
      .wait_for_collective = [=] { return WaitKernel(world, device); },
      .rendezvous = meetings_.get()};
  if (device == nullptr) options.state_writes = StateWrites::kUndoably;
  if (training) options.state_writes = StateWrites::kInCommit;
  if (config().Flag("update_state_in_place")) options.state_writes = StateWrites::kAlways;
  return options;
}

absl::StatusOr<Pipeline> Compiler::ChoosePasses() const {
  PassChoice choice = {config().List<std::string>("enabled_passes"),
                       config().List<std::string>("disabled_passes")};
  for (const std::string& name : config().PluginsWithOptions()) {
    if (catalog_.Find(PluginKind::kPass, name).ok()) choice.enabled.push_back(name);
  }
  return BuildPipeline(catalog_, choice, *target_);
}

absl::Status Compiler::OpenDevice(IfAbsent if_absent) {
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Device> device,
                      Device::Open(catalog_, options_.device, options_.threads, if_absent));
  absl::StatusOr<std::unique_ptr<Device>> delegate = nullptr;
  if (!device->delegate().empty())
    delegate = Device::Open(catalog_, device->delegate(), options_.threads);
  GT_RETURN_IF_ERROR(Annotate(delegate.status(), "the delegate of '" + device->backend() + "'"));
  GT_REQUIRE(*delegate == nullptr || (*delegate)->accelerator() == nullptr, "the delegate of '",
             device->backend(), "' must run on host memory");
  environment_.backend = device->backend();
  environment_.device = device->name();
  target_ = std::make_unique<Target>(catalog_, environment_, std::move(device),
                                     *std::move(delegate), options_.threads);
  plan_options_ = ChoosePlanOptions();
  return absl::OkStatus();
}

absl::StatusOr<Program> Compiler::Import(const std::string& path) const {
  return ImportChosenProgram(*this, environment_, path);
}

absl::Status Compiler::CheckWorkIsShared(const Graph& graph) const {
  // Each rank would quietly train a model of its own.
  if (config().training() && team_size() > RanksPerPart(config()) &&
      !HasRecords<record::GradientsAveraged>(graph)) {
    return absl::FailedPreconditionError(
        "training on several ranks needs a pass that averages the gradients; install or enable "
        "one");
  }
  GT_ASSIGN_OR_RETURN(const auto done, ReadRecords<record::SplitDone>(graph));
  for (const char* key : {"pp_size", "microbatches", "cp_size", "ep_size"}) {
    if (config().Int(key) == 1 || std::ranges::count(done, key, &record::SplitDone::key) > 0)
      continue;
    return absl::FailedPreconditionError(
        absl::StrCat(key, " needs its pass; install or enable it"));
  }
  for (const Node& node : graph) {
    if (!node.Has(GT_TRAIT_COLLECTIVE) || ChannelOf(node).kind != kTransfers ||
        target_->device().accelerator() == nullptr)
      continue;
    return absl::UnimplementedError(
        absl::StrCat("pp_size, ep_size and Muon under FSDP run on the CPU only, since '",
                     target_->device().name(), "' has no ", node.def->name));
  }
  return absl::OkStatus();
}

absl::Status Compiler::Prepare(Graph& graph) {
  GT_ASSIGN_OR_RETURN(pipeline_, ChoosePasses());
  if (config().training()) {
    GT_RETURN_IF_ERROR(CheckCanTrain(pipeline_, config()));
    GT_ASSIGN_OR_RETURN(const StateDict weights, StateDict::Of(graph));
    GT_RETURN_IF_ERROR(TurnWeightsIntoState(graph, weights));
  }
  EraseRecords<record::Cut, record::GradientsAveraged, record::AddedState, record::SplitDone,
               record::WeightStages>(graph);
  graph.metadata().erase(kSwitchesKey);
  TrialRunner runner(*this);
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.once, graph, *target_, {}, observer_));
  GT_RETURN_IF_ERROR(CheckWorkIsShared(graph));
  // Padding is trimmed on the host.
  GT_ASSIGN_OR_RETURN(const auto trimmed, ReadRecords<record::ResultSize>(graph));
  if (!trimmed.empty()) plan_options_.results_on_host = true;
  // A call that finds too little room starts again.
  GT_ASSIGN_OR_RETURN(const auto rooms, ReadRecords<record::Room>(graph));
  GT_REQUIRE(rooms.empty() || (team_size() == 1 && !config().Flag("update_state_in_place")),
             "among ranks, and with update_state_in_place, a size that depends on data needs a "
             "bound; give it one with torch._check(size <= limit)");
  GT_ASSIGN_OR_RETURN(collective_count_, NumberCollectives(graph, team_size()));
  return absl::OkStatus();
}

absl::Status Compiler::RunGearPasses(Graph& graph) {
  return RunPasses(pipeline_.padding, graph, *target_, {}, observer_);
}

absl::Status Compiler::Optimize(Graph& graph, const Bindings& bindings) {
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.specialize, graph, *target_, bindings, observer_));
  GT_RETURN_IF_ERROR(CheckFixed(graph));
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.per_plan, graph, *target_, bindings, observer_));
  GT_RETURN_IF_ERROR(CheckCollectiveOrder(graph, collective_count_));
  return CheckFixed(graph);
}

}  // namespace geartrain
