// Turns a graph of fixed shapes into a plan.
#ifndef CORE_COMPILE_LOWERING_H_
#define CORE_COMPILE_LOWERING_H_

#include <cstdint>
#include <functional>
#include <memory>

#include "absl/status/statusor.h"
#include "core/compile/kernels.h"
#include "core/compile/target.h"
#include "core/compile/weight_store.h"
#include "core/ir/graph.h"
#include "core/runtime/plan.h"

namespace geartrain {

// When a step may write its result straight into a state, which spares a copy.
enum class StateWrites : uint8_t {
  kNever,
  kUndoably,  // Where the step can take it back.
  kInCommit,  // Steps that only do that and cannot fail are put last.
  kAlways,    // A call that fails may leave the state partly updated.
};

struct PlanOptions {
  StateWrites state_writes = StateWrites::kNever;
  bool results_on_host = false;  // Even if the inputs are on the device.
  bool poison_memory = false;
  // Whether the first contents of the state are kept, and so count as weights.
  bool state_can_be_reset = true;
  uint64_t max_loop_iterations = 0;
  // The kernel that starts a collective keeps its request in its workspace. The one that waits has
  // the first one's operand, result and workspace as its operands.
  std::function<Kernel(const Node& collective)> start_collective;
  std::function<Kernel()> wait_for_collective;
  Rendezvous* rendezvous = nullptr;
};

// The plan needs nothing of the graph, and holds no borrowed bytes. If the weights are only
// counted, it must not be run. With a cache, it shares the kernels that earlier plans still have.
absl::StatusOr<std::unique_ptr<Plan>> Lower(const Graph& graph, Target& target,
                                            const PlanOptions& options, WeightStore& weights,
                                            KernelCache* cache = nullptr);

}  // namespace geartrain

#endif  // CORE_COMPILE_LOWERING_H_
