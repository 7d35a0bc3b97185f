// Runs a graph node by node on the fallback back end, which is the reference. It makes no plan, so
// it shares none of a plan's faults.
#ifndef API_VERIFY_INTERPRETER_H_
#define API_VERIFY_INTERPRETER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/verify/array.h"
#include "core/compile/target.h"
#include "core/ir/graph.h"

namespace geartrain {

// Something that a call leaves behind.
struct Effect {
  std::string name;  // As in "output_0 (logits)" or "state 'cache'".
  Array array;
  const Node* node = nullptr;  // The `output` or `update`, or else the unchanged input or state.
};

struct Outcome {
  absl::Status status;
  const Node* stopped_at = nullptr;  // Where the failure was, if that is known.
  std::vector<Effect> effects;       // The outputs, then the inputs, then the states.
};

// Sees each node once it has run, those of a fusion's body ahead of the fusion. An error stops the
// run.
using Observer =
    std::function<absl::Status(const Node& node, const Arrays& operands, const Arrays& results)>;

// The graph has fixed shapes, and its states have their initial values. No array is written to.
Outcome Interpret(const Graph& graph, Target& target, const Arrays& inputs,
                  const Observer& observer = nullptr);

struct KernelRun {
  std::string kernel;
  absl::StatusOr<Arrays> results;
};

// Runs one node that needs a kernel.
KernelRun RunKernel(const Node& node, const Target& target, const Device& device,
                    const Arrays& operands);

}  // namespace geartrain

#endif  // API_VERIFY_INTERPRETER_H_
