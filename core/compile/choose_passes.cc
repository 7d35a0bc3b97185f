// Chooses passes from their manifests, and orders them.
#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/compile/pipeline.h"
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
  Pass pass = {.name = plugin.manifest.name,
               .enters_bodies = plugin.manifest.enters_bodies,
               .symbolic_sizes = plugin.manifest.symbolic_sizes};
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
  // What suits a delegate may slow the device ahead of it, so the first that asks for any decides.
  bool is_decided = false;
  for (const Device* device : target.devices()) {
    suits_target = suits_target || Contains(manifest.backends, device->backend());
    is_asked_for =
        is_asked_for || (!is_decided && Contains(device->wanted_passes(), manifest.name));
    is_decided = is_decided || !device->wanted_passes().empty();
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

}  // namespace geartrain
