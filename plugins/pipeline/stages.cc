#include "plugins/pipeline/stages.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "geartrain/kit/activations.h"
#include "geartrain/kit/tensor.h"
#include "plugins/pipeline/balance.h"

namespace geartrain::pipeline {
namespace {

using sdk::Node;
using sdk::Value;

// A value goes to a stage once, however many nodes read it there.
class HandOvers {
 public:
  explicit HandOvers(sdk::Graph graph) : graph_(graph) {}

  void Give(Node user, size_t operand, int64_t from, int64_t to) {
    Value& given = given_[user.operand(operand)][to];
    sdk::Builder builder(graph_, user);
    if (!given)
      given = builder.Op("hand_over", {user.operand(operand)}, {{"from", from}, {"to", to}});
    RefuseFailure(builder.status());
    RefuseFailure(user.SetOperand(operand, given));
  }

 private:
  sdk::Graph graph_;
  std::unordered_map<Value, std::map<int64_t, Value>> given_;
};

}  // namespace

Stages::Stages(sdk::Graph graph) {
  for (const Node node : graph.nodes()) {
    int64_t stage = kAnywhere;
    for (const Value operand : node.operands()) {
      const int64_t its = Of(operand.node());
      if (its != kAnywhere && stage != kAnywhere && its != stage)
        Refuse(node.Describe() + " reads from two stages; move the cut with pp_starts");
      stage = std::max(stage, its);
    }
    stages_[node] = node.Is("hand_over") ? node.GetInt("to") : stage;
  }
}

void CutIntoStages(sdk::Graph graph, int64_t count, int64_t microbatches,
                   const std::vector<std::string>& starts) {
  const Activations activations(graph);
  const std::vector<Node> nodes = graph.nodes();
  std::vector<Node> layers = nodes;
  std::erase_if(layers,
                [&](Node node) { return !activations.Has(node) || node.Has(GT_TRAIT_SINK); });
  const std::vector<size_t> firsts =
      starts.empty() ? BalancedCuts(layers, count, microbatches) : NamedCuts(layers, starts);
  std::unordered_map<Node, int64_t> stages;
  for (size_t i = 0; i < layers.size(); ++i)
    stages[layers[i]] = std::ranges::upper_bound(firsts, i) - firsts.begin();

  HandOvers hand_overs(graph);
  std::unordered_set<Node> of_inputs;
  for (const Node node : nodes) {
    const std::vector<Value> operands = node.operands();
    const auto reads_input =
        std::ranges::find_if(operands, [&](Value x) { return of_inputs.contains(x.node()); });
    if (node.Is("input") || node.Is("microbatch") || reads_input != operands.end())
      of_inputs.insert(node);
    if (node.Is("output") && !activations.Has(node)) hand_overs.Give(node, 0, kAnywhere, count - 1);
    if (!stages.contains(node)) continue;
    bool is_first = true;
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto from = stages.find(operands[i].node());
      if (from == stages.end()) continue;
      is_first = false;
      if (from->second != stages.at(node)) hand_overs.Give(node, i, from->second, stages.at(node));
    }
    if (is_first) hand_overs.Give(node, reads_input - operands.begin(), kAnywhere, stages.at(node));
  }
}

void HandOverWeights(sdk::Graph graph) {
  const Stages stages(graph);
  HandOvers hand_overs(graph);
  std::unordered_set<Node> of_weights;
  for (const Node node : graph.nodes()) {
    if (node.Is("state") && node.GetFlag("trainable")) of_weights.insert(node);
    if (node.Is("hand_over") || node.Is("update")) continue;
    for (size_t i = 0; i < node.operand_count(); ++i) {
      if (!of_weights.contains(node.operand(i).node())) continue;
      if (stages.Of(node) == kAnywhere) {
        of_weights.insert(node);
      } else if (IsFloat(node.operand(i).dtype())) {
        hand_overs.Give(node, i, kAnywhere, stages.Of(node));
      }
    }
  }
}

}  // namespace geartrain::pipeline
