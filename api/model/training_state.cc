#include "api/model/training_state.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "api/records/records.h"
#include "core/base/cancel.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

absl::StatusOr<std::vector<StateSpec>> TakeState(absl::Span<Graph* const> graphs,
                                                 DeviceMemory* device, State& state) {
  std::vector<std::vector<Node*>> nodes;
  for (Graph* graph : graphs) {
    std::vector<Node*>& states = nodes.emplace_back();
    for (Node& node : *graph) {
      if (node.role() == OpRole::kState) states.push_back(&node);
    }
    GT_REQUIRE(states.size() == nodes[0].size(), "a pass changed the model's state");
  }
  WeightAllocator allocator(device);
  GT_ASSIGN_OR_RETURN(const Block nothing, AllocateBlock(0));
  const BufferRef zeros = Buffer::Own(nothing);
  std::vector<StateSpec> specs;
  for (size_t i = 0; i < nodes[0].size(); ++i) {
    GT_RETURN_IF_ERROR(Poll());
    const Node& node = *nodes[0][i];
    const std::string& name = node.String("name");
    specs.push_back({name.empty() ? absl::StrCat("state ", i) : name, node.result_type()});
    GT_ASSIGN_OR_RETURN(const Block block, allocator.Allocate(node.result_type().bytes()));
    state.blocks.push_back(block);
    if (node.data().size() == 0) {
      GT_RETURN_IF_ERROR(ClearBlock(block));
      continue;
    }
    GT_RETURN_IF_ERROR(
        Overwrite(block, [&](std::byte* to) { return node.data().ReadInto(0, block.size, to); }));
    for (const std::vector<Node*>& copy : nodes) SetData(*copy[i], zeros);
  }
  return specs;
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

absl::Status FindCuts(const Graph& graph, const Environment& environment, TrainingState& training) {
  GT_ASSIGN_OR_RETURN(const auto cuts, ReadCuts(graph, environment.rank_count));
  GT_ASSIGN_OR_RETURN(const auto added, ReadRecords<record::AddedState>(graph));
  std::map<std::string_view, std::string_view> followed;
  for (const auto& [state, weight] : added) followed[state] = weight;
  std::set<Shape> piece_shapes;
  for (StateSpec& spec : training.specs) {
    const auto found = cuts.find(followed.contains(spec.name) ? followed[spec.name] : spec.name);
    if (found == cuts.end()) continue;
    GT_ASSIGN_OR_RETURN(const Type piece, CutLike(found->second, environment.rank, spec));
    GT_REQUIRE(piece == spec.type, "a pass changed the piece of '", spec.name, "'");
    piece_shapes.insert(piece.shape);
  }
  // A checkpoint would keep only one rank's piece of such a state.
  const std::set<std::string_view> weights = WeightNames(training.state_dict);
  size_t index = 0;
  for (const Node& node : graph) {
    if (node.role() != OpRole::kState) continue;
    const StateSpec& spec = training.specs[index++];
    const bool is_imported = weights.contains(spec.name) ||
                             SourceValue(node.source, "category") == std::string_view("weights");
    GT_REQUIRE(is_imported || followed.contains(spec.name) || !spec.cuts.empty() ||
                   !piece_shapes.contains(spec.type.shape),
               "the state '", spec.name, "' has the shape of a rank's piece of a weight, and the ",
               "pass that added it left no record AddedState that says whether it is one");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TrainingState> TrainingState::Take(StateDict state_dict, const PreparedModel& model,
                                                  const Compiler& compiler, State& state) {
  TrainingState training = {std::move(state_dict)};
  GT_ASSIGN_OR_RETURN(const auto gradients, ReadRecords<record::Gradient>(*model.graph));
  for (const record::Gradient& gradient : gradients) training.gradients.push_back(gradient.weight);
  std::vector<Graph*> graphs = {model.graph.get()};
  if (model.gearing && model.gearing->graph) graphs.push_back(model.gearing->graph.get());
  const Target& target = compiler.target();
  GT_ASSIGN_OR_RETURN(training.specs, TakeState(graphs, target.device().accelerator(), state));
  GT_RETURN_IF_ERROR(FindCuts(*model.graph, target.environment(), training));
  return training;
}

size_t TrainingState::OtherBytes() const {
  const std::set<std::string_view> weights = WeightNames(state_dict);
  size_t bytes = 0;
  for (const StateSpec& spec : specs) bytes += weights.contains(spec.name) ? 0 : spec.type.bytes();
  return bytes;
}

}  // namespace geartrain
