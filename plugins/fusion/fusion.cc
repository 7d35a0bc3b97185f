// Groups nodes so that their intermediate values never reach memory. It proposes the largest group
// first, and keeps the first that the back end takes, so it knows nothing of any device.
//
// A group is either an *anchor*, such as a product, with the elementwise *epilogue* that follows
// it, or a chain of elementwise nodes, which becomes one loop over the elements. Either may read
// its operands through the views that lead to them. An anchor may also compute an operand as it
// reads it, and the elementwise nodes that do so are its *prologue*.
#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "geartrain/kit/backward.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/region.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/fusion/outline.h"
#include "plugins/fusion/widenings.h"

namespace geartrain::fusion {
namespace {

using sdk::Node;
using Nodes = std::vector<Node>;

// Longer chains gain little, and these bounds keep the pass linear.
constexpr size_t kMaxGroupSize = 24;
constexpr size_t kMaxUses = 2 * kMaxGroupSize;
constexpr size_t kMaxOperandsTriedSingly = 4;
constexpr size_t kMaxOperandsWithPrologues = 20;

bool ReadsView(Node node) {
  return ReadsNarrowWeight(node) || std::ranges::any_of(node.operands(), [](sdk::Value x) {
           return x.node().Has(GT_TRAIT_VIEW);
         });
}

class Fuser {
 public:
  Fuser(sdk::Graph graph, sdk::Context context)
      : graph_(graph), context_(context), order_(graph.nodes()), is_factor_(order_.size()) {
    for (size_t i = 0; i < order_.size(); ++i) positions_[order_[i]] = i;
  }

  absl::Status Run() {
    GT_RETURN_IF_ERROR(FindHalfProducts());
    for (const Node& node : order_) {
      if (node && IsAnchor(node)) GT_RETURN_IF_ERROR(FuseAround(node));
    }
    for (const Node& node : std::views::reverse(order_)) {
      if (!node || node.Is("reshape") || !node.Has(GT_TRAIT_ELEMENTWISE | GT_TRAIT_VIEW)) continue;
      GT_RETURN_IF_ERROR(FuseLoopEndingAt(node));
    }
    return absl::OkStatus();
  }

 private:
  bool IsAnchor(Node node) const {
    return !node.Has(GT_TRAIT_NO_KERNEL | GT_TRAIT_VIEW | GT_TRAIT_ELEMENTWISE | GT_TRAIT_BODIES |
                     GT_TRAIT_COLLECTIVE) &&
           node.operand_count() > 0 && context_.Supports(node);
  }

  absl::Status FindHalfProducts() {
    for (const Node node : order_) {
      const Nodes widenings = WideningsOfFactors(context_, node);
      if (widenings.empty()) continue;
      GT_ASSIGN_OR_RETURN(const bool taken, IsTaken({.nodes = {node}, .widenings = true}));
      if (!taken) continue;
      half_products_.insert(node);
      for (const Node widening : widenings) is_factor_[positions_.at(widening)] = true;
    }
    return absl::OkStatus();
  }

  // Whether the node maps element i of `member`'s result to or from its own element i.
  bool KeepsElementsInStep(Node node, Node member) const {
    if (!node.Is("reshape") && !node.Has(GT_TRAIT_ELEMENTWISE)) return false;
    // A chain of sums over microbatches would keep all their terms.
    if (MicrobatchOf(node) != MicrobatchOf(member)) return false;
    return sdk::ElementCount(node.result().shape()) == sdk::ElementCount(member.result().shape()) &&
           (node.Is("reshape") || context_.Supports(node));
  }

  // Such a product takes the sum itself, so that a chain of them keeps one partial sum at a time.
  bool AddsLaterProduct(Node node, Node anchor) const {
    return node.Is("add") && anchor.Is("matmul") &&
           std::ranges::any_of(node.operands(), [&](sdk::Value term) {
             return term.node().Is("matmul") && term.use_count() == 1 &&
                    term.shape() == node.result().shape() &&
                    positions_.at(term.node()) > positions_.at(anchor);
           });
  }

  // The anchor with ever more of what follows it, wherever only one value would leave the group.
  std::vector<Nodes> Epilogues(Node anchor) const {
    std::vector<Nodes> choices = {{anchor}};
    Nodes group = {anchor};
    std::map<size_t, size_t> waiting;  // The uses of the group's values, by their users' positions.
    size_t uses = 0;
    while (anchor.result_count() == 1 && group.size() < kMaxGroupSize &&
           group.back().result().use_count() <= kMaxUses) {
      for (const Node user : group.back().result().users()) {
        ++waiting[positions_.at(user)];
        ++uses;
      }
      if (waiting.empty()) break;
      if (is_factor_[waiting.begin()->first]) break;
      const Node next = order_[waiting.begin()->first];
      uses -= waiting.extract(waiting.begin()).mapped();
      const bool final_transpose = next.Is("transpose") && group.size() == 1;
      if (!final_transpose && !KeepsElementsInStep(next, anchor)) break;
      if (AddsLaterProduct(next, anchor)) break;
      group.push_back(next);
      if (uses == 0 && !next.Is("reshape")) choices.push_back(group);
      if (final_transpose) break;
    }
    if (choices.size() > 1 && IsBackward(anchor) && anchor.Has(GT_TRAIT_PRODUCT)) {
      Nodes wider = WithSideTerms(choices.back());
      if (wider.size() > choices.back().size()) choices.push_back(std::move(wider));
    }
    return choices;
  }

  // Adds what is computed for the epilogue alone, such as an activation's slope. Empty if that
  // leaves no room for the epilogue itself.
  Nodes WithSideTerms(const Nodes& epilogue) const {
    Nodes group = LoopEndingAt(epilogue.back());
    group.push_back(epilogue.front());
    std::ranges::reverse(group);
    const bool has_all = std::ranges::all_of(
        epilogue, [&](Node node) { return std::ranges::find(group, node) != group.end(); });
    return has_all && std::ranges::all_of(group, IsBackward) ? group : Nodes();
  }

  // Which operands' views the back end reads through.
  absl::StatusOr<std::vector<bool>> AbsorbableViews(Node anchor) {
    Group group{{anchor}, std::vector<bool>(anchor.operand_count(), true)};
    GT_ASSIGN_OR_RETURN(const bool all, IsTaken(group));
    if (all) return group.first_views;
    group.first_views.flip();
    if (anchor.operand_count() > kMaxOperandsTriedSingly) return group.first_views;
    for (size_t i = 0; i < anchor.operand_count(); ++i) {
      group.first_views[i] = true;
      GT_ASSIGN_OR_RETURN(group.first_views[i], IsTaken(group));
    }
    return group.first_views;
  }

  // A reduction may compute its operand as it goes.
  absl::StatusOr<bool> FuseWithProducers(Node reduce) {
    const Node last = reduce.operand(0).node();
    if (!last.Has(GT_TRAIT_ELEMENTWISE) || last.result().use_count() > 1) return false;
    for (Nodes group = LoopEndingAt(last); !group.empty(); group.resize(group.size() / 2)) {
      Nodes nodes(group.rbegin(), group.rend());
      nodes.push_back(reduce);
      GT_ASSIGN_OR_RETURN(const bool done, TryFuse({nodes}));
      if (done) return true;
    }
    return false;
  }

  // For each operand that elementwise nodes compute for the anchor alone, those nodes in order. A
  // kernel may skip elements, so none of them may have a fault to report.
  std::vector<Nodes> Prologues(Node anchor) const {
    std::vector<Nodes> prologues;
    if (anchor.operand_count() > kMaxOperandsWithPrologues) return prologues;
    for (sdk::Value operand : anchor.operands()) {
      Nodes reshapes;
      for (; operand.use_count() == 1 && operand.node().Is("reshape");
           operand = operand.node().operand(0)) {
        reshapes.push_back(operand.node());
      }
      const Node last = operand.node();
      if (operand.use_count() > 1 || !last.Has(GT_TRAIT_ELEMENTWISE)) continue;
      // A narrow weight is offered as a view.
      if (Widens(last) && last.operand(0).node().Is("constant")) continue;
      Nodes nodes = LoopEndingAt(last);
      if (std::ranges::any_of(nodes, [](Node node) { return node.Has(GT_TRAIT_MAY_FAIL); }))
        continue;
      nodes.insert(nodes.begin(), reshapes.begin(), reshapes.end());
      prologues.emplace_back(nodes.rbegin(), nodes.rend());
    }
    return prologues;
  }

  // If the back end takes the group, fuses it with each prologue that it takes as well.
  absl::StatusOr<bool> TryFuseWithPrologues(Group group, const std::vector<Nodes>& prologues) {
    GT_ASSIGN_OR_RETURN(std::optional<Candidate> best, Offer(group));
    if (!best) return false;
    for (const Nodes& prologue : prologues) {
      Group larger = group;
      larger.prologue.insert(larger.prologue.end(), prologue.begin(), prologue.end());
      GT_ASSIGN_OR_RETURN(std::optional<Candidate> candidate, Offer(larger));
      if (!candidate) continue;
      GT_RETURN_IF_ERROR(best->fusion.Erase());
      best = std::move(candidate);
      group = std::move(larger);
    }
    GT_RETURN_IF_ERROR(Adopt(group, *best));
    return true;
  }

  absl::Status FuseAround(Node anchor) {
    if (anchor.Is("reduce")) {
      GT_ASSIGN_OR_RETURN(const bool done, FuseWithProducers(anchor));
      if (done) return absl::OkStatus();
    }
    const bool widenings = half_products_.contains(anchor);
    std::vector<bool> views;
    if (!widenings && ReadsView(anchor)) {
      GT_ASSIGN_OR_RETURN(views, AbsorbableViews(anchor));
    }
    const std::vector<Nodes> choices = Epilogues(anchor);
    const std::vector<Nodes> prologues = Prologues(anchor);
    for (const Nodes& nodes : std::views::reverse(choices)) {
      for (const bool other_views : {true, false}) {
        Group group = {nodes, views, other_views, widenings};
        GT_ASSIGN_OR_RETURN(const bool done, prologues.empty()
                                                 ? TryFuse(group)
                                                 : TryFuseWithPrologues(group, prologues));
        if (done) return absl::OkStatus();
      }
    }
    return absl::OkStatus();
  }

  // The root and the elementwise nodes that serve nothing else, latest first.
  Nodes LoopEndingAt(Node root) const {
    Nodes group = {root};
    if (root.Has(GT_TRAIT_VIEW)) return group;
    std::map<size_t, size_t, std::greater<>> uses_inside;
    const auto note_operands = [&](Node node) {
      for (const sdk::Value operand : node.operands()) ++uses_inside[positions_.at(operand.node())];
    };
    note_operands(root);
    while (!uses_inside.empty() && group.size() < kMaxGroupSize) {
      const auto entry = uses_inside.extract(uses_inside.begin());
      const Node producer = order_[entry.key()];
      if (producer.result().use_count() == entry.mapped() && KeepsElementsInStep(producer, root)) {
        group.push_back(producer);
        note_operands(producer);
      }
    }
    return group;
  }

  absl::Status FuseLoopEndingAt(Node root) {
    for (Nodes group = LoopEndingAt(root); !group.empty(); group.resize(group.size() / 2)) {
      GT_ASSIGN_OR_RETURN(const bool done, TryFuse({Nodes(group.rbegin(), group.rend())}));
      if (done) break;
    }
    return absl::OkStatus();
  }

  // Empty if the back end declines the group.
  absl::StatusOr<std::optional<Candidate>> Offer(const Group& group) {
    GT_ASSIGN_OR_RETURN(Candidate candidate, Outline(graph_, context_, group));
    if (context_.Supports(candidate.fusion)) return std::optional(std::move(candidate));
    GT_RETURN_IF_ERROR(candidate.fusion.Erase());
    return std::nullopt;
  }

  absl::StatusOr<bool> IsTaken(const Group& group) {
    GT_ASSIGN_OR_RETURN(const std::optional<Candidate> candidate, Offer(group));
    if (candidate) GT_RETURN_IF_ERROR(candidate->fusion.Erase());
    return candidate.has_value();
  }

  // True if the group is settled: fused, or a lone node with nothing to gain.
  absl::StatusOr<bool> TryFuse(const Group& group) {
    if (group.nodes.size() == 1 && !group.widenings && !ReadsView(group.nodes[0])) return true;
    GT_ASSIGN_OR_RETURN(const Candidate candidate, Outline(graph_, context_, group));
    const bool settled = candidate.copied.size() == 1 || context_.Supports(candidate.fusion);
    GT_RETURN_IF_ERROR(settled ? Adopt(group, candidate) : ToAbsl(candidate.fusion.Erase()));
    return settled;
  }

  // Puts the candidate in the group's place, unless it holds a lone node.
  absl::Status Adopt(const Group& group, const Candidate& candidate) {
    if (candidate.copied.size() == 1) return ToAbsl(candidate.fusion.Erase());
    const size_t position = positions_.at(group.nodes.back());
    for (size_t i = 0; i < candidate.fusion.result_count(); ++i)
      GT_RETURN_IF_ERROR(group.nodes.back().result(i).ReplaceUsesWith(candidate.fusion.result(i)));
    for (const Node node : std::views::reverse(candidate.copied)) {
      // A view may be listed twice, and stays if others still use it.
      const auto entry = positions_.find(node);
      if (entry == positions_.end() || node.result().use_count() > 0) continue;
      order_[entry->second] = Node();
      positions_.erase(entry);
      GT_RETURN_IF_ERROR(node.Erase());
    }
    order_[position] = candidate.fusion;
    positions_[candidate.fusion] = position;
    return absl::OkStatus();
  }

  sdk::Graph graph_;
  sdk::Context context_;
  // A fusion takes the place of its last node. Other erased nodes leave a null.
  Nodes order_;
  absl::flat_hash_map<Node, size_t> positions_;
  // The products that the back end computes from half types, and by position, the widenings that
  // they read through. An epilogue that took one would leave its product in float32.
  absl::flat_hash_set<Node> half_products_;
  std::vector<bool> is_factor_;
};

class Fusion : public sdk::Pass {
 public:
  static constexpr char kName[] = "fusion";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    if (!context().Note("mixed_precision").empty()) GT_RETURN_IF_ERROR(KeepGradientsWide(graph));
    if (config.Get<bool>("training")) GT_RETURN_IF_ERROR(WidenWhereUsed(graph));
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    return Fuser(graph, context()).Run();
  }
};

GEARTRAIN_REGISTER_PASS(Fusion);

}  // namespace
}  // namespace geartrain::fusion
