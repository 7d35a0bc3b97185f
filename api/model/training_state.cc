#include "api/model/training_state.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "api/model/stage_states.h"
#include "api/records/records.h"
#include "core/base/cancel.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

std::vector<StateSpec> SpecsOf(Graph& graph) {
  std::vector<StateSpec> specs;
  for (const Node* node : StatesOf(graph)) {
    const std::string& name = node->String("name");
    specs.push_back(
        {name.empty() ? absl::StrCat("state ", specs.size()) : name, node->result_type()});
  }
  return specs;
}

absl::Status TakeState(absl::Span<Graph* const> graphs, DeviceMemory* device, State& state) {
  std::vector<std::vector<Node*>> nodes;
  for (Graph* graph : graphs) {
    std::vector<Node*>& states = nodes.emplace_back();
    for (Node& node : *graph) {
      if (node.role() == OpRole::kState) states.push_back(&node);
    }
    GT_REQUIRE(states.size() == nodes[0].size(), "a pass changed the model's state");
  }
  WeightAllocator allocator(device);
  for (size_t i = 0; i < nodes[0].size(); ++i) {
    GT_RETURN_IF_ERROR(Poll());
    const Node& node = *nodes[0][i];
    GT_ASSIGN_OR_RETURN(const Block block, allocator.Allocate(node.result_type().bytes()));
    state.blocks.push_back(block);
    if (node.data().size() == 0) {
      GT_RETURN_IF_ERROR(ClearBlock(block));
      continue;
    }
    GT_RETURN_IF_ERROR(
        Overwrite(block, [&](std::byte* to) { return node.data().ReadInto(0, block.size, to); }));
    for (const std::vector<Node*>& copy : nodes) GT_RETURN_IF_ERROR(DropData(*copy[i]));
  }
  return absl::OkStatus();
}

// Applies a weight's cuts to a state, and gives the type of this rank's piece.
absl::StatusOr<Type> CutLike(Cuts cuts, int32_t rank, StateSpec& spec) {
  Type type = {spec.type.dtype, cuts[0].whole.shape};
  for (Cut& cut : cuts) {
    GT_REQUIRE(cut.whole.shape == type.shape, "the cuts of '", spec.name, "' do not fit");
    cut.whole = type;
    type = cut.PieceOf(cut.group.MemberOf(rank));
  }
  spec.cuts = std::move(cuts);
  return type;
}

std::set<std::string_view> WeightNames(const StateDict& dict) {
  std::set<std::string_view> names;
  for (const StateDict::Entry& entry : dict.entries) names.insert(entry.node);
  return names;
}

// The states whose new values this one goes into, by way of values that all have its shape.
std::set<std::string_view> StatesFedBy(const Node& state) {
  std::set<std::string_view> names;
  absl::flat_hash_set<const Value*> reached;
  for (std::vector<const Value*> waiting = {state.results[0]}; !waiting.empty();) {
    const Value* value = waiting.back();
    waiting.pop_back();
    for (const Use use : value->uses) {
      if (use.node->role() == OpRole::kUpdate)
        names.insert(use.node->operands[0]->node->String("name"));
      for (const Value* result : use.node->results) {
        if (result->type.shape == value->type.shape && reached.insert(result).second)
          waiting.push_back(result);
      }
    }
  }
  return names;
}

// By the name of each state, the weight that it is cut like; its own name if that is none.
absl::StatusOr<std::map<std::string, std::string>> FindFollowedWeights(
    const Graph& graph, const TrainingState& training,
    const std::map<std::string, Cuts, std::less<>>& cuts) {
  GT_ASSIGN_OR_RETURN(const auto added, ReadRecords<record::AddedState>(graph));
  std::map<std::string, std::string> followed;
  for (const auto& [state, weight] : added) followed[state] = weight.empty() ? state : weight;
  std::set<Shape> piece_shapes;
  for (const StateSpec& spec : training.specs) {
    if (cuts.contains(spec.name)) piece_shapes.insert(spec.type.shape);
  }
  const std::set<std::string_view> weights = WeightNames(training.state_dict);
  size_t index = 0;
  for (const Node& node : graph) {
    if (node.role() != OpRole::kState) continue;
    const StateSpec& spec = training.specs[index++];
    const bool has_record = !followed.emplace(spec.name, spec.name).second;
    const bool is_imported = weights.contains(spec.name) ||
                             SourceValue(node.source, "category") == std::string_view("weights");
    if (has_record || is_imported || cuts.contains(spec.name) ||
        !piece_shapes.contains(spec.type.shape))
      continue;
    // To guess wrong would leave only one rank's piece in a checkpoint.
    std::set<std::string_view> fed = StatesFedBy(node);
    std::erase_if(fed, [&](std::string_view name) { return !weights.contains(name); });
    GT_REQUIRE(fed.size() == 1, "the state '", spec.name,
               "' may be a rank's piece, and the graph does not show of which weight; the pass "
               "that adds it must leave a record AddedState");
    followed[spec.name] = *fed.begin();
  }
  return followed;
}

absl::Status FindCuts(const Graph& graph, const Environment& environment, TrainingState& training) {
  GT_ASSIGN_OR_RETURN(const auto cuts, ReadCuts(graph, environment.rank_count));
  if (cuts.empty()) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const auto followed, FindFollowedWeights(graph, training, cuts));
  for (StateSpec& spec : training.specs) {
    const auto found = cuts.find(followed.at(spec.name));
    if (found == cuts.end()) continue;
    GT_ASSIGN_OR_RETURN(const Type piece, CutLike(found->second, environment.rank, spec));
    GT_REQUIRE(piece == spec.type, "a pass changed the piece of '", spec.name, "'");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ImportedWeights> ImportedWeights::Of(const Graph& graph) {
  ImportedWeights imported;
  GT_ASSIGN_OR_RETURN(imported.state_dict, StateDict::Of(graph));
  const std::set<std::string_view> names = WeightNames(imported.state_dict);
  for (const Node& node : graph) {
    if (node.Has(GT_TRAIT_STORED) && node.Int("trainable") == 0 &&
        names.contains(node.String("name")))
      imported.frozen[node.String("name")] = BufferRef::Share(&node.data());
  }
  return imported;
}

absl::StatusOr<TrainingState> TrainingState::Take(ImportedWeights imported,
                                                  const PreparedModel& model,
                                                  const Compiler& compiler, Team* everyone,
                                                  State& state) {
  TrainingState training = {std::move(imported.state_dict)};
  GT_ASSIGN_OR_RETURN(const auto gradients, ReadRecords<record::Gradient>(*model.graph));
  for (const record::Gradient& gradient : gradients) training.gradients.push_back(gradient.weight);
  training.trained.insert(training.gradients.begin(), training.gradients.end());
  for (const Node& node : *model.graph) {
    if (node.role() == OpRole::kUpdate && node.operands[0]->node->role() == OpRole::kState)
      training.trained.insert(node.operands[0]->node->String("name"));
  }
  const Target& target = compiler.target();
  training.specs = SpecsOf(*model.graph);
  GT_RETURN_IF_ERROR(FindCuts(*model.graph, target.environment(), training));
  if (compiler.stages().size > 1)
    GT_RETURN_IF_ERROR(LearnOfOtherStages(*everyone, compiler.stages(), training));

  training.base = training.state_dict;
  std::erase_if(training.base.entries, [&](const StateDict::Entry& entry) {
    return training.trained.contains(entry.node);
  });
  for (const StateSpec& spec : training.specs) imported.frozen.erase(spec.name);
  for (const auto& [name, data] : std::exchange(imported.frozen, {})) {
    GT_ASSIGN_OR_RETURN(training.absorbed[name], ChecksumOf(*data));
  }
  std::erase_if(training.state_dict.entries, [&](const StateDict::Entry& entry) {
    return training.absorbed.contains(entry.node);
  });
  std::vector<Graph*> graphs = {model.graph.get()};
  if (model.gearing && model.gearing->graph) graphs.push_back(model.gearing->graph.get());
  GT_RETURN_IF_ERROR(TakeState(graphs, target.device().accelerator(), state));
  return training;
}

absl::Status TrainingState::CheckLoadedWhole() const {
  if (!*half_loaded) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the trainer's last load failed partway, so its state is a mixture; load a checkpoint");
}

size_t TrainingState::OtherBytes() const {
  const std::set<std::string_view> weights = WeightNames(state_dict);
  size_t bytes = 0;
  for (const StateSpec& spec : specs) {
    if (spec.is_held_here() && !weights.contains(spec.name)) bytes += spec.type.bytes();
  }
  return bytes;
}

}  // namespace geartrain
