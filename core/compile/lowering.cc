#include "core/compile/lowering.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/compile/memory_planner.h"
#include "core/compile/traffic.h"

namespace geartrain {
namespace {

// Until the arena is planned, a location in it holds the index of a lifetime as its offset.
class Lowering {
 public:
  Lowering(const Graph& graph, Target& target, WeightAllocator& allocator)
      : graph_(graph), target_(target), allocator_(allocator) {}

  absl::StatusOr<std::unique_ptr<Plan>> Run() {
    plan_->sources = graph_.sources();
    ReadInterface();
    for (const Node& node : graph_) {
      if (NeedsKernel(node)) GT_RETURN_IF_ERROR(AddStep(node));
    }
    GT_RETURN_IF_ERROR(CopyOutputs());
    for (const Node* update : updates_) GT_RETURN_IF_ERROR(AddUpdate(*update));
    GT_RETURN_IF_ERROR(AssignOffsets());
    return std::move(plan_);
  }

 private:
  const Value* Storage(const Value* value) const {
    const auto found = aliases_.find(value);
    return found != aliases_.end() ? found->second : value;
  }

  // Places the values that live outside the arena.
  void ReadInterface() {
    std::vector<const Value*> states;
    for (const Node& node : graph_) {
      if (node.role() == OpRole::kInput) {
        locations_[node.results[0]] = {Plan::InputBase(plan_->inputs.size())};
        plan_->inputs.push_back({node.result_type()});
      } else if (node.role() == OpRole::kState) {
        states.push_back(node.results[0]);
      } else if (node.role() == OpRole::kReshape) {
        const Value* storage = Storage(node.operands[0]);
        aliases_[node.results[0]] = storage;
      } else if (node.role() == OpRole::kOutput) {
        outputs_.push_back(Storage(node.operands[0]));
        plan_->outputs.push_back(node.operand_type(0));
      } else if (node.role() == OpRole::kUpdate) {
        updates_.push_back(&node);
        updated_.insert(node.operands[0]);
      }
    }
    for (const Value* state : states) locations_[state] = {plan_->StateBase(plan_->state_count++)};
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (NeedsKernel(*outputs_[i]->node))
        locations_.try_emplace(outputs_[i], Location{plan_->OutputBase(i)});
    }
  }

  size_t Now() const { return plan_->steps.size(); }

  Location Reserve(size_t bytes) {
    lifetimes_.push_back({bytes, Now(), Now()});
    return {kArenaBase, lifetimes_.size() - 1};
  }

  void Hold(const Block& block) {
    if (held_.insert(block.data()).second) plan_->weights.push_back(block);
  }

  // Where a value is, which keeps it alive until now. A new value gets room in the arena.
  absl::StatusOr<Location> Locate(const Value* value) {
    value = Storage(value);
    const auto [entry, is_new] = locations_.try_emplace(value);
    Location& location = entry->second;
    if (is_new && value->node->role() == OpRole::kConstant) {
      GT_ASSIGN_OR_RETURN(const Block block, value->node->data().Keep(allocator_));
      Hold(block);
      location.address = block.data();
    } else if (is_new) {
      location = Reserve(value->type.bytes());
    } else if (location.base == kArenaBase) {
      lifetimes_[location.offset].last = Now();
    }
    return location;
  }

  absl::Status AddStep(const Node& node) {
    GT_ASSIGN_OR_RETURN(const Device* device, target_.Place(node));
    GT_ASSIGN_OR_RETURN(PreparedNode prepared, target_.Prepare(*device, node, allocator_));
    StepInfo info = {node.def->name,     device,          device != &target_.device(), node.source,
                     node.result_type(), BytesMoved(node)};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Location location;
      if (prepared.packed[i].empty()) {
        GT_ASSIGN_OR_RETURN(location, Locate(node.operands[i]));
      }
      for (const Block& block : prepared.packed[i]) Hold(block);
      plan_->locations.push_back(location);
    }
    for (const Value* result : node.results) {
      GT_ASSIGN_OR_RETURN(plan_->locations.emplace_back(), Locate(result));
    }
    plan_->locations.push_back(Reserve(prepared.kernel.workspace_bytes()));
    plan_->max_step_locations =
        std::max(plan_->max_step_locations, node.operands.size() + node.results.size() + 1);
    plan_->steps.push_back({std::move(prepared.kernel), static_cast<uint32_t>(node.operands.size()),
                            static_cast<uint32_t>(node.results.size())});
    plan_->step_infos.push_back(std::move(info));
    return absl::OkStatus();
  }

  absl::Status CopyOutputs() {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      GT_ASSIGN_OR_RETURN(const Location from, Locate(outputs_[i]));
      const Location to = {plan_->OutputBase(i)};
      if (from.base != to.base)
        plan_->result_copies.push_back({from, to, plan_->outputs[i].bytes()});
    }
    return absl::OkStatus();
  }

  absl::Status AddUpdate(const Node& update) {
    const size_t bytes = update.operand_type(0).bytes();
    GT_ASSIGN_OR_RETURN(const Location to, Locate(update.operands[0]));
    GT_ASSIGN_OR_RETURN(Location from, Locate(update.operands[1]));
    if (updated_.contains(Storage(update.operands[1]))) {
      from = plan_->result_copies.emplace_back(Copy{from, Reserve(bytes), bytes}).to;
    }
    if (update.operands[0]->node->role() == OpRole::kState) {
      plan_->state_updates.push_back({from, to, bytes});
    } else {
      PlanInput& input = plan_->inputs[to.base - Plan::InputBase(0)];
      input.mutated = true;
      input.new_value = from;
    }
    return absl::OkStatus();
  }

  absl::Status AssignOffsets() {
    GT_ASSIGN_OR_RETURN(const ArenaLayout layout, PlanArena(lifetimes_));
    plan_->arena_bytes = layout.bytes;
    plan_->lower_bound_bytes = layout.lower_bound_bytes;
    const auto assign = [&](Location& location) {
      if (location.base == kArenaBase) location.offset = layout.offsets[location.offset];
    };
    std::ranges::for_each(plan_->locations, assign);
    for (PlanInput& input : plan_->inputs) assign(input.new_value);
    for (std::vector<Copy>* copies : {&plan_->result_copies, &plan_->state_updates}) {
      for (Copy& copy : *copies) {
        assign(copy.from);
        assign(copy.to);
      }
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  Target& target_;
  WeightAllocator& allocator_;
  std::unique_ptr<Plan> plan_ = std::make_unique<Plan>();

  absl::flat_hash_map<const Value*, const Value*> aliases_;
  absl::flat_hash_map<const Value*, Location> locations_;
  std::vector<Lifetime> lifetimes_;
  std::vector<const Value*> outputs_;
  std::vector<const Node*> updates_;
  absl::flat_hash_set<const Value*> updated_;
  absl::flat_hash_set<const std::byte*> held_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Plan>> Lower(const Graph& graph, Target& target,
                                            WeightAllocator& allocator) {
  return Lowering(graph, target, allocator).Run();
}

}  // namespace geartrain
