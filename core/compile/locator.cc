#include "core/compile/locator.h"

#include <algorithm>
#include <utility>

#include "core/base/status.h"
#include "core/compile/target.h"

namespace geartrain {

Locator::Locator(const Graph& graph, const Device& device, WeightStore& weights, Plan& plan)
    : device_(device), weights_(weights), plan_(plan) {
  storages_.reserve(graph.size());
  std::vector<const Value*> states;
  for (const Node& node : graph) {
    if (node.role() == OpRole::kReshape || node.role() == OpRole::kWait) {
      const Value* root = Root(node.operands[0]);
      aliases_[node.results[0]] = root;
      continue;
    }
    for (const Value* operand : node.operands) ++storages_[Root(operand)].uses_left;
    if (node.Has(GT_TRAIT_COLLECTIVE) && NeedsKernel(node)) {
      // It reads its operands until it ends.
      for (const Value* operand : node.operands) ++storages_[Root(operand)].uses_left;
    } else if (node.role() == OpRole::kInput) {
      const size_t index = plan_.inputs.size();
      Place(node.results[0], {Plan::InputBase(index)});
      plan_.inputs.push_back({node.result_type(), InputName(node, index)});
    } else if (node.role() == OpRole::kState) {
      states.push_back(node.results[0]);
    } else if (node.role() == OpRole::kOutput) {
      outputs_.push_back(Root(node.operands[0]));
      plan_.outputs.push_back(node.operand_type(0));
    } else if (node.role() == OpRole::kUpdate) {
      updates_.push_back(&node);
      updated_.insert(node.operands[0]);
      if (node.operands[0]->node->role() == OpRole::kState)
        destined_states_[Root(node.operands[1])] = node.operands[0];
    }
  }
  for (const Value* state : states) Place(state, {plan_.StateBase(plan_.state_count++)});
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (NeedsKernel(*outputs_[i]->node)) Place(outputs_[i], {plan_.OutputBase(i)});
  }
}

const Value* Locator::Root(const Value* value) const {
  const auto found = aliases_.find(value);
  return found != aliases_.end() ? found->second : value;
}

void Locator::Place(const Value* value, Location location) {
  Storage& storage = storages_[value];
  if (!std::exchange(storage.placed, true)) storage.location = location;
}

int32_t Locator::AddTensor(PlanTensor::Kind kind, const Type& type, const Source* source) {
  plan_.tensors.push_back({.kind = kind,
                           .type = type,
                           .source = source,
                           .footprint = device_.Footprint(type.bytes()),
                           .first = Now(),
                           .last = Now()});
  return static_cast<int32_t>(plan_.tensors.size() - 1);
}

Location Locator::Workspace(size_t bytes, const Source* source) {
  if (bytes == 0) return {kArenaBase};
  return {kArenaBase,
          AddTensor(PlanTensor::kWorkspace, {GT_U8, {static_cast<int64_t>(bytes)}}, source)};
}

void Locator::KeepAlive(const Location& location) {
  if (location.tensor != kNoTensor) plan_.tensors[location.tensor].last = Now();
}

// A value that has no place yet gets room in the arena.
absl::StatusOr<Location> Locator::Operand(const Value* value, const Source* user) {
  value = Root(value);
  Storage& storage = storages_[value];
  Location& location = storage.location;
  if (std::exchange(storage.placed, true)) {
    KeepAlive(location);
  } else if (value->node->role() == OpRole::kConstant) {
    GT_ASSIGN_OR_RETURN(const Block block, weights_.Keep(*value->node, user, plan_.accelerator));
    location.address = block.data();
  } else {
    location.base = kArenaBase;
    if (value->type.bytes() > 0)
      location.tensor = AddTensor(PlanTensor::kValue, value->type, value->node->source);
  }
  return location;
}

absl::StatusOr<Location> Locator::Result(const Value* result) {
  const Source* source = result->node->source;
  Location& location = storages_[result].location;
  if (location.base > kArenaBase && location.base < plan_.StateBase(0))
    location.tensor = AddTensor(PlanTensor::kResult, result->type, source);
  return Operand(result, source);
}

void Locator::ReuseOperand(const Node& node, const Kernel& kernel) {
  const Location result = storages_[node.results[0]].location;
  if (result.base != kArenaBase || result.tensor == kNoTensor) return;
  absl::InlinedVector<const Value*, 4> kept;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (!kernel.MayOverwrite(i)) kept.push_back(Root(node.operands[i]));
  }
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Value* root = Root(node.operands[i]);
    const Storage& storage = storages_[root];
    if (!kernel.MayOverwrite(i) || storage.location.base != kArenaBase || storage.uses_left > 0 ||
        root->type.bytes() != node.result_type().bytes() || std::ranges::count(kept, root) > 0) {
      continue;
    }
    plan_.tensors[result.tensor].predecessor = storage.location.tensor;
    plan_.tensors[storage.location.tensor].successor = result.tensor;
    return;
  }
}

const Value* Locator::WritableState(const Value* result, const Kernel& kernel) {
  const auto destined = destined_states_.find(result);
  if (destined == destined_states_.end() || storages_[result].placed) return nullptr;
  const Value* state = destined->second;
  const Node& node = *result->node;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    if (Root(node.operands[i]) == state && !kernel.MayOverwrite(i)) return nullptr;
  }
  return storages_[state].uses_left == 1 ? state : nullptr;
}

void Locator::PlaceInStates(const Node& node, const Kernel& kernel) {
  for (const Value* result : node.results) {
    const Value* state = WritableState(result, kernel);
    if (state == nullptr) continue;
    Place(result, Location(storages_[state].location));
    plan_.steps_write_state = true;
  }
}

bool Locator::PlaceUndoably(const Node& node, const Kernel& kernel) {
  if (kernel.undo_bytes() == 0 || node.results.size() != 1) return false;
  const Value* state = WritableState(node.results[0], kernel);
  if (std::ranges::none_of(node.operands, [&](const Value* x) { return Root(x) == state; }))
    return false;
  const Location place = storages_[state].location;
  Place(node.results[0], place);
  plan_.undoable.push_back({Now(), Workspace(kernel.undo_bytes(), node.source), place});
  return true;
}

absl::Status Locator::AddFinalCopies() {
  for (const UndoableStep& step : plan_.undoable) KeepAlive(step.record);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Source* source = outputs_[i]->node->source;
    GT_ASSIGN_OR_RETURN(const Location from, Operand(outputs_[i], source));
    if (from.base == plan_.OutputBase(i)) continue;
    const Location to = {plan_.OutputBase(i),
                         AddTensor(PlanTensor::kResult, plan_.outputs[i], source)};
    plan_.result_copies.push_back({from, to, plan_.outputs[i].bytes()});
  }
  for (const Node* update : updates_) GT_RETURN_IF_ERROR(AddUpdate(*update));
  return absl::OkStatus();
}

absl::Status Locator::AddUpdate(const Node& update) {
  const size_t bytes = update.operand_type(0).bytes();
  GT_ASSIGN_OR_RETURN(const Location to, Operand(update.operands[0], update.source));
  GT_ASSIGN_OR_RETURN(Location from, Operand(update.operands[1], update.source));
  const bool is_state = update.operands[0]->node->role() == OpRole::kState;
  if (is_state && from.base == to.base) return absl::OkStatus();
  if (updated_.contains(Root(update.operands[1]))) {
    from = plan_.result_copies.emplace_back(Copy{from, Workspace(bytes, update.source), bytes}).to;
  }
  if (is_state) {
    plan_.state_updates.push_back({from, to, bytes});
  } else {
    PlanInput& input = plan_.inputs[to.base - Plan::InputBase(0)];
    input.mutated = true;
    input.new_value = from;
  }
  return absl::OkStatus();
}

}  // namespace geartrain
