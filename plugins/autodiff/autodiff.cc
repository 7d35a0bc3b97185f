// Leaves a graph whose outputs are the loss, and then the gradient of each weight that it depends
// on.
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/autodiff/tape.h"
#include "support/status_macros.h"

namespace geartrain::autodiff {
namespace {

// Erases the outputs, and gives the first.
Value TakeLoss(sdk::Graph graph) {
  Value loss;
  for (const Node node : graph.nodes()) {
    if (!node.Is("output")) continue;
    if (!loss) loss = node.operand(0);
    if (const sdk::Status status = node.Erase(); !status.ok()) Refuse(status.message());
  }
  RefuseUnless(loss && IsFloat(loss.dtype()) && sdk::ElementCount(loss.shape()) == 1,
               "the model's first result must be its loss: one floating-point number");
  return loss;
}

// Gives the names of the weights, one a line.
std::string Differentiate(sdk::Graph graph) {
  Tape tape(graph);
  const Tensor given = tape.Wrap(TakeLoss(graph));
  const std::vector<Node> forward = graph.nodes();
  tape.emitter().set_source(given.node().source());
  tape.emitter().Create("output", {given.Reshape({})});
  tape.BuildFor(given.node());
  tape.Sweep(forward, {given}, {given.Real(1)});

  std::string names;
  for (const Node node : forward) {
    if (!node.Is("state") || tape.Find(node.result()) == nullptr) continue;
    tape.BuildFor(node);
    tape.emitter().Create("output", {tape.Total(node.result())});
    absl::StrAppend(&names, node.GetString("name"), "\n");
  }
  RefuseUnless(!names.empty(), "the loss depends on no weight that requires a gradient");
  return names;
}

class Autodiff : public sdk::Pass {
 public:
  static constexpr char kName[] = "autodiff";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    try {
      context().LeaveNote("gradients", Differentiate(graph));
    } catch (const Refusal& refusal) {
      return {GT_UNIMPLEMENTED, refusal.what()};
    }
    for (const Node node : graph.nodes()) {
      if (node.Is("detach") || node.Is("fan_out"))
        GT_RETURN_IF_ERROR(node.result().ReplaceUsesWith(node.operand(0)));
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(Autodiff);

}  // namespace
}  // namespace geartrain::autodiff
