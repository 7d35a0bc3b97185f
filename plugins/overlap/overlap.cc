// Runs communication beside computation. Weights are gathered ahead within a budget, any other
// collective starts once its operand exists, and each is waited for as late as can be.
//
// A collective is *urgent* if a product depends on it, as on a gathered weight, and is waited for
// at its first use. Any other, such as the sum of a gradient, runs in the *background*: its users
// are deferred until the end of the step, or until such collectives hold too many bytes.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "geartrain/kit/backward.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

using sdk::Node;
using sdk::Value;

bool HoldsProduct(Node node) {
  for (const auto& [name, body] : node.bodies()) {
    if (std::ranges::any_of(body.nodes(), HoldsProduct)) return true;
  }
  return node.Has(GT_TRAIT_PRODUCT);
}

// A shard, or a bucket of them.
bool IsStored(Node node) {
  if (node.Has(GT_TRAIT_STORED)) return true;
  return node.Is("concat") &&
         std::ranges::all_of(node.operands(), [](Value part) { return part.node().Is("state"); });
}

// The pass that adds these has chosen where they start and end.
bool IsMessage(Node node) { return node.Is("send") || node.Is("receive"); }

bool CanMove(Node node) { return node.Has(GT_TRAIT_COLLECTIVE) && !IsMessage(node); }

// Whether it could start long before it is needed, as that of a weight, or one that the backward
// pass repeats.
bool IsPrefetch(Node collective) {
  const Node operand = collective.operand(0).node();
  return IsStored(operand) ||
         (collective.Is("all_gather") && IsBackward(collective) && !IsBackward(operand));
}

int64_t HeldBytes(Node collective) {
  return std::max(BytesOf(collective.operand(0)), BytesOf(collective.result()));
}

// Moves the nodes to the end of the graph in their new order. Starts only move up and waits only
// down, which is what keeps ranks from deadlock; see docs/ir.md.
class Overlapper {
 public:
  Overlapper(sdk::Graph graph, int64_t budget) : builder_(graph), budget_(budget) {}

  sdk::Status Run() {
    const std::vector<Node> nodes = builder_.graph().nodes();
    for (const Node node : std::views::reverse(nodes)) {
      if (node.Has(GT_TRAIT_COLLECTIVE)) unstarted_[ChannelOf(node)].push_front(node);
      // An optimizer's products can wait for the end of the step.
      if (node.source().Get("category") == "optimizer") continue;
      if (!HoldsProduct(node) && !urgent_.contains(node)) continue;
      for (const Value operand : node.operands()) urgent_.insert(operand.node());
    }
    if (unstarted_.empty()) return {};
    std::vector<Node> sinks;
    for (const Node node : nodes) {
      if (node.result_count() == 0) sinks.push_back(node);
      if (node.operand_count() == 0 && node.result_count() > 0 && !IsMessage(node)) Place(node);
    }
    for (const Node node : nodes) {
      if (node.result_count() > 0)
        node.Has(GT_TRAIT_COLLECTIVE) ? VisitCollective(node) : Compute(node);
      StartEarly();
    }
    while (!background_.empty()) FinishOldest();
    for (const Node sink : sinks) Compute(sink);
    return builder_.status();
  }

 private:
  void Place(Node node) {
    builder_.Fail(node.MoveBefore({}));
    placed_.insert(node);
  }

  // Whether the value is there, or can be waited for at once.
  bool IsAvailable(Value value) const {
    const Node node = value.node();
    return placed_.contains(node) && !(in_flight_.contains(node) && !urgent_.contains(node));
  }

  bool HasOperands(Node node) const {
    return std::ranges::all_of(node.operands(), [this](Value x) { return IsAvailable(x); });
  }

  void Wait(Node collective) {
    if (in_flight_.erase(collective) == 0) return;
    builder_.set_source(collective.source());
    const Value result = collective.result();
    const Node wait = builder_.Create("wait", {result});
    if (!wait) return;
    builder_.Fail(result.ReplaceUsesWith(wait.result()));
    builder_.Fail(wait.SetOperand(0, result));
    placed_.insert(wait);
  }

  // What no product depends on, such as the norm of a gradient, is deferred with its collective.
  void Compute(Node node) {
    if (placed_.contains(node)) return;
    if (!HasOperands(node)) return deferred_.push_back(node);
    for (const Value operand : node.operands()) Wait(operand.node());
    Place(node);
  }

  void FinishOldest() {
    background_bytes_ -= HeldBytes(background_.front());
    Wait(background_.front());
    background_.pop_front();
    for (const Node node : std::exchange(deferred_, {})) Compute(node);
  }

  void Start(Node collective) {
    for (const Value operand : collective.operands()) Compute(operand.node());
    const bool is_prefetch = CanMove(collective) && IsPrefetch(collective);
    Compute(collective);
    unstarted_.at(ChannelOf(collective)).pop_front();
    if (CanMove(collective)) in_flight_.insert(collective);
    if (is_prefetch) early_bytes_ += prefetched_[collective] = HeldBytes(collective);
  }

  // At the collective's own place.
  void VisitCollective(Node collective) {
    if (!placed_.contains(collective)) {
      while (!HasOperands(collective)) FinishOldest();
      Start(collective);
    }
    if (IsMessage(collective)) return;
    early_bytes_ -= prefetched_[collective];
    if (urgent_.contains(collective)) return;
    background_.push_back(collective);
    background_bytes_ += HeldBytes(collective);
    while (background_bytes_ > budget_ && background_.size() > 1) FinishOldest();
  }

  bool CanStartEarly(Node collective) const {
    if (IsMessage(collective)) return false;
    if (IsPrefetch(collective) && early_bytes_ > 0 &&
        early_bytes_ + HeldBytes(collective) > budget_)
      return false;
    return std::ranges::all_of(collective.operands(), [&](Value x) {
      return IsStored(x.node()) || (placed_.contains(x.node()) && !in_flight_.contains(x.node()));
    });
  }

  void StartEarly() {
    for (const auto& [channel, queue] : unstarted_) {
      while (!queue.empty() && CanStartEarly(queue.front())) Start(queue.front());
    }
  }

  sdk::Builder builder_;
  int64_t budget_;
  absl::flat_hash_set<Node> urgent_;  // A product depends on them.
  absl::flat_hash_set<Node> placed_;
  absl::flat_hash_set<Node> in_flight_;
  std::map<ChannelKey, std::deque<Node>> unstarted_;
  absl::flat_hash_map<Node, int64_t> prefetched_;
  int64_t early_bytes_ = 0;      // Of the weights that are gathered ahead of their place.
  std::deque<Node> background_;  // In flight, past their place, and not urgent.
  int64_t background_bytes_ = 0;
  std::vector<Node> deferred_;
};

class Overlap : public sdk::Pass {
 public:
  static constexpr char kName[] = "overlap";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    if (!config.enable_overlap()) return {};
    return Overlapper(graph, config.Get<int64_t>("max_in_flight_bytes")).Run();
  }
};

GEARTRAIN_REGISTER_PASS(Overlap);

}  // namespace
}  // namespace geartrain
