// DDP, FSDP and HSDP. Ahead of differentiation it makes each rank's loss its share of the mean, and
// afterwards it sums the gradients, so the optimizer sees shards as if they were weights.
//
// A *shard* is one rank's flat piece of a weight, and the ranks that hold the same shard are
// *replicas*. Small tensors travel together in a *bucket*. A `case` takes its weights as operands,
// so they are gathered ahead of it for both branches, and ranks may take different ones.
#include <algorithm>
#include <deque>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/data_parallel/gathers.h"
#include "plugins/data_parallel/reductions.h"

namespace geartrain::data_parallel {
namespace {

using sdk::Node;
using sdk::Value;

// Dropout differs from batch to batch, and so from rank to rank, but not within a tensor group.
void VarySeed(sdk::Graph graph, Node seed, int32_t member) {
  const std::vector<Node> users = seed.result().users();
  sdk::Builder builder(graph, seed.next());
  const Value own = builder.Op("random", {seed.result(), builder.Scalar(GT_I64, -1 - member)},
                               {{"dtype", GT_I64}});
  RefuseFailure(builder.status());
  for (const Node user : users) {
    for (size_t i = 0; i < user.operand_count(); ++i) {
      if (user.operand(i) == seed.result()) RefuseFailure(user.SetOperand(i, own));
    }
  }
}

void ShareLoss(sdk::Graph graph, const Mesh& mesh) {
  for (const Node node : graph.nodes()) {
    if (node.Is("state") && node.GetString("name") == "training/seed")
      VarySeed(graph, node, mesh.data.member);
    // The outputs after the first are terms of the loss, or else of no use to training.
    if (!node.Is("output") || !IsFloat(node.operand(0).dtype())) continue;
    const Value loss = node.operand(0);
    sdk::Builder builder(graph, node);
    const Value share = builder.Op("div", {loss, builder.Scalar(loss.dtype(), mesh.data.size)});
    RefuseFailure(builder.status());
    RefuseFailure(node.SetOperand(0, share));
  }
}

bool UpdatesBuffer(Node node) {
  const Node target = node.Is("update") ? node.operand(0).node() : Node();
  return target.Is("state") && !target.GetString("name").starts_with("training/");
}

// The weights that `expert_parallel` has cut.
std::set<std::string> NamesOfExperts(sdk::Context context, const RankGroup& experts) {
  std::set<std::string> names;
  for (const sdk::record::Cut& cut : context.Read<sdk::record::Cut>()) {
    if (experts.size > 1 && cut.ranks == experts.size && cut.stride == experts.stride)
      names.insert(cut.state);
  }
  return names;
}

// The loss and the gradients in order, and then the buffers, which take the first rank's values as
// they do under PyTorch's DDP.
std::vector<Reductions::Term> ListTerms(sdk::Context context, const std::vector<Node>& nodes,
                                        const std::deque<Gathers>& gathers) {
  const auto gradients = context.Read<sdk::record::Gradient>();
  const size_t last = nodes.size() - 1;
  absl::flat_hash_map<Node, size_t> places;
  std::vector<Reductions::Term> terms;
  for (const Node node : nodes) {
    const size_t place = places.size();
    places[node] = place;
    if (!node.Is("output")) continue;
    if (terms.empty()) {
      terms.push_back({"loss", node, last, false});
      continue;
    }
    RefuseUnless(terms.size() <= gradients.size(), "there are more outputs than gradients");
    Reductions::Term& term = terms.emplace_back(gradients[terms.size() - 1].weight, node,
                                                places.at(node.operand(0).node()), false);
    for (const Gathers& each : gathers) {
      if (each.IsWeight(node.operand(0))) term.ready = place;
      term.sharded = term.sharded || each.IsSharded(term.name);
    }
  }
  for (const Node node : nodes) {
    if (UpdatesBuffer(node))
      terms.push_back(
          {std::string(node.operand(0).node().GetString("name")), node, last, false, true});
  }
  return terms;
}

void Shard(sdk::Graph graph, sdk::Context context, const Mesh& mesh) {
  Emitter emitter(graph);
  const std::vector<Node> nodes = graph.nodes();
  const auto loss = std::ranges::find_if(nodes, [](Node node) { return node.Is("output"); });
  RefuseUnless(loss != nodes.end(), "no earlier pass left a loss and its gradients");

  // Experts have a mesh of their own, in which they may be alone.
  const std::set<std::string> experts = NamesOfExperts(context, mesh.experts);
  std::vector<Mesh> meshes = {mesh};
  if (const Mesh own = Mesh::OfExperts(context); !experts.empty() && own.data.size > 1)
    meshes.push_back(own);
  std::deque<Gathers> gathers;
  for (size_t i = 0; i < meshes.size(); ++i) {
    gathers.emplace_back(emitter, context, meshes[i], nodes, loss - nodes.begin() + 1,
                         [&](const std::string& name) { return experts.count(name) == i; });
  }
  const std::vector<Reductions::Term> terms = ListTerms(context, nodes, gathers);
  std::deque<Reductions> reductions;
  for (size_t i = 0; i < meshes.size(); ++i) {
    std::vector<Reductions::Term> own = terms;
    std::erase_if(own, [&](const Reductions::Term& term) { return experts.count(term.name) != i; });
    reductions.emplace_back(emitter, meshes[i], std::move(own),
                            context.config().Get<int64_t>("bucket_bytes"));
  }
  for (size_t place = 0; place < nodes.size(); ++place) {
    for (Gathers& each : gathers) each.GatherOperandsOf(place);
    RefuseFailure(nodes[place].MoveBefore({}));
    for (Reductions& each : reductions) each.StartThoseReadyAfter(place);
  }

  std::unordered_map<Node, Tensor> sums;
  for (Reductions& each : reductions) each.Finish(sums);
  for (const Reductions::Term& term : terms) {
    const Node reader = term.reader;
    Tensors operands;
    for (const Value operand : reader.operands()) operands.emplace_back(operand, &emitter);
    if (const auto sum = sums.find(reader); sum != sums.end()) operands.back() = sum->second;
    emitter.set_source(reader.source());
    emitter.Create(reader.Is("update") ? "update" : "output", operands);
  }
  for (const Reductions::Term& term : terms) RefuseFailure(term.reader.Erase());
  RefuseFailure(graph.EraseDeadNodes());
  for (const Gathers& each : gathers) each.EraseWholeWeights();
  context.Leave<sdk::record::GradientsAveraged>({{mesh.data.size}});
}

class DataParallel : public sdk::Pass {
 public:
  static constexpr char kName[] = "data_parallel";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const Mesh mesh(context());
    if (!config.Get<bool>("training") || mesh.data.size == 1) return {};
    try {
      context().stage() == GT_STAGE_SPLIT ? ShareLoss(graph, mesh) : Shard(graph, context(), mesh);
    } catch (const Refusal& refusal) {
      return {GT_INVALID_ARGUMENT, refusal.what()};
    }
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(DataParallel);

}  // namespace
}  // namespace geartrain::data_parallel
