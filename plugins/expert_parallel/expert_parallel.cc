// Spreads the experts of a mixture over the ranks of a group, each of which has its own tokens.
//
// A rank *dispatches* its rows to the ranks that hold their experts, and gets the results back. The
// nodes between two grouped products are *inner* if they work row by row, and run where the rows
// are. A rank has room for all the group's rows, so no token is dropped however they are routed.
#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/index_map.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain::expert_parallel {
namespace {

using sdk::Node;
using sdk::Value;

bool IsProductOfExperts(Node node) {
  return node.Is("grouped_matmul") || node.Is("grouped_quantized_matmul");
}

class Spreader {
 public:
  Spreader(sdk::Graph graph, sdk::Context context)
      : emitter_(graph, /*for_training=*/true),
        context_(context),
        group_(Mesh(context).experts),
        nodes_(graph.nodes()) {}

  void Run() {
    RefuseUnless(std::ranges::any_of(nodes_, IsProductOfExperts),
                 "the model has no grouped product of experts; see docs/distributed.md");
    FindInnerNodes();
    std::vector<Node> replaced;
    for (const Node node : nodes_) {
      RefuseFailure(node.MoveBefore({}));
      if (!ends_of_.contains(node)) continue;
      emitter_.set_source(node.source());
      IsProductOfExperts(node) ? BuildProduct(node) : BuildInner(node);
      replaced.push_back(node);
    }
    for (const Node node : std::views::reverse(replaced)) RefuseFailure(node.Erase());
    RefuseFailure(emitter_.graph().EraseDeadNodes());
    for (const Node state : cut_states_) {
      if (state.result().use_count() > 0)
        Refuse(absl::StrCat("'", state.GetString("name"), "' is also used outside its experts"));
      RefuseFailure(state.Erase());
    }
  }

 private:
  struct Routing {
    Tensor counts;  // Of the rows that each member has for each member's each expert.
    Tensor ends;    // Of the rows that this rank's experts get.
  };

  // The ends of the groups whose rows the node works on one by one.
  Value EndsOfRows(Node node) const {
    if (node.result_count() != 1 || node.Has(GT_TRAIT_PINNED | GT_TRAIT_MAY_FAIL) ||
        node.Is("hand_over") || node.result().rank() == 0)
      return {};
    const IndexLabels labels(node);
    const char row = labels.results[0][0];
    Value ends;
    for (size_t i = 0; i < node.operand_count() && IndexLabels::IsLetter(row); ++i) {
      const size_t axis = labels.operands[i].find(row);
      if (axis == std::string::npos && node.operand(i).node().Is("constant")) continue;
      if (axis != 0) return {};
      const auto found = ends_of_.find(node.operand(i).node());
      if (found != ends_of_.end() && !ends) ends = found->second;
    }
    return ends;
  }

  bool StaysDispatched(Value value, Node user) const {
    const auto found = ends_of_.find(user);
    return found != ends_of_.end() && found->second == ends_of_.at(value.node());
  }

  void FindInnerNodes() {
    for (const Node node : nodes_) {
      const Value ends = IsProductOfExperts(node) ? node.operands().back() : EndsOfRows(node);
      if (ends) ends_of_[node] = ends;
    }
    for (const Node node : std::views::reverse(nodes_)) {
      const auto stays = [&](Node user) { return StaysDispatched(node.result(), user); };
      if (ends_of_.contains(node) && !IsProductOfExperts(node) &&
          std::ranges::none_of(node.result().users(), stays))
        ends_of_.erase(node);
    }
  }

  const Routing& RoutingOf(Value value) {
    if (routings_.contains(value)) return routings_[value];
    const Tensor ends(value, &emitter_);
    const int64_t experts = Fixed(ends.dim(0));
    if (experts % group_.size != 0)
      Refuse(absl::StrCat(group_.size, " does not divide the ", experts, " experts"));
    const Tensor starts = Concat({ends.Size(0).Reshape({1}), ends.Narrow(0, 0, experts - 1)}, 0);
    const Tensor counts = (ends - starts)
                              .Reshape({group_.size, experts / group_.size})
                              .Op("all_gather", group_.attrs());
    const Tensor own = counts.Narrow(1, group_.member, 1).Reduce("sum", {0}).Flatten();
    return routings_[value] = {counts, own.Op("scan", {{"kind", "sum"}, {"axis", 0}})};
  }

  Tensor Exchange(Tensor rows, Value ends, Dim count, bool back) {
    return emitter_.Op("all_to_all", {rows, RoutingOf(ends).counts},
                       Join(group_.attrs(), {{"rows", count}, {"back", back}}));
  }

  // The rows of this rank's experts, of matrices that lie one below the other.
  Tensor OwnMatrices(Value value) {
    if (matrices_.contains(value)) return matrices_[value];
    const Node node = value.node();
    if (value.rank() == 0 || Mod(value.dim(0), group_.size) != 0) RefuseWeights(node);
    Shape shape = value.shape();
    shape[0] = FloorDiv(shape[0], group_.size);
    if (node.Has(GT_TRAIT_STORED)) {
      Node piece;
      RefuseFailure(context_.Cut(node, group_.size, group_.stride, 0, {value.sizes()[0]}, &piece));
      if (node.Is("state")) cut_states_.push_back(node);
      return matrices_[value] = {piece.result(), &emitter_};
    }
    if (node.Is("reshape")) return matrices_[value] = OwnMatrices(node.operand(0)).Reshape(shape);
    const bool keeps_axis = node.Is("transpose") ? node.GetInts("permutation")[0] == 0
                                                 : node.Is("convert") || node.Is("fan_out");
    if (!keeps_axis) RefuseWeights(node);
    return matrices_[value] = emitter_.Clone(node, {OwnMatrices(node.operand(0))});
  }

  [[noreturn]] static void RefuseWeights(Node node) {
    Refuse(
        "the weights of experts must be stored with the experts on their first axis, but come "
        "from " +
        node.Describe());
  }

  Tensor Dispatched(Value x, Node user) {
    if (dispatched_.contains(x) && StaysDispatched(x, user)) return dispatched_[x];
    const Value ends = ends_of_.at(user);
    Tensor& sent = sent_[x][ends];
    if (!sent) sent = Exchange({x, &emitter_}, ends, x.dim(0) * group_.size, /*back=*/false);
    return sent;
  }

  void BuildProduct(Node node) {
    Tensors operands = {Dispatched(node.operand(0), node)};
    for (size_t i = 1; i + 1 < node.operand_count(); ++i)
      operands.push_back(OwnMatrices(node.operand(i)));
    operands.push_back(RoutingOf(ends_of_.at(node)).ends);
    Finish(node, emitter_.Clone(node, operands));
  }

  void BuildInner(Node node) {
    Tensors operands;
    const IndexLabels labels(node);
    for (size_t i = 0; i < node.operand_count(); ++i) {
      const bool has_rows = labels.operands[i].starts_with(labels.results[0][0]);
      operands.push_back(has_rows ? Dispatched(node.operand(i), node)
                                  : Tensor(node.operand(i), &emitter_));
    }
    Shape shape = node.result().shape();
    shape[0] = shape[0] * group_.size;
    const bool has_shape = node.Is("reshape") || node.Is("broadcast") || node.Is("slice");
    Finish(node, emitter_.Clone(node, operands, has_shape ? Attrs{{"shape", shape}} : Attrs()));
  }

  // Brings the rows back for the users that need them here.
  void Finish(Node node, Tensor rows) {
    const Value result = node.result();
    dispatched_[result] = rows;
    Tensor returned;
    for (const Node user : result.users()) {
      if (StaysDispatched(result, user)) continue;
      if (!returned) returned = Exchange(rows, ends_of_.at(node), result.dim(0), /*back=*/true);
      for (size_t i = 0; i < user.operand_count(); ++i) {
        if (user.operand(i) == result) RefuseFailure(user.SetOperand(i, returned));
      }
    }
  }

  Emitter emitter_;
  sdk::Context context_;
  RankGroup group_;
  std::vector<Node> nodes_;
  std::unordered_map<Node, Value> ends_of_;  // For the products and the inner nodes.
  std::unordered_map<Value, Routing> routings_;
  std::unordered_map<Value, Tensor> dispatched_;
  std::unordered_map<Value, std::unordered_map<Value, Tensor>> sent_;  // By rows and ends.
  std::unordered_map<Value, Tensor> matrices_;
  std::vector<Node> cut_states_;
};

class ExpertParallel : public sdk::Pass {
 public:
  static constexpr char kName[] = "expert_parallel";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    if (Mesh(context()).experts.size == 1) return {};
    try {
      Spreader(graph, context()).Run();
    } catch (const Refusal& refusal) {
      return {GT_INVALID_ARGUMENT, absl::StrCat("ep_size: ", refusal.what())};
    }
    NoteSplitDone(context(), "ep_size");
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(ExpertParallel);

}  // namespace
}  // namespace geartrain::expert_parallel
