#include "api/c_api/reports.h"

#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "api/c_api/json.h"
#include "core/base/status.h"
#include "core/plugin/device_choice.h"
#include "core/plugin/library.h"

namespace geartrain {
namespace {

absl::StatusOr<Json> CallJson(const std::string& text) {
  if (text.empty()) return Json();
  // Printing recurses, so the depth is limited here.
  constexpr int kMaxDepth = 512;
  bool too_deep = false;
  const auto watch = [&](int depth, Json::parse_event_t, Json&) {
    too_deep = too_deep || depth > kMaxDepth;
    return !too_deep;
  };
  Json call = Json::parse(text, watch, /*allow_exceptions=*/false);
  GT_REQUIRE(!too_deep && !call.is_discarded(),
             "the metadata 'call' is not JSON, or is nested too deeply");
  return call;
}

Json LabelledTensorJson(const std::string& name, const Type& type, const SizeLabels& labels) {
  Json tensor = TensorJson(name, type);
  Json sizes = Json::array();
  for (const Dim size : type.shape)
    sizes.push_back(size.fixed() ? Json(size.raw()) : Json(labels.Of(size)));
  if (sizes != tensor["shape"]) tensor["labelled_shape"] = std::move(sizes);
  return tensor;
}

absl::StatusOr<Json> SignatureJson(const Signature& signature) {
  Json report = {{"inputs", Json::array()}, {"outputs", Json::array()}, {"symbols", Json::array()}};
  const SizeLabels& labels = signature.size_labels();
  for (const InputSpec& input : signature.inputs()) {
    Json& entry = report["inputs"].emplace_back(LabelledTensorJson(input.name, input.type, labels));
    entry["example"] = ShapeJson(input.example);
    entry["mutated"] = input.mutated;
  }
  for (size_t i = 0; i < signature.result_count(); ++i) {
    Json& entry = report["outputs"].emplace_back(
        LabelledTensorJson(absl::StrCat("output_", i), signature.outputs()[i], labels));
    for (int axis = 0; axis < signature.outputs()[i].rank(); ++axis) {
      const std::string text = signature.result_sizes().TextOf(i, axis);
      if (text.empty()) continue;
      if (!entry.contains("bounds")) entry["bounds"] = entry["shape"];
      entry["shape"][axis] = text;
      if (entry.contains("labelled_shape")) entry["labelled_shape"][axis] = text;
    }
    if (const std::string label = signature.result_labels().Of(i); !label.empty())
      entry["label"] = label;
  }
  for (const Dim symbol : signature.symbols()) {
    const Interval range = symbol.bounds();
    report["symbols"].push_back({{"name", symbol.text()},
                                 {"min", range.min},
                                 {"max", range.max == INT64_MAX ? Json() : Json(range.max)}});
    if (labels.Of(symbol) != symbol.text()) report["symbols"].back()["label"] = labels.Of(symbol);
  }
  GT_ASSIGN_OR_RETURN(Json call, CallJson(signature.call()));
  report["call"] = std::move(call);
  return report;
}

Json RefusalsJson(const std::vector<Refusal>& refusals) {
  Json list = Json::array();
  for (const Refusal& refusal : refusals) {
    list.push_back(
        WithSource({{"what", refusal.what}, {"reason", refusal.reason}}, refusal.source));
  }
  return list;
}

// Tied weights are listed under each name, and counted once.
void AddWeights(const Graph& graph, Json& report) {
  Json weights = Json::array();
  absl::flat_hash_set<const Buffer*> counted;
  size_t total = 0;
  for (const Node& node : graph) {
    if (node.role() != OpRole::kConstant && node.role() != OpRole::kState) continue;
    if (node.String("name").empty()) continue;
    weights.emplace_back(TensorJson(node.String("name"), node.result_type()))["bytes"] =
        node.data().size();
    if (counted.insert(&node.data()).second) total += node.data().size();
  }
  report["weights"] = std::move(weights);
  report["weights_bytes"] = total;
}

void AddOpCounts(const Program& program, Json& report) {
  std::map<std::string, size_t> ops;
  std::map<std::string, size_t> source_ops;
  absl::flat_hash_set<const Source*> seen;
  const auto count_source = [&](const Source* source) {
    const char* target = SourceValue(source, "target");
    if (*target != '\0' && seen.insert(source).second) ++source_ops[target];
  };
  for (const Node& node : *program.graph) {
    ++ops[node.def->name];
    count_source(node.source);
  }
  for (const Refusal& refusal : program.refusals) count_source(refusal.source);
  report["nodes"] = program.graph->size();
  report["ops"] = ops;
  report["source_ops"] = source_ops;
}

Json KeysJson(const std::vector<KeyDef>& keys) {
  Json all = Json::array();
  for (const KeyDef& key : keys) {
    Json defaults = Json::array();
    for (const SettingElement& element : key.defaults) {
      std::visit([&](const auto& value) { defaults.push_back(value); }, element);
    }
    if (!key.repeated) defaults = defaults.empty() ? Json() : Json(defaults[0]);
    Json& entry = all.emplace_back(Json{{"name", key.name},
                                        {"type", KeyTypeName(key.type)},
                                        {"default", std::move(defaults)},
                                        {"description", key.description}});
    if (!key.choices.empty()) entry["choices"] = key.choices;
    if (!key.for_types.empty()) entry["for_types"] = key.for_types;
    if (!key.keys.empty()) entry["keys"] = KeysJson(key.keys);
  }
  return all;
}

void AddDevices(const Plugin& plugin, Json& report) {
  const std::string& backend = plugin.manifest.name;
  const absl::StatusOr<gt_backend> table = LoadBackend(plugin);
  const int32_t count = table.ok() ? table->device_count() : 0;
  if (count <= 0) {
    const std::string reason =
        table.ok() ? AbsenceOf(*table) : std::string(table.status().message());
    report["unavailable"].push_back({{"backend", backend}, {"reason", reason}});
  }
  for (int32_t index = 0; index < count; ++index) {
    const char* text =
        table->device_description != nullptr ? table->device_description(index) : nullptr;
    report["devices"].push_back({{"name", DeviceName(backend, index)},
                                 {"backend", backend},
                                 {"index", index},
                                 {"description", text != nullptr ? text : ""},
                                 {"fallback", plugin.manifest.fallback}});
  }
}

}  // namespace

absl::StatusOr<std::string> SignatureReport(const Signature& signature) {
  GT_ASSIGN_OR_RETURN(const Json report, SignatureJson(signature));
  return Dump(report);
}

std::string MemoryReport(const ModelStats& stats) {
  Json report = {{"weights_bytes", stats.weights_bytes},
                 {"arena_bytes", stats.arena_bytes},
                 {"lower_bound_bytes", stats.lower_bound_bytes}};
  if (stats.training_state_bytes) report["training_state_bytes"] = *stats.training_state_bytes;
  report["plans_bytes"] = stats.plans_bytes;
  report["callers_bytes"] = stats.callers_bytes;
  report["sessions_bytes"] = stats.sessions_bytes;
  report["held_bytes"] = stats.weights_bytes + stats.training_state_bytes.value_or(0) +
                         stats.plans_bytes + stats.callers_bytes + stats.sessions_bytes;
  if (stats.bytes_sent > 0) report["bytes_sent"] = stats.bytes_sent;
  return Dump(report);
}

std::string StatsReport(const ModelStats& stats) {
  Json report = {{"plans_compiled", stats.plans_compiled},
                 {"plans_cached", stats.plans_cached},
                 {"calls", stats.calls},
                 {"calls_together", stats.calls_together},
                 {"plans_bound", stats.plans_bound},
                 {"device", stats.device},
                 {"threads", stats.threads}};
  if (!stats.gears) return Dump(report);
  report["exact_calls"] = stats.gears->exact_calls;
  report["gears"] = Json::array();
  for (const auto& [sizes, use] : stats.gears->gears) {
    if (use.hits == 0) continue;
    const auto padding = static_cast<double>(use.padded_elements - use.real_elements);
    report["gears"].push_back(
        {{"sizes", sizes},
         {"hits", use.hits},
         {"real_elements", use.real_elements},
         {"padded_elements", use.padded_elements},
         {"waste", padding > 0 ? padding / static_cast<double>(use.padded_elements) : 0.0}});
  }
  return Dump(report);
}

std::string CheckReport(const Support& support) {
  Json fallback = Json::array();
  for (const Node* node : support.fallback)
    fallback.push_back(WithSource({{"op", node->def->name}}, node->source));
  return Dump({{"ok", support.program.refusals.empty()},
               {"unsupported", RefusalsJson(support.program.refusals)},
               {"fallback", std::move(fallback)}});
}

absl::StatusOr<std::string> InspectReport(const Program& program) {
  const absl::StatusOr<Signature> signature = Signature::Of(*program.graph);
  // A graph with refusals may have symbols that depend on data.
  if (program.refusals.empty() && !signature.ok()) return signature.status();
  GT_ASSIGN_OR_RETURN(Json report, SignatureJson(signature.value_or(Signature())));
  report["producer"] = program.graph->MetadataValue("producer");
  AddWeights(*program.graph, report);
  AddOpCounts(program, report);
  report["unsupported"] = RefusalsJson(program.refusals);
  return Dump(report);
}

std::string VerifyReport(const Verdict& verdict) {
  Json divergence;
  if (const std::optional<Divergence>& found = verdict.divergence) {
    divergence = WithSource({{"symptom", found->symptom},
                             {"pass", found->pass},
                             {"backend", found->backend},
                             {"kernel", found->kernel},
                             {"detail", found->detail},
                             {"op", found->op}},
                            found->source);
  }
  return Dump({{"ok", !verdict.divergence},
               {"tolerance", verdict.tolerance},
               {"rounds", verdict.rounds},
               {"divergence", std::move(divergence)}});
}

std::string PluginsReport(const Catalog& catalog) {
  Json plugins = Json::array();
  for (const Plugin& plugin : catalog.plugins()) {
    const Manifest& manifest = plugin.manifest;
    Json stages = Json::array();
    for (const Stage stage : manifest.stages) stages.push_back(StageName(stage));
    const absl::Status status = CheckLoads(plugin);
    plugins.push_back({{"name", manifest.name},
                       {"version", manifest.version},
                       {"kind", KindName(manifest.kind)},
                       {"description", manifest.description},
                       {"stages", std::move(stages)},
                       {"opt_in", manifest.opt_in},
                       {"operators", manifest.operators},
                       {"options", KeysJson(manifest.options)},
                       {"keys", KeysJson(manifest.keys)},
                       {"manifest", plugin.manifest_path},
                       {"library", plugin.library_path},
                       {"error", status.ok() ? Json() : Json(status.message())}});
  }
  return Dump({{"search_path", catalog.search_path()}, {"plugins", std::move(plugins)}});
}

std::string DevicesReport(const Catalog& catalog) {
  Json report = {{"devices", Json::array()}, {"default", nullptr}, {"unavailable", Json::array()}};
  for (const Plugin* plugin : catalog.OfKind(PluginKind::kBackend)) {
    const size_t first = report["devices"].size();
    AddDevices(*plugin, report);
    if (first == report["devices"].size() || !report["default"].is_null()) continue;
    const absl::StatusOr<gt_backend> table = LoadBackend(*plugin);
    if (table.ok() && !ObjectionToAuto(*plugin, *table))
      report["default"] = report["devices"][first]["name"];
  }
  return Dump(report);
}

}  // namespace geartrain
