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
    passes.push_back({ready->first, ready->second.table});
    waiting.erase(ready);
  }
  return absl::OkStatus();
}

// A plugin whose kind is unknown may have been meant as a pass.
bool IsWanted(const Manifest& manifest, const Config& config, std::string_view backend) {
  return (manifest.kind == PluginKind::kPass || manifest.kind == PluginKind::kUnknown) &&
         !Contains(config.disabled_passes, manifest.name) &&
         (manifest.backends.empty() || Contains(manifest.backends, backend));
}

absl::Status CheckDisabled(const Catalog& catalog, const Config& config) {
  for (const std::string& name : config.disabled_passes) {
    const bool known = std::ranges::any_of(catalog.plugins(), [&](const Plugin& plugin) {
      return plugin.manifest.name == name &&
             (plugin.manifest.kind == PluginKind::kPass || !plugin.error.ok());
    });
    if (!known) return Annotate(catalog.NotFoundError(PluginKind::kPass, name), "disabled_passes");
  }
  return absl::OkStatus();
}

class PassContext : public Context {
 public:
  PassContext(Target& target, const Bindings& bindings)
      : Context(target.config(), target.device().backend()), target_(target), bindings_(bindings) {}

  Dim Bind(Dim size) const override { return size.Substitute(bindings_); }
  bool Supports(const Node& node) override {
    return node.fixed() && (!NeedsKernel(node) || target_.device().Supports(node));
  }
  absl::StatusOr<std::vector<BufferRef>> Evaluate(const Node& node) override {
    return target_.Evaluate(node);
  }

 private:
  Target& target_;
  const Bindings& bindings_;
};

}  // namespace

absl::StatusOr<Pipeline> BuildPipeline(const Catalog& catalog, const Config& config,
                                       std::string_view backend) {
  GT_RETURN_IF_ERROR(CheckDisabled(catalog, config));
  std::map<Stage, Candidates> stages;
  for (const Plugin& plugin : catalog.plugins()) {
    if (!IsWanted(plugin.manifest, config, backend)) continue;
    const absl::StatusOr<gt_pass> table = LoadPass(plugin);
    if (!table.ok()) {
      GT_LOG(WARNING, "skipping the plugin '", plugin.manifest.name,
             "': ", table.status().message());
      continue;
    }
    for (const Stage stage : plugin.manifest.stages)
      stages[stage][plugin.manifest.name] = {&plugin, *table};
  }
  Pipeline pipeline;
  for (const auto& [stage, candidates] : stages) {
    std::vector<Pass>* passes = &pipeline.specialize;
    if (stage != kSpecializeStage)
      passes = stage < kSpecializeStage ? &pipeline.once : &pipeline.per_plan;
    GT_RETURN_IF_ERROR(AppendInOrder(candidates, stage, *passes));
  }
  return pipeline;
}

absl::StatusOr<std::vector<Pass>> FindPasses(const Catalog& catalog, std::string_view names) {
  std::vector<Pass> passes;
  for (const std::string_view name : absl::StrSplit(names, ',', absl::SkipWhitespace())) {
    GT_ASSIGN_OR_RETURN(const Plugin* plugin,
                        catalog.Find(PluginKind::kPass, absl::StripAsciiWhitespace(name)));
    GT_ASSIGN_OR_RETURN(const gt_pass table, LoadPass(*plugin));
    passes.push_back({plugin->manifest.name, table});
  }
  return passes;
}

absl::Status RunPasses(const std::vector<Pass>& passes, Graph& graph, Target& target,
                       const Bindings& bindings) {
  for (const Pass& pass : passes) {
    const Stopwatch stopwatch;
    const uint64_t revision = graph.revision();
    const size_t size = graph.size();
    const std::string subject = absl::StrCat("pass '", pass.name, "'");
    PassContext context(target, bindings);
    GT_RETURN_IF_ERROR(
        Annotate(CallPlugin(context, [&] { return pass.table.run(&graph, &context); }), subject));
    if (graph.revision() != revision)
      GT_RETURN_IF_ERROR(Annotate(Verify(graph), subject + " left an invalid graph"));
    GT_LOG(INFO, subject, " took ", stopwatch.milliseconds(), " ms: ", size, " nodes to ",
           graph.size());
  }
  return absl::OkStatus();
}

}  // namespace geartrain
