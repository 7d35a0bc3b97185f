#include "core/compile/pipeline.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/ops/ops.h"
#include "core/plugin/host.h"
#include "core/plugin/library.h"

namespace geartrain {
namespace {

struct Candidate {
  const Plugin* plugin;
  Pass pass;
};

// The passes of one stage, by name.
using Candidates = std::map<std::string, Candidate>;

bool Contains(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

const Plugin* FindPredecessor(const Candidates& waiting, const Plugin& plugin) {
  for (const auto& [name, other] : waiting) {
    if (Contains(plugin.manifest.after, name) ||
        Contains(other.plugin->manifest.before, plugin.manifest.name)) {
      return other.plugin;
    }
  }
  return nullptr;
}

// Every waiting pass has a predecessor, so following them must come round.
absl::Status CycleError(const Candidates& waiting, Stage stage) {
  std::vector<const Plugin*> path;
  const Plugin* next = waiting.begin()->second.plugin;
  for (; std::ranges::count(path, next) == 0; next = FindPredecessor(waiting, *next))
    path.push_back(next);
  path.erase(path.begin(), std::ranges::find(path, next));
  const auto append = [](std::string* text, const Plugin* plugin) {
    absl::StrAppend(text, plugin->manifest.name, " (", plugin->manifest_path, ")");
  };
  return absl::FailedPreconditionError(absl::StrCat(
      "the passes of stage ", StageName(stage), " are ordered in a cycle: ",
      absl::StrJoin(path, " runs after ", append), " runs after ", next->manifest.name));
}

absl::Status AppendInOrder(Candidates waiting, Stage stage, std::vector<Pass>& passes) {
  while (!waiting.empty()) {
    const auto ready = std::ranges::find_if(waiting, [&](const auto& entry) {
      return FindPredecessor(waiting, *entry.second.plugin) == nullptr;
    });
    if (ready == waiting.end()) return CycleError(waiting, stage);
    passes.push_back(ready->second.pass);
    waiting.erase(ready);
  }
  return absl::OkStatus();
}

absl::StatusOr<Pass> Load(const Plugin& plugin) {
  Pass pass = {.name = plugin.manifest.name, .enters_bodies = plugin.manifest.enters_bodies};
  GT_ASSIGN_OR_RETURN(pass.table, LoadPass(plugin));
  GT_ASSIGN_OR_RETURN(pass.known_dtypes, KnownDtypes(plugin));
  return pass;
}

Pass ForStage(Pass pass, Stage stage) {
  pass.stage = stage;
  pass.enters_bodies = pass.enters_bodies || stage >= GT_STAGE_SPECIALIZE;
  return pass;
}

// A plugin whose kind is unknown may have been meant as a pass.
bool IsWanted(const Manifest& manifest, const PassChoice& choice, const Target& target) {
  bool suits_target = manifest.backends.empty();
  bool is_asked_for = Contains(choice.enabled, manifest.name);
  for (const Device* device : target.devices()) {
    suits_target = suits_target || Contains(manifest.backends, device->backend());
    is_asked_for = is_asked_for || Contains(device->wanted_passes(), manifest.name);
  }
  return (manifest.kind == PluginKind::kPass || manifest.kind == PluginKind::kUnknown) &&
         suits_target && !Contains(choice.disabled, manifest.name) &&
         (!manifest.opt_in || is_asked_for) &&
         (manifest.needs_key.empty() || target.environment().settings.IsSet(manifest.needs_key));
}

absl::Status CheckNames(const Catalog& catalog, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const bool known = std::ranges::any_of(catalog.plugins(), [&](const Plugin& plugin) {
      return plugin.manifest.name == name &&
             (plugin.manifest.kind == PluginKind::kPass || !plugin.error.ok());
    });
    if (!known) return catalog.NotFoundError(PluginKind::kPass, name);
  }
  return absl::OkStatus();
}

std::vector<Pass>& PartFor(Stage stage, Pipeline& pipeline) {
  if (stage < GT_STAGE_GEARS) return pipeline.once;
  if (stage < GT_STAGE_SPECIALIZE) return pipeline.padding;
  return stage == GT_STAGE_SPECIALIZE ? pipeline.specialize : pipeline.per_plan;
}

class PassContext : public Context {
 public:
  PassContext(const Pass& pass, Graph& root, Target& target, const Bindings& bindings)
      : Context(target.environment(), pass.name),
        stage_(pass.stage),
        root_(root),
        target_(target),
        bindings_(bindings) {}

  gt_stage stage() const override { return stage_; }
  Graph* noted_graph() const override { return &root_; }
  Dim Bind(Dim size) const override { return size.Substitute(bindings_); }
  bool Supports(const Node& node) override {
    return node.fixed() && (!NeedsKernel(node) || target_.Taker(node) != nullptr);
  }
  absl::StatusOr<std::vector<BufferRef>> Evaluate(const Node& node) override {
    return target_.Evaluate(node);
  }
  absl::StatusOr<Node*> Cut(Node& node, const gt_cut& cut) override {
    if (stage_ >= GT_STAGE_GEARS || node.graph != &root_) return Context::Cut(node, cut);
    return environment().cut(node, cut);
  }

 private:
  Stage stage_;
  Graph& root_;
  Target& target_;
  const Bindings& bindings_;
};

absl::Status RunPass(const Pass& pass, Graph& graph, PassContext& context);

absl::Status RunOnBodies(const Pass& pass, Graph& graph, PassContext& context) {
  if (!pass.enters_bodies) return absl::OkStatus();
  for (Node& node : graph) {
    for (size_t i = 0; node.Has(GT_TRAIT_CONTROL_FLOW) && i < node.attributes.size(); ++i) {
      const auto* frozen = std::get_if<GraphRef>(&node.attributes[i]);
      if (frozen == nullptr) continue;
      GraphRef body = (*frozen)->Clone();
      const uint64_t unchanged = body->revision();
      const absl::Status status = RunPass(pass, *body, context);
      // Sizes need only suit the branch that is taken, so the pass decides when it sees the node.
      if (pass.stage == GT_STAGE_SPECIALIZE && node.role() == OpRole::kCase &&
          absl::IsInvalidArgument(status)) {
        continue;
      }
      GT_RETURN_IF_ERROR(status);
      if (body->revision() != unchanged) graph.ReplaceBody(node, i, std::move(body));
    }
  }
  return absl::OkStatus();
}

absl::Status RunPass(const Pass& pass, Graph& graph, PassContext& context) {
  const uint64_t revision = graph.revision();
  const std::string subject = absl::StrCat("pass '", pass.name, "'");
  // The types of a node's results follow from its bodies, so their sizes are fixed first. Other
  // passes may move something into a body, which they then get to see there.
  const bool bodies_first = pass.stage == GT_STAGE_SPECIALIZE;
  if (bodies_first) GT_RETURN_IF_ERROR(RunOnBodies(pass, graph, context));
  GT_RETURN_IF_ERROR(
      Annotate(CallPlugin(context, [&] { return pass.table.run(&graph, &context); }), subject));
  if (!bodies_first) GT_RETURN_IF_ERROR(RunOnBodies(pass, graph, context));
  if (graph.revision() == revision) return absl::OkStatus();
  return Annotate(Verify(graph), subject + " left an invalid graph");
}

absl::Status CheckDtypes(const Pass& pass, const Graph& graph) {
  if (pass.known_dtypes == sdk::AllDtypeBits()) return absl::OkStatus();
  for (const Node& node : graph)
    GT_RETURN_IF_ERROR(CheckKnowsDtypes(pass.name, pass.known_dtypes, node));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Pipeline> BuildPipeline(const Catalog& catalog, const PassChoice& choice,
                                       const Target& target) {
  GT_RETURN_IF_ERROR(Annotate(CheckNames(catalog, choice.disabled), "disabled_passes"));
  GT_RETURN_IF_ERROR(Annotate(CheckNames(catalog, choice.enabled), "enabled_passes"));
  std::map<Stage, Candidates> stages;
  for (const Plugin& plugin : catalog.plugins()) {
    if (!IsWanted(plugin.manifest, choice, target)) continue;
    const absl::StatusOr<Pass> pass = Load(plugin);
    if (!pass.ok()) {
      if (Contains(choice.enabled, plugin.manifest.name) ||
          absl::IsResourceExhausted(pass.status()))
        return pass.status();
      GT_LOG(WARNING, "skipping the plugin '", plugin.manifest.name,
             "': ", pass.status().message());
      continue;
    }
    for (const Stage stage : plugin.manifest.stages)
      stages[stage][plugin.manifest.name] = {&plugin, ForStage(*pass, stage)};
  }
  Pipeline pipeline;
  for (const auto& [stage, candidates] : stages) {
    GT_RETURN_IF_ERROR(AppendInOrder(candidates, stage, PartFor(stage, pipeline)));
  }
  return pipeline;
}

absl::StatusOr<std::vector<Pass>> FindPasses(const Catalog& catalog, std::string_view names) {
  std::vector<Pass> passes;
  for (const std::string_view name : absl::StrSplit(names, ',', absl::SkipWhitespace())) {
    GT_ASSIGN_OR_RETURN(const Plugin* plugin,
                        catalog.Find(PluginKind::kPass, absl::StripAsciiWhitespace(name)));
    GT_ASSIGN_OR_RETURN(const Pass pass, Load(*plugin));
    passes.push_back(ForStage(pass, std::ranges::max(plugin->manifest.stages)));
  }
  return passes;
}

absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings, const PassObserver& observer) {
  for (const Pass& pass : passes) {
    const Stopwatch stopwatch;
    const uint64_t revision = graph.revision();
    const size_t size = graph.size();
    GT_RETURN_IF_ERROR(CheckDtypes(pass, graph));
    PassContext context(pass, graph, target, bindings);
    GT_RETURN_IF_ERROR(RunPass(pass, graph, context));
    const PassRun run = {pass, graph, graph.revision() != revision, size, stopwatch.seconds()};
    GT_LOG(INFO, "pass '", pass.name, "' took ", run.seconds * 1e3, " ms: ", size, " nodes to ",
           graph.size());
    if (observer) GT_RETURN_IF_ERROR(observer(run));
  }
  return absl::OkStatus();
}

absl::Status CheckFixed(const Graph& graph) {
  for (const Node& node : graph) {
    if (node.Has(GT_TRAIT_CONTROL_FLOW)) {
      for (const Graph* body : node.bodies()) GT_RETURN_IF_ERROR(CheckFixed(*body));
    }
    if (node.fixed()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "the model has dynamic shapes, but no pass of the stage ", StageName(GT_STAGE_SPECIALIZE),
        " fixed the sizes of ", node.Describe(), "; install or enable one"));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
