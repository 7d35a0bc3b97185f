#include "api/gears/prepared_model.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/records/records.h"
#include "core/base/status.h"
#include "core/ops/ops.h"

namespace geartrain {
namespace {

// Passes may erase what a program does to the rows of a fixed batch, as with the mean of a batch of
// one. So a stored graph keeps the question that was asked before they ran, if any, and the answer.
constexpr char kStoredQuestion[] = "stored.rows.input_axes";
constexpr char kStoredObstacle[] = "stored.rows.obstacle";

std::string QuestionText(const BatchAxis& batch) { return absl::StrJoin(batch.input_axes, ","); }

std::string StoredObstacle(const Graph& graph, const BatchAxis& batch) {
  if (!batch.symbols.empty() || !graph.metadata().contains(kStoredQuestion)) return "";
  if (graph.MetadataValue(kStoredQuestion) == QuestionText(batch))
    return graph.MetadataValue(kStoredObstacle);
  return "a fixed batch in a packed file can be split only if it was packed with this "
         "shape_handling";
}

void EraseGearRecords(Graph& graph) {
  EraseRecords<record::InputBatchAxis, record::OutputBatchAxis, record::RowsObstacle,
               record::GearedSymbol, record::GearVerdict>(graph);
}

// Null if it need not.
const char* WhyBatchStaysWhole(const Compiler& compiler) {
  if (compiler.config().training()) return "the loss of a training step joins the rows";
  return compiler.options().gathers_weights ? "all ranks must gather the weights as often"
                                            : nullptr;
}

absl::StatusOr<GearAxes> AskAboutRows(const std::vector<GearRule>& rules, const char* obstacle,
                                      Graph& graph) {
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(graph));
  SizeChecks sizes;
  sizes.AddSizes(graph);
  GT_ASSIGN_OR_RETURN(GearAxes axes, ChooseAxes(rules, signature, sizes));
  if (axes.batch && obstacle != nullptr) axes.batch->obstacle = obstacle;
  if (axes.batch && axes.batch->obstacle.empty())
    axes.batch->obstacle = StoredObstacle(graph, *axes.batch);
  if (axes.batch && axes.batch->obstacle.empty()) {
    std::vector<record::InputBatchAxis> question;
    for (const int axis : axes.batch->input_axes) question.push_back({axis});
    LeaveRecords(graph, std::move(question));
  }
  return axes;
}

absl::Status ReadRowsVerdict(const Graph& graph, const Signature& signature, BatchAxis& batch) {
  GT_ASSIGN_OR_RETURN(const auto obstacles, ReadRecords<record::RowsObstacle>(graph));
  if (batch.obstacle.empty() && !obstacles.empty())
    batch.obstacle = signature.size_labels().Reword(obstacles[0].reason);
  if (batch.obstacle.empty() && !HasRecords<record::OutputBatchAxis>(graph))
    batch.obstacle = "no pass that proves rows independent is installed and enabled";
  if (!batch.obstacle.empty()) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const auto answer, ReadRecords<record::OutputBatchAxis>(graph));
  GT_REQUIRE(answer.size() == signature.outputs().size() &&
                 batch.input_axes.size() == signature.inputs().size(),
             "the notes on rows do not fit the inputs and outputs");
  for (size_t i = 0; i < answer.size(); ++i) {
    GT_REQUIRE(answer[i].axis >= kNoAxis && answer[i].axis < signature.outputs()[i].rank(),
               "the note rows.output_axes does not fit the outputs");
    batch.output_axes.push_back(static_cast<int>(answer[i].axis));
  }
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
  std::vector<record::GearedSymbol> question;
  question.reserve(symbols.size());
  for (const GearedSymbol& geared : symbols) question.push_back({geared.symbol.text()});
  LeaveRecords(*graph, std::move(question));
  GT_RETURN_IF_ERROR(compiler.RunGearPasses(*graph));

  bool any_exact = false;
  for (GearedSymbol& geared : symbols) {
    GT_ASSIGN_OR_RETURN(const auto verdicts,
                        ReadRecords<record::GearVerdict>(*graph, geared.symbol.text()));
    if (verdicts.empty()) {
      geared.obstacle = "no pass that makes padding exact is installed and enabled";
    } else if (verdicts[0].exact()) {
      any_exact = true;
    } else {
      geared.obstacle = model.signature.size_labels().Reword(verdicts[0].obstacle);
    }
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
  gearing.checks.AddPaddedRules(*gearing.graph);
  gearing.checks.AddSizes(*model.graph);
  gearing.checks.AddSizes(*gearing.graph);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PreparedModel> PrepareModel(Compiler& compiler, GraphRef graph) {
  PreparedModel model = {.graph = std::move(graph)};
  EraseGearRecords(*model.graph);
  GT_ASSIGN_OR_RETURN(const std::vector<GearRule> rules, compiler.config().GearRules());
  if (!rules.empty()) {
    GT_ASSIGN_OR_RETURN(model.gearing.emplace().axes,
                        AskAboutRows(rules, WhyBatchStaysWhole(compiler), *model.graph));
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

absl::Status PrepareForStorage(Compiler& compiler, Graph& graph) {
  EraseGearRecords(graph);
  GT_ASSIGN_OR_RETURN(const std::vector<GearRule> rules, compiler.config().GearRules());
  GearAxes axes;
  if (!rules.empty()) {
    GT_ASSIGN_OR_RETURN(axes, AskAboutRows(rules, /*obstacle=*/nullptr, graph));
  }
  GT_RETURN_IF_ERROR(compiler.Prepare(graph));
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(graph));
  if (axes.batch) GT_RETURN_IF_ERROR(ReadRowsVerdict(graph, signature, *axes.batch));
  EraseGearRecords(graph);
  graph.metadata()[kStoredQuestion] = axes.batch ? QuestionText(*axes.batch) : "";
  if (axes.batch) graph.metadata()[kStoredObstacle] = axes.batch->obstacle;
  return absl::OkStatus();
}

}  // namespace geartrain
