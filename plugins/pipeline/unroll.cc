// A rank starts to receive a slot's values as the slot before it begins. It waits for what it has
// sent only when the timetable says that the receiver is done with it.
#include "plugins/pipeline/unroll.h"

#include <algorithm>
#include <list>
#include <map>
#include <ranges>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "geartrain/kit/ranks.h"
#include "geartrain/kit/routing.h"
#include "geartrain/kit/tensor.h"
#include "plugins/pipeline/roles.h"
#include "plugins/pipeline/timetable.h"

namespace geartrain::pipeline {
namespace {

using sdk::Node;
using sdk::Value;

constexpr int64_t kTags = 1 << 15;

Attrs Peer(const RankGroup& group, int64_t member, int64_t tag) {
  return Join(group.attrs(), {{"member", member}, {"tag", tag % kTags}});
}

Tensor StartReceiving(Emitter& emitter, Value like, const Attrs& peer) {
  return emitter.Op("receive", {}, Join(peer, {{"dtype", like.dtype()}, {"shape", like.shape()}}));
}

class Unroller {
 public:
  Unroller(sdk::Graph graph, sdk::Context context, int64_t stages_each, int64_t microbatches)
      : emitter_(graph),
        context_(context),
        group_(Mesh(context).stages),
        nodes_(graph.nodes()),
        roles_(AssignRoles(graph, group_.size)),
        timetable_(group_.size, stages_each, microbatches),
        values_(microbatches) {}

  void Run() {
    ListWork();
    for (const Node node : nodes_) {
      if (node.Is("input") || node.Is("require") || (node.Is("state") && IsHere(node))) Keep(node);
    }
    const std::vector<Slot>& slots = timetable_.SlotsOf(group_.member);
    StartReceives(slots[0]);
    for (size_t i = 0; i < slots.size(); ++i) {
      if (i + 1 < slots.size()) StartReceives(slots[i + 1]);
      RunSlot(slots[i]);
    }
    for (const auto& [receiver, send] : sends_) Wait(send);
    for (const Node node : nodes_) {
      if (node.Is("update") && roles_.at(node).stage == kAnywhere) Keep(node);
    }
    AddOutputs();
    for (const Node node : std::views::reverse(nodes_)) {
      if (!kept_.contains(node)) RefuseFailure(node.Erase());
    }
    RefuseFailure(emitter_.graph().EraseDeadNodes());
  }

 private:
  bool IsHere(Node node) const { return roles_.at(node).ranks.contains(group_.member); }
  int64_t RankOf(int64_t stage) const { return stage % group_.size; }

  bool Travels(Node node) const {
    if (!node.Is("hand_over")) return false;
    const int64_t from = node.GetInt("from");
    const int64_t to = node.GetInt("to");
    return from != kAnywhere && to != kAnywhere && RankOf(from) != RankOf(to);
  }

  void ListWork() {
    for (const Node node : nodes_) {
      const Role& role = roles_.at(node);
      if (node.Is("output")) outputs_.push_back(node);
      if (Travels(node)) {
        tags_.emplace(node, tags_.size());
        arrivals_[{role.stage, role.backward}].push_back(node);
      }
      const bool leaves = Travels(node) || (node.Is("hand_over") && role.is_tail);
      const int64_t stage = leaves ? node.GetInt("from") : role.stage;
      if (stage != kAnywhere) work_[{stage, role.backward}].push_back(node);
    }
    RefuseUnless(!outputs_.empty(), "no earlier pass left a loss and its gradients");
  }

  void Label(Node node, int64_t microbatch) {
    std::vector<std::pair<const char*, std::string>> entries = {
        {"microbatch", std::to_string(microbatch)}};
    for (const char* key : {"name", "target", "module", "line", "checkpoint", "category"}) {
      const std::string_view entry = node.source().Get(key);
      if (!entry.empty()) entries.emplace_back(key, entry);
    }
    emitter_.set_source(emitter_.graph().CreateSource(entries));
  }

  void Keep(Node node) {
    if (!kept_.insert(node).second) return;
    for (const Value operand : node.operands()) Keep(operand.node());
    RefuseFailure(node.MoveBefore({}));
  }

  Tensor Get(Value value, int64_t microbatch) {
    const Role& role = roles_.at(value.node());
    if (role.stage == kAnywhere && !role.varies) {
      Keep(value.node());
      return {value, &emitter_};
    }
    if (!values_[microbatch].contains(value)) Copy(value.node(), microbatch);
    return values_[microbatch].at(value);
  }

  Tensors Operands(Node node, int64_t microbatch) {
    Tensors operands;
    for (const Value operand : node.operands()) operands.push_back(Get(operand, microbatch));
    Label(node, microbatch);
    return operands;
  }

  Tensors Clone(Node node, const Tensors& operands) {
    sdk::Builder builder(emitter_.graph());
    builder.set_source(emitter_.source());
    const Node copy = builder.Clone(node, {operands.begin(), operands.end()});
    RefuseFailure(builder.status());
    Tensors results;
    for (const Value result : copy.results()) results.emplace_back(result, &emitter_);
    return results;
  }

  void Copy(Node node, int64_t microbatch) {
    const Tensors operands = Operands(node, microbatch);
    const Tensors results = node.Is("microbatch")  ? Tensors{emitter_.Integer(GT_I64, microbatch)}
                            : node.Is("hand_over") ? operands
                                                   : Clone(node, operands);
    for (size_t i = 0; i < results.size(); ++i) values_[microbatch][node.result(i)] = results[i];
  }

  Tensor Wait(Tensor started) {
    emitter_.set_source(started.node().source());
    return started.Op("wait");
  }

  void StartReceives(Slot slot) {
    for (const Node node : arrivals_[{slot.stage, slot.backward}]) {
      Label(node, slot.microbatch);
      values_[slot.microbatch][node.result()] = StartReceiving(
          emitter_, node.result(), Peer(group_, RankOf(node.GetInt("from")), tags_.at(node)));
    }
  }

  // The gradient of a table's rows goes straight into the sum so far.
  bool ScattersIntoSum(Node node) const {
    return node.Is("scatter") && node.GetString("kind") == "sum" && IsZeros(node.operand(0)) &&
           node.result().dtype() == GT_F32 && node.result().use_count() == 1 &&
           roles_.at(node.result().users()[0]).is_tail && sums_.contains(node.result().users()[0]);
  }

  void Do(Node node, Slot slot) {
    if (Travels(node)) {
      const int64_t to = node.GetInt("to");
      const Tensor x = Operands(node, slot.microbatch)[0];
      sends_.emplace_back(Slot{to, slot.microbatch, slot.backward},
                          x.Op("send", Peer(group_, RankOf(to), tags_.at(node))));
    } else if (node.Is("output") || roles_.at(node).is_tail) {
      const Tensor term = Operands(node, slot.microbatch)[0].Widen();
      Tensor& sum = sums_[node];
      sum = sum && !summed_.contains(term) ? sum + term : term;
    } else if (ScattersIntoSum(node)) {
      Tensors operands = Operands(node, slot.microbatch);
      operands[0] = sums_.at(node.result().users()[0]);
      summed_.insert(values_[slot.microbatch][node.result()] = Clone(node, operands)[0]);
    } else {
      Copy(node, slot.microbatch);
    }
  }

  // The last gradients that a stage sends hold up the end of the step, so they go ahead of those of
  // its weights.
  std::vector<Node> SendsFirst(std::vector<Node> work) const {
    std::unordered_set<Node> urgent;
    for (const Node node : std::views::reverse(work)) {
      if (Travels(node)) urgent.insert(node);
      if (!urgent.contains(node)) continue;
      for (const Value operand : node.operands()) urgent.insert(operand.node());
    }
    std::ranges::stable_partition(work, [&](Node node) { return urgent.contains(node); });
    return work;
  }

  void RunSlot(Slot slot) {
    sends_.remove_if([&](const std::pair<Slot, Tensor>& sent) {
      return timetable_.EndsBefore(sent.first, slot) && Wait(sent.second);
    });
    for (const Node node : arrivals_[{slot.stage, slot.backward}]) {
      Tensor& received = values_[slot.microbatch].at(node.result());
      received = Wait(received);
    }
    const std::vector<Node>& work = work_[{slot.stage, slot.backward}];
    const bool is_last = slot.backward && slot.microbatch + 1 == std::ssize(values_);
    for (const Node node : is_last ? SendsFirst(work) : work) Do(node, slot);
  }

  // Null where this rank has no share of the gradient.
  Tensor Tail(Value value) {
    const Node node = value.node();
    if (!roles_.at(node).is_tail) return Get(value, 0);
    if (!IsHere(node)) return {};
    if (tails_.contains(value)) return tails_.at(value);
    Tensors operands;
    if (!node.Is("hand_over")) {
      for (const Value operand : node.operands()) operands.push_back(Tail(operand));
    }
    emitter_.set_source(node.source());
    if (node.Is("hand_over")) return tails_[value] = sums_.at(node).To(value.dtype());
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!operands[i]) operands[i] = Zeros(node.operand(i));
    }
    const Tensors results = Clone(node, operands);
    for (size_t i = 0; i < results.size(); ++i) tails_[node.result(i)] = results[i];
    return tails_.at(value);
  }

  Tensor Zeros(Value like) { return emitter_.Real(like.dtype(), 0).Broadcast(like.shape()); }

  Tensor LossOnAllStages() {
    const Node output = outputs_[0];
    emitter_.set_source(output.source());
    const int64_t owner = RankOf(roles_.at(output).stage);
    const auto tag = std::ssize(tags_);
    if (owner != group_.member)
      return StartReceiving(emitter_, output.operand(0), Peer(group_, owner, tag));
    const Tensor loss = sums_.at(output).To(output.operand(0).dtype());
    for (int64_t rank = 0; rank < group_.size; ++rank) {
      if (rank != owner) loss.Op("send", Peer(group_, rank, tag));
    }
    return loss;
  }

  void AddOutputs() {
    std::map<std::string, Node, std::less<>> states;
    for (const Node node : nodes_) {
      if (node.Is("state")) states.emplace(node.GetString("name"), node);
    }
    const auto names = context_.Read<sdk::record::Gradient>();
    const auto terms = context_.Read<sdk::record::GradientTerm>();
    RefuseUnless(outputs_.size() == names.size() + 1, "there are more outputs than gradients");
    std::vector<sdk::record::Gradient> own_names;
    std::vector<sdk::record::GradientTerm> own_terms;
    std::vector<sdk::record::WeightStages> holders;
    Tensors gradients;
    for (size_t i = 0; i < names.size(); ++i) {
      const Node state = states.at(names[i].weight);
      const std::set<int64_t>& ranks = roles_.at(state).ranks;
      holders.push_back({names[i].weight, {ranks.begin(), ranks.end()}});
      if (!IsHere(state)) continue;
      const Tensor gradient = Tail(outputs_[i + 1].operand(0));
      gradients.push_back(gradient ? gradient : Zeros(state.result()));
      own_names.push_back(names[i]);
      if (!terms.empty()) own_terms.push_back(terms.at(i));
    }
    for (const Tensor output : Join({LossOnAllStages()}, gradients))
      emitter_.Create("output", {output});
    context_.Leave(own_names);
    if (!terms.empty()) context_.Leave(own_terms);
    if (group_.size > 1) context_.Leave(holders);
  }

  Emitter emitter_;
  sdk::Context context_;
  RankGroup group_;
  std::vector<Node> nodes_;
  Roles roles_;
  Timetable timetable_;
  std::vector<Node> outputs_;
  // By stage, and whether backward.
  std::map<std::pair<int64_t, bool>, std::vector<Node>> work_;
  std::map<std::pair<int64_t, bool>, std::vector<Node>> arrivals_;
  std::unordered_map<Node, int64_t> tags_;
  std::unordered_set<Node> kept_;
  std::vector<std::unordered_map<Value, Tensor>> values_;  // For each microbatch.
  std::list<std::pair<Slot, Tensor>> sends_;               // In flight, with who receives them.
  std::unordered_map<Node, Tensor> sums_;                  // Over the microbatches so far.
  std::unordered_set<Value> summed_;                       // Terms that include those.
  std::unordered_map<Value, Tensor> tails_;
};

}  // namespace

void Unroll(sdk::Graph graph, sdk::Context context, int64_t stages_each, int64_t microbatches) {
  Unroller(graph, context, stages_each, microbatches).Run();
}

void SumTiedGradients(sdk::Graph graph, sdk::Context context) {
  const RankGroup group = Mesh(context).stages;
  std::map<std::string, Ints> holders;
  for (const auto& [weight, stages] : context.Read<sdk::record::WeightStages>())
    holders[weight] = stages;
  std::vector<Node> outputs = graph.nodes();
  std::erase_if(outputs, [](Node node) { return !node.Is("output"); });
  const auto names = context.Read<sdk::record::Gradient>();
  Emitter emitter(graph);
  for (size_t i = 0; i < names.size() && group.size > 1; ++i) {
    const Ints& stages = holders.at(names[i].weight);
    if (stages.size() == 1) continue;
    emitter.set_source(
        graph.CreateSource({{"name", names[i].weight + ".tie"}, {"category", "communication"}}));
    const Tensor own(outputs.at(i + 1).operand(0), &emitter);
    Tensors terms;
    Tensors sends;
    for (const int64_t stage : stages) {
      if (stage != group.member) sends.push_back(own.Op("send", Peer(group, stage, 0)));
      terms.push_back(stage == group.member ? own
                                            : StartReceiving(emitter, own, Peer(group, stage, 0)));
    }
    // All add in one order, so that their copies stay the same to the last bit.
    Tensor sum;
    for (const Tensor term : terms) {
      const Tensor arrived = (term == own ? own : term.Op("wait")).Widen();
      sum = sum ? sum + arrived : arrived;
    }
    for (const Tensor send : sends) send.Op("wait");
    RefuseFailure(outputs[i + 1].SetOperand(0, sum.To(own.dtype())));
  }
  for (const Node output : outputs) RefuseFailure(output.MoveBefore({}));
}

}  // namespace geartrain::pipeline
