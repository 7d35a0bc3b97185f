// What an export leaves out of the way that gradients go.
#ifndef PLUGINS_PT2_LOST_GRADIENTS_H_
#define PLUGINS_PT2_LOST_GRADIENTS_H_

#include <cstddef>
#include <unordered_map>

#include "absl/status/status.h"
#include "plugins/pt2/file/program.h"
#include "plugins/pt2/function_nodes.h"
#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// Refuses a program that cannot give the module's gradients anywhere.
absl::Status CheckKeepsGradients(const Program& program);

// Refuses the nodes of a torch.autograd.Function if the loss has a gradient that passes through
// them, since export drops the Function's `backward`.
class LostBackward : public NodeWatcher {
 public:
  LostBackward(const Program& program, Tracer& tracer);

  void Before(const FxNode& node, Scope& scope) override;
  void After(const FxNode& node, Scope& scope) override;
  // The graph has its outputs.
  void Finish();

 private:
  // The IR between two marks, which one of those nodes became.
  struct Stretch {
    const FxNode* node;
    Tensors operands;
    sdk::Node end;
  };

  struct GradientFlow;

  bool IsWatched(const FxNode& node) const;
  void Follow(sdk::Graph graph, GradientFlow& flow) const;
  void RefuseLeakedNoGrad(const FxGraph& graph);
  void RefuseFunction(const FxNode& node);

  const Program& program_;
  Tracer& tracer_;
  const FunctionNodes nodes_;
  bool example_requires_gradient_ = false;
  std::unordered_map<sdk::Node, Stretch> stretches_;  // By their first mark.
  sdk::Node latest_mark_;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_LOST_GRADIENTS_H_
