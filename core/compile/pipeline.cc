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
#include "core/ranks/cut.h"

namespace geartrain {
namespace {

struct Candidate {
  const Plugin* plugin;
  gt_pass table;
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
    passes.push_back({ready->first, stage, ready->second.table});
    waiting.erase(ready);
  }
  return absl::OkStatus();
}

bool IsAskedFor(const Manifest& manifest, const Config& config) {
  return Contains(config.enabled_passes, manifest.name) ||
         config.plugin_options.contains(manifest.name);
}

// A plugin whose kind is unknown may have been meant as a pass.
bool IsWanted(const Manifest& manifest, const Config& config,
              const std::vector<std::string>& backends) {
  const bool suits_target =
      manifest.backends.empty() ||
      std::ranges::find_first_of(manifest.backends, backends) != manifest.backends.end();
  return (manifest.kind == PluginKind::kPass || manifest.kind == PluginKind::kUnknown) &&
         suits_target && !Contains(config.disabled_passes, manifest.name) &&
         (!manifest.opt_in || IsAskedFor(manifest, config)) &&
         (manifest.needs_key.empty() || config.given_keys.contains(manifest.needs_key));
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
  if (stage < GT_STAGE_SPECIALIZE) return pipeline.gears;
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
    return CutNode(node, cut, environment().rank, environment().team_size());
  }

 private:
  Stage stage_;
  Graph& root_;
  Target& target_;
  const Bindings& bindings_;
};

absl::Status RunPass(const Pass& pass, Graph& graph, PassContext& context) {
  const uint64_t revision = graph.revision();
  const std::string subject = absl::StrCat("pass '", pass.name, "'");
  GT_RETURN_IF_ERROR(
      Annotate(CallPlugin(context, [&] { return pass.table.run(&graph, &context); }), subject));
  for (Node& node : graph) {
    if (node.role() != OpRole::kLoop || pass.stage < GT_STAGE_SPECIALIZE) continue;
    GraphRef body = node.body().Clone();
    const uint64_t unchanged = body->revision();
    GT_RETURN_IF_ERROR(RunPass(pass, *body, context));
    if (body->revision() != unchanged) graph.SetBody(node, std::move(body));
  }
  if (graph.revision() == revision) return absl::OkStatus();
  return Annotate(Verify(graph), subject + " left an invalid graph");
}

}  // namespace

absl::StatusOr<Pipeline> BuildPipeline(const Catalog& catalog, const Config& config,
                                       const std::vector<std::string>& backends) {
  GT_RETURN_IF_ERROR(Annotate(CheckNames(catalog, config.disabled_passes), "disabled_passes"));
  GT_RETURN_IF_ERROR(Annotate(CheckNames(catalog, config.enabled_passes), "enabled_passes"));
  std::map<Stage, Candidates> stages;
  for (const Plugin& plugin : catalog.plugins()) {
    if (!IsWanted(plugin.manifest, config, backends)) continue;
    const absl::StatusOr<gt_pass> table = LoadPass(plugin);
    if (!table.ok()) {
      if (IsAskedFor(plugin.manifest, config) || absl::IsResourceExhausted(table.status()))
        return table.status();
      GT_LOG(WARNING, "skipping the plugin '", plugin.manifest.name,
             "': ", table.status().message());
      continue;
    }
    for (const Stage stage : plugin.manifest.stages)
      stages[stage][plugin.manifest.name] = {&plugin, *table};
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
    GT_ASSIGN_OR_RETURN(const gt_pass table, LoadPass(*plugin));
    passes.push_back({plugin->manifest.name, std::ranges::max(plugin->manifest.stages), table});
  }
  return passes;
}

absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings, const PassObserver& observer) {
  for (const Pass& pass : passes) {
    const Stopwatch stopwatch;
    const uint64_t revision = graph.revision();
    const size_t size = graph.size();
    PassContext context(pass, graph, target, bindings);
    GT_RETURN_IF_ERROR(RunPass(pass, graph, context));
    const PassRun run = {pass, graph, graph.revision() != revision, size, stopwatch.seconds()};
    GT_LOG(INFO, "pass '", pass.name, "' took ", run.seconds * 1e3, " ms: ", size, " nodes to ",
           graph.size());
    if (observer) GT_RETURN_IF_ERROR(observer(run));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
