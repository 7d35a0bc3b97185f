// Tells the work of a model's layers from what is cheap to have in several places.

#ifndef GEARTRAIN_KIT_ACTIVATIONS_H_
#define GEARTRAIN_KIT_ACTIVATIONS_H_

#include <algorithm>
#include <unordered_set>

#include "geartrain/sdk/graph.h"

namespace geartrain {

// An *activation* depends on an input, and on a trained weight or a product. A mask, a count of
// labels and a transposed weight are none.
class Activations {
 public:
  explicit Activations(sdk::Graph graph) {
    std::unordered_set<sdk::Node> of_inputs;
    std::unordered_set<sdk::Node> of_layers;
    for (const sdk::Node node : graph.nodes()) {
      const auto reads = [&](const std::unordered_set<sdk::Node>& nodes) {
        return std::ranges::any_of(node.operands(),
                                   [&](sdk::Value x) { return nodes.contains(x.node()); });
      };
      if (node.Is("input") || node.Is("microbatch") || reads(of_inputs)) of_inputs.insert(node);
      const bool multiplies = node.Has(GT_TRAIT_PRODUCT | GT_TRAIT_CONVOLUTION | GT_TRAIT_NORM);
      if ((node.Is("state") && node.GetFlag("trainable")) || reads(of_layers) ||
          (multiplies && of_inputs.contains(node)))
        of_layers.insert(node);
      if (of_inputs.contains(node) && of_layers.contains(node)) nodes_.insert(node);
    }
  }

  // Whether the node makes one, or is a sink that takes one.
  bool Has(sdk::Node node) const { return nodes_.contains(node); }
  bool Has(sdk::Value value) const { return Has(value.node()); }
  void Add(sdk::Node node) { nodes_.insert(node); }

 private:
  std::unordered_set<sdk::Node> nodes_;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ACTIVATIONS_H_
