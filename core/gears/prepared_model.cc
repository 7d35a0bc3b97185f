#include "core/gears/prepared_model.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

// The core and the passes exchange notes, which docs/gears.md lists.
namespace geartrain {
namespace {

// A file's own metadata must not pass for a proof.
void EraseNotes(Graph& graph) {
  std::erase_if(graph.metadata(), [](const auto& entry) {
    return entry.first.starts_with("gears.") || entry.first.starts_with("rows.");
  });
}

absl::StatusOr<GearAxes> AskAboutRows(const Config& config, Graph& graph) {
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(graph));
  SizeChecks sizes;
  sizes.AddSizes(graph);
  GT_ASSIGN_OR_RETURN(GearAxes axes, ChooseAxes(config.gear_rules, signature, sizes));
  if (axes.batch && config.training)
    axes.batch->obstacle = "the loss of a training step joins the rows";
  if (axes.batch && axes.batch->obstacle.empty()) {
    graph.metadata()["rows.input_axes"] = absl::StrJoin(axes.batch->input_axes, ",");
  }
  return axes;
}

absl::Status ReadRowsVerdict(const Graph& graph, const Signature& signature, BatchAxis& batch) {
  if (batch.obstacle.empty()) batch.obstacle = graph.MetadataValue("rows.obstacle");
  if (!batch.obstacle.empty()) return absl::OkStatus();
  if (!graph.metadata().contains("rows.output_axes")) {
    batch.obstacle = "no pass that proves rows independent is installed and enabled";
    return absl::OkStatus();
  }
  const std::string_view axes = graph.MetadataValue("rows.output_axes");
  for (const std::string_view text : absl::StrSplit(axes, ',', absl::SkipEmpty())) {
    const size_t output = batch.output_axes.size();
    int& axis = batch.output_axes.emplace_back();
    GT_REQUIRE(absl::SimpleAtoi(text, &axis) && output < signature.outputs().size() &&
                   axis >= kNoAxis && axis < signature.outputs()[output].rank(),
               "the note rows.output_axes does not fit the outputs");
  }
  GT_REQUIRE(batch.output_axes.size() == signature.outputs().size() &&
                 batch.input_axes.size() == signature.inputs().size(),
             "the notes on rows do not fit the inputs and outputs");
  return absl::OkStatus();
}

absl::Status TurnLiveSizesIntoInputs(Gearing& gearing) {
  Graph& graph = *gearing.graph;
  std::vector<Node*> nodes;
  Node* after_inputs = graph.first_node();
  for (Node& node : graph) {
    if (node.role() == OpRole::kLiveSize) nodes.push_back(&node);
    if (node.role() == OpRole::kInput) after_inputs = node.next;
  }
  // All inputs come first, so that the new ones are last among them and ahead of every use.
  Node* first_other = nullptr;
  for (Node* node = graph.first_node(); node != after_inputs;) {
    Node* current = std::exchange(node, node->next);
    if (current->role() != OpRole::kInput && first_other == nullptr) first_other = current;
    if (current->role() == OpRole::kInput && first_other != nullptr)
      GT_RETURN_IF_ERROR(graph.Move(current, first_other));
  }
  if (first_other == nullptr) first_other = after_inputs;
  for (const Node* node : nodes) {
    const Dim size = gearing.live_sizes.emplace_back(node->Int("value"));
    const Attribute dtype = Shape{GT_I64};
    const Attribute shape = Shape{};
    const Attribute name = absl::StrCat("live size ", gearing.live_sizes.size(), ": ", size);
    const gt_attr attrs[] = {ViewAttribute("dtype", dtype), ViewAttribute("shape", shape),
                             ViewAttribute("name", name)};
    GT_ASSIGN_OR_RETURN(const Node* input,
                        CreateNode(graph, first_other, "input", {}, attrs, nullptr));
    GT_RETURN_IF_ERROR(graph.ReplaceUses(node->results[0], input->results[0]));
  }
  for (Node* node : nodes) GT_RETURN_IF_ERROR(graph.Erase(node));
  return absl::OkStatus();
}

absl::Status MakeExact(Compiler& compiler, const PreparedModel& model, Gearing& gearing) {
  std::vector<GearedSymbol>& symbols = gearing.axes.symbols;
  if (symbols.empty()) return absl::OkStatus();
  GraphRef graph = model.graph->Clone();
  const auto append_name = [](std::string* text, const GearedSymbol& geared) {
    *text += geared.symbol.text();
  };
  graph->metadata()["gears.symbols"] = absl::StrJoin(symbols, ",", append_name);
  GT_RETURN_IF_ERROR(compiler.RunGearPasses(*graph));

  bool any_exact = false;
  for (GearedSymbol& geared : symbols) {
    const std::string verdict = graph->MetadataValue("gears.verdict." + geared.symbol.text());
    any_exact = any_exact || verdict == "exact";
    if (verdict != "exact") geared.obstacle = verdict;
    if (verdict.empty())
      geared.obstacle = "no pass that makes padding exact is installed and enabled";
  }
  if (!any_exact) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(*graph));
  const auto type_of = &InputSpec::type;
  GT_REQUIRE(
      std::ranges::equal(signature.inputs(), model.signature.inputs(), {}, type_of, type_of) &&
          signature.outputs() == model.signature.outputs(),
      "a pass of the stage GEARS changed the model's inputs or outputs");
  gearing.graph = std::move(graph);
  GT_RETURN_IF_ERROR(TurnLiveSizesIntoInputs(gearing));
  gearing.checks.AddRules(*model.graph);
  gearing.checks.AddSizes(*model.graph);
  gearing.checks.AddSizes(*gearing.graph);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PreparedModel> PrepareModel(Compiler& compiler, GraphRef graph) {
  PreparedModel model = {.graph = std::move(graph)};
  EraseNotes(*model.graph);
  if (!compiler.config().gear_rules.empty()) {
    GT_ASSIGN_OR_RETURN(model.gearing.emplace().axes,
                        AskAboutRows(compiler.config(), *model.graph));
  }
  GT_RETURN_IF_ERROR(compiler.Prepare(*model.graph));
  GT_ASSIGN_OR_RETURN(model.signature, Signature::Of(*model.graph));
  if (!model.gearing) return model;
  if (std::optional<BatchAxis>& batch = model.gearing->axes.batch) {
    GT_RETURN_IF_ERROR(ReadRowsVerdict(*model.graph, model.signature, *batch));
  }
  GT_RETURN_IF_ERROR(MakeExact(compiler, model, *model.gearing));
  return model;
}

}  // namespace geartrain
