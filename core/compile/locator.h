// Decides where each value of a graph lies, while the steps of its plan are added one by one.
#ifndef CORE_COMPILE_LOCATOR_H_
#define CORE_COMPILE_LOCATOR_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "core/compile/weight_store.h"
#include "core/ir/graph.h"
#include "core/runtime/plan.h"

namespace geartrain {

class Locator {
 public:
  // Gives the plan the graph's inputs, outputs and states.
  Locator(const Graph& graph, const Device& device, WeightStore& weights, Plan& plan);

  // The value whose memory this one shares.
  const Value* Root(const Value* value) const;

  // Unless the value has a place already.
  void Place(const Value* value, Location location);

  // These are about the step that is added next, and keep what they give alive until it has run.
  absl::StatusOr<Location> Operand(const Value* value, const Source* user);
  absl::StatusOr<Location> Result(const Value* result);
  Location Workspace(size_t bytes, const Source* source);
  void KeepAlive(const Location& location);
  void EndUse(const Value* value) { --storages_[Root(value)].uses_left; }

  // Ahead of Result. A state whose old value nothing but this step still reads takes its new value
  // directly.
  void PlaceInStates(const Node& node, const Kernel& kernel);
  // The same where the kernel overwrites a part of that state, and can put it back. Gives whether
  // it does.
  bool PlaceUndoably(const Node& node, const Kernel& kernel);
  // After Result. Lets the first result overwrite an operand that dies here, if the kernel allows.
  void ReuseOperand(const Node& node, const Kernel& kernel);

  // After the last step. Adds the copies into outputs, states and changed inputs.
  absl::Status AddFinalCopies();

 private:
  struct Storage {
    Location location;
    bool placed = false;
    size_t uses_left = 0;
  };

  size_t Now() const { return plan_.steps.size(); }
  int32_t AddTensor(PlanTensor::Kind kind, const Type& type, const Source* source);
  // The state that the result is to become, if the step may write it there. Otherwise null.
  const Value* WritableState(const Value* result, const Kernel& kernel);
  absl::Status AddUpdate(const Node& update);

  const Device& device_;
  WeightStore& weights_;
  Plan& plan_;
  absl::flat_hash_map<const Value*, const Value*> aliases_;
  absl::flat_hash_map<const Value*, Storage> storages_;
  std::vector<const Value*> outputs_;
  std::vector<const Node*> updates_;
  absl::flat_hash_set<const Value*> updated_;
  absl::flat_hash_map<const Value*, const Value*> destined_states_;  // By their new values.
};

}  // namespace geartrain

#endif  // CORE_COMPILE_LOCATOR_H_
