// Sweeps the graph with the rules, constant folding, and the removal of dead and repeated nodes.
//
// A *rule* (rules.h) replaces one node with something cheaper that gives the same values. To *fold*
// is to compute a node on constants while compiling. The pass runs at load, so that all plans share
// the folded weights, and again for each plan or template.
#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "absl/status/status.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/templates.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/simplify/expression_key.h"
#include "plugins/simplify/folding.h"
#include "plugins/simplify/match.h"
#include "plugins/simplify/quantized.h"
#include "plugins/simplify/rules.h"
#include "plugins/simplify/size_tables.h"

namespace geartrain::simplify {
namespace {

// Real graphs settle in three sweeps, with a few rewrites a node. Stopping early is always correct.
constexpr int kMaxSweeps = 8;
constexpr size_t kMaxRewritesPerNode = 64;

// The first comes first, so that the others need not think of empty results.
constexpr Rule kRules[] = {SimplifyConstants,   SimplifyMovement, SinkBroadcasts,
                           SimplifyAlgebra,     SimplifyGather,   SimplifyProducts,
                           SinkTransposeOfCodes};

bool IsDead(Node node) {
  return !node.Has(GT_TRAIT_PINNED) &&
         std::ranges::all_of(node.results(), [](Value result) { return result.use_count() == 0; });
}

// One walk in graph order. After a rewrite it goes back to the first node that the rewrite built.
class Sweep {
 public:
  Sweep(sdk::Graph graph, sdk::Context context, bool fold)
      : graph_(graph),
        context_(context),
        fold_(fold),
        finds_quantized_(fold && context.stage() == GT_STAGE_PREPARE && !BeforeAutodiff()),
        makes_template_(MakesTemplate(context)) {}

  absl::Status Run() {
    const size_t budget = kMaxRewritesPerNode * graph_.nodes().size();
    for (Node node = Next(); node && rewrites_ < budget; node = Next()) {
      GT_RETURN_IF_ERROR(Visit(node));
    }
    return absl::OkStatus();
  }

  bool changed() const { return rewrites_ > 0; }

 private:
  Node Next() {
    while (!trail_.empty() && !keys_.contains(trail_.back().raw())) trail_.pop_back();
    return trail_.empty() ? graph_.first_node() : trail_.back().next();
  }

  absl::Status Visit(Node node) {
    const bool pinned = node.Has(GT_TRAIT_PINNED);
    if (pinned && !node.Has(GT_TRAIT_CONTROL_FLOW)) return Keep(node, "");
    if (IsDead(node)) return Erase(node);
    std::string key = pinned ? "" : ExpressionKey(node);
    Builder builder(graph_, node);
    const auto twin = expressions_.find(key);
    const std::vector<Value> values =
        twin != expressions_.end() ? twin->second.results() : Rewrite(builder, node);
    if (!builder.status().ok()) {
      // A merged step or padding may exceed an op's limits, where the original graph does not.
      GEARTRAIN_LOG(WARNING, "not simplified: " + builder.status().message());
      return Keep(node, std::move(key));
    }
    if (values.empty()) return Keep(node, std::move(key));
    for (size_t i = 0; i < values.size(); ++i) {
      if (!values[i]) continue;
      // Where two expressions were taken to be equal, users still see the one they were built on.
      const Value result = node.result(i);
      GT_RETURN_IF_ERROR(builder.Replace(result, builder.Reshape(values[i], result.shape())));
    }
    return Erase(node);
  }

  // The values that replace the node's results, or none.
  std::vector<Value> Rewrite(Builder& builder, Node node) {
    if (node.Has(GT_TRAIT_CONTROL_FLOW))
      return SimplifyControlFlow(builder, node, BeforeAutodiff());
    if (KeepsBothSides(node)) return {};
    if (node.result_count() == 1) {
      for (const Rule rule : kRules) {
        if (const Value value = rule(builder, node)) return {value};
      }
      if (context_.stage() == GT_STAGE_SIMPLIFY) {
        if (const Value value = SimplifyRotation(builder, node)) return {value};
        if (const Value value = SimplifyLeakyRelu(builder, node)) return {value};
        if (const Value value = RecognizeWrittenAttention(builder, node, context_)) return {value};
        if (const Value value = RecognizeSelection(builder, node, context_)) return {value};
      }
      if (makes_template_) {
        if (const Value value = SimplifyPositions(builder, node)) return {value};
      }
      if (finds_quantized_) {
        if (const Value value = UseQuantizedWeights(builder, node, made_)) return {value};
      }
      if (const Value value = RecognizeComposite(builder, node, context_)) return {value};
      if (const Value value = fold_ ? FoldIntoWeights(builder, node) : Value()) return {value};
    }
    if (const Node attention = SimplifyAttention(builder, node)) return attention.results();
    return fold_ ? Fold(builder, node, context_) : std::vector<Value>();
  }

  bool BeforeAutodiff() const {
    return context_.stage() == GT_STAGE_PREPARE && context_.config().Get<bool>("training");
  }

  // A weight on the side that a constant condition drops has a gradient of zero. If it had none,
  // the optimizer would not decay it.
  bool KeepsBothSides(Node node) const {
    return node.Is("select") && sdk::IsFloat(node.result().dtype()) && BeforeAutodiff() &&
           !(IsConstant(node.operand(1)) && IsConstant(node.operand(2)));
  }

  absl::Status Keep(Node node, std::string key) {
    const std::string& stored = keys_[node.raw()] = std::move(key);
    if (!stored.empty()) expressions_[stored] = node;
    trail_.push_back(node);
    return absl::OkStatus();
  }

  // Erases a node and all that only it used. Doing so at once frees the buffers between two folds,
  // and keeps use counts true.
  absl::Status Erase(Node first) {
    ++rewrites_;
    std::vector<Node> dead = {first};
    absl::flat_hash_set<gt_node*> found;
    while (!dead.empty()) {
      const Node node = dead.back();
      dead.pop_back();
      if (const auto key = keys_.find(node.raw()); key != keys_.end()) {
        expressions_.erase(key->second);
        keys_.erase(key);
      }
      const std::vector<Value> operands = node.operands();
      GT_RETURN_IF_ERROR(node.Erase());
      for (const Value operand : operands) {
        const Node source = operand.node();
        if (operand.use_count() == 0 && IsDead(source) && found.insert(source.raw()).second) {
          dead.push_back(source);
        }
      }
    }
    return absl::OkStatus();
  }

  sdk::Graph graph_;
  sdk::Context context_;
  bool fold_;
  bool finds_quantized_;
  bool makes_template_;
  MadeBuffers made_;
  size_t rewrites_ = 0;
  // The nodes that were kept, in order. Those erased since are missing from keys_.
  std::vector<Node> trail_;
  absl::node_hash_map<gt_node*, std::string> keys_;
  absl::flat_hash_map<std::string_view, Node> expressions_;
};

absl::Status SweepUntilSettled(sdk::Graph graph, sdk::Context context) {
  GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
  // The first sweep does not fold: a matmul must absorb its weight's transpose before that is
  // carried out, and repeated work must be merged before it is done.
  GT_RETURN_IF_ERROR(Sweep(graph, context, /*fold=*/false).Run());
  const bool fold = CanFold(graph, context);
  for (int i = 1; i < kMaxSweeps; ++i) {
    Sweep sweep(graph, context, fold);
    GT_RETURN_IF_ERROR(sweep.Run());
    if (!sweep.changed()) break;
  }
  GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
  return fold && MakesTemplate(context) ? OutlineSizeTables(graph, context) : absl::OkStatus();
}

class Simplify : public sdk::Pass {
 public:
  static constexpr char kName[] = "simplify";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    return SweepUntilSettled(graph, context());
  }
};

GEARTRAIN_REGISTER_PASS(Simplify);

}  // namespace
}  // namespace geartrain::simplify
