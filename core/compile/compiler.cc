#include "core/compile/compiler.h"

#include <algorithm>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/compile/state_dict.h"
#include "core/config/rank_config.h"
#include "core/ranks/collectives.h"
#include "core/ranks/cut.h"

namespace geartrain {
namespace {

// Without the pass that leaves this, each rank would quietly train a model of its own.
constexpr char kAveragedNote[] = "gradients.averaged";

absl::Status ResolveAllOptions(const Catalog& catalog, Environment& environment) {
  const auto& given = environment.config.plugin_options;
  std::vector<std::string> names;
  for (const Plugin& plugin : catalog.plugins()) {
    const std::string& name = names.emplace_back(plugin.manifest.name);
    const auto chosen = given.find(name);
    if (chosen != given.end()) GT_RETURN_IF_ERROR(plugin.error);
    if (!plugin.error.ok()) continue;
    absl::StatusOr<Settings> options =
        ResolveOptions(plugin.manifest, chosen != given.end() ? chosen->second : Settings());
    GT_RETURN_IF_ERROR(Annotate(options.status(), name));
    environment.options[name] = *std::move(options);
  }
  for (const auto& [name, options] : given) {
    GT_REQUIRE(std::ranges::count(names, name) > 0, "there is no plugin named '", name, "'",
               SuggestNearest(name, names));
  }
  return absl::OkStatus();
}

void RefuseAbsentWeights(Program& program) {
  for (const Node& node : *program.graph) {
    if ((node.role() != OpRole::kConstant && node.role() != OpRole::kState) ||
        !node.data().absent())
      continue;
    program.refusals.push_back({"weight " + node.String("name"),
                                "it has no values, as on the meta device; export with real "
                                "weights",
                                node.source});
  }
}

absl::Status CheckCanTrain(const Pipeline& pipeline, const Config& config) {
  for (const Stage stage : {GT_STAGE_DIFFERENTIATE, GT_STAGE_UPDATE}) {
    if (stage == GT_STAGE_UPDATE && !config.has_optimizer) continue;
    if (std::ranges::count(pipeline.once, stage, &Pass::stage) > 0) continue;
    return absl::FailedPreconditionError(absl::StrCat("training needs a pass of the stage ",
                                                      StageName(stage), "; install or enable one"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckFixed(const Graph& graph) {
  for (const Node& node : graph) {
    if (node.role() == OpRole::kLoop) GT_RETURN_IF_ERROR(CheckFixed(node.body()));
    if (node.fixed()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "the model has dynamic shapes, but no pass of the stage ", StageName(GT_STAGE_SPECIALIZE),
        " fixed the sizes of ", node.Describe(), "; install or enable one"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Compiler>> Compiler::Create(const Options& options) {
  GT_REQUIRE(options.threads >= 0, "the number of threads cannot be negative");
  absl::StatusOr<Config> config =
      ParseConfig(options.config, options.config_overrides, options.training);
  if (!config.ok()) return Annotate(config.status(), "configuration");
  GT_ASSIGN_OR_RETURN(Catalog catalog, Catalog::Discover(options.plugin_dirs));
  Environment environment = {*std::move(config)};
  GT_RETURN_IF_ERROR(
      Annotate(ResolveAllOptions(catalog, environment), "configuration: plugin_options"));
  std::unique_ptr<Compiler> compiler(
      new Compiler(options, std::move(environment), std::move(catalog)));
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
  GT_RETURN_IF_ERROR(Annotate(FitToRanks(count, environment_.config), "configuration"));
  environment_.rank = rank;
  environment_.rank_count = static_cast<int32_t>(count);
  if (world != nullptr && environment_.team_size() > 1) {
    NoteWorkIsShared();
    const std::scoped_lock lock(world->turn());
    team_ = std::make_unique<Team>(*world, environment_.team_size(), world->NextModelNumber());
  }
  return absl::OkStatus();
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
                                     *std::move(delegate), options_.threads, team_.get());
  return absl::OkStatus();
}

absl::StatusOr<Program> Compiler::Import(const std::string& path) const {
  absl::StatusOr<Program> program;
  LetPluginPoll([&] { program = geartrain::Import(path, catalog_, environment_); });
  if (program.ok() && !options_.plans_only) RefuseAbsentWeights(*program);
  if (program.ok() && program->refusals.empty() && !config().weights.empty()) {
    GT_RETURN_IF_ERROR(Annotate(
        LoadWeights(config().weights, config().weights_prefix, *program->graph), config().weights));
  }
  // A front end may have named the file already.
  if (program.ok() || program.status().message().starts_with(path + ":")) return program;
  return Annotate(program.status(), path);
}

absl::Status Compiler::Prepare(Graph& graph) {
  GT_ASSIGN_OR_RETURN(pipeline_, BuildPipeline(catalog_, config(), target_->backends()));
  if (config().training) {
    GT_RETURN_IF_ERROR(CheckCanTrain(pipeline_, config()));
    GT_RETURN_IF_ERROR(TurnWeightsIntoState(graph));
  }
  graph.metadata().erase(kCutsNote);
  graph.metadata().erase(kAveragedNote);
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.once, graph, *target_, {}, observer_));
  if (environment_.team_size() > config().tp_size && !graph.metadata().contains(kAveragedNote)) {
    return absl::FailedPreconditionError(
        "training on several ranks needs a pass that averages the gradients; install or enable "
        "one");
  }
  GT_ASSIGN_OR_RETURN(collective_count_, NumberCollectives(graph, environment_.team_size()));
  return absl::OkStatus();
}

absl::Status Compiler::RunGearPasses(Graph& graph) {
  return RunPasses(pipeline_.gears, graph, *target_, {}, observer_);
}

absl::Status Compiler::Optimize(Graph& graph, const Bindings& bindings) {
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.specialize, graph, *target_, bindings, observer_));
  GT_RETURN_IF_ERROR(CheckFixed(graph));
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.per_plan, graph, *target_, bindings, observer_));
  GT_RETURN_IF_ERROR(CheckCollectiveOrder(graph, collective_count_));
  return CheckFixed(graph);
}

}  // namespace geartrain
