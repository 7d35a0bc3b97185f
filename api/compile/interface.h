// What the passes of a plan must keep. The executor trusts that a plan takes the caller's tensors
// and the model's states as they are.
#ifndef API_COMPILE_INTERFACE_H_
#define API_COMPILE_INTERFACE_H_

#include <cstddef>
#include <vector>

#include "core/ir/graph.h"

namespace geartrain {

struct Interface {
  Interface(const Graph& graph, const Bindings& bindings) {
    for (const Node& node : graph) {
      if (node.role() == OpRole::kInput) inputs.push_back(node.result_type().Substitute(bindings));
      if (node.role() == OpRole::kOutput)
        outputs.push_back(node.operand_type(0).Substitute(bindings));
      if (node.role() == OpRole::kState) state_sizes.push_back(node.result_type().bytes());
    }
  }
  friend bool operator==(const Interface&, const Interface&) = default;

  std::vector<Type> inputs;
  std::vector<Type> outputs;
  std::vector<size_t> state_sizes;
};

}  // namespace geartrain

#endif  // API_COMPILE_INTERFACE_H_
