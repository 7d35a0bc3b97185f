#include "core/compile/lowering.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"
#include "core/compile/kernels.h"
#include "core/compile/signature.h"
#include "core/compile/traffic.h"
#include "core/memory/arena.h"
#include "core/memory/overlap_check.h"
#include "core/ranks/collectives.h"
#include "core/runtime/host_kernel.h"
#include "core/runtime/loop_kernel.h"

namespace geartrain {
namespace {

bool CannotFail(const Node& node) {
  if (node.role() == OpRole::kFusion) {
    for (const Node& inner : node.body()) {
      if (NeedsKernel(inner) && !CannotFail(inner)) return false;
    }
    return true;
  }
  return node.Has(GT_TRAIT_ELEMENTWISE | GT_TRAIT_VIEW) && IsFloat(node.result_type().dtype) &&
         node.def->name != std::string_view("special");
}

// Such a step can wait until the call is sure to succeed, and then write straight into the state.
bool OnlyUpdatesState(const Node& node) {
  return CannotFail(node) && std::ranges::all_of(node.results, [](const Value* result) {
           if (result->uses.size() != 1) return false;
           const Node& user = *result->uses[0].node;
           return user.role() == OpRole::kUpdate &&
                  user.operands[0]->node->role() == OpRole::kState;
         });
}

// Polling costs as much as a tiny step, so those take turns.
void ChoosePollingSteps(Plan& plan) {
  constexpr double kBytesBetweenPolls = 512 << 10;
  constexpr double kLeastBytesOfStep = 8 << 10;
  constexpr double kFlopsPerByte = 8;
  double bytes = 0;
  for (size_t i = 0; i < plan.first_final_step; ++i) {
    const StepInfo& info = plan.step_infos[i];
    Step& step = plan.steps[i];
    bytes +=
        kLeastBytesOfStep + static_cast<double>(info.bytes) + step.kernel.flops() / kFlopsPerByte;
    step.polls = bytes >= kBytesBetweenPolls || info.waits || info.communicates ||
                 info.device == &Device::ForPluginOps();
    if (step.polls) bytes = 0;
  }
}

size_t ListBytes(const Plan& plan) {
  constexpr size_t kTypicalKernelBytes = 1024;
  const auto bytes_of = [](const auto& list) { return list.capacity() * sizeof(list[0]); };
  return sizeof(plan) + plan.steps.size() * kTypicalKernelBytes + bytes_of(plan.steps) +
         bytes_of(plan.step_infos) + bytes_of(plan.locations) + bytes_of(plan.tensors);
}

class Lowering {
 public:
  Lowering(const Graph& graph, Target& target, WeightStore& weights)
      : graph_(graph), target_(target), weights_(weights) {}

  absl::StatusOr<std::unique_ptr<Plan>> Run() {
    plan_->sources = graph_.sources();
    plan_->accelerator = target_.device().accelerator();
    plan_->results_on_host = target_.config().training;
    GT_ASSIGN_OR_RETURN(kernels_, PrepareKernels(graph_, target_, weights_));
    ReadInterface();
    std::vector<const Node*> last_steps;
    for (const Node& node : graph_) {
      if (node.role() == OpRole::kWait) EndCollective(*node.operands[0]->node, node);
      if (node.Has(GT_TRAIT_COLLECTIVE)) {
        GT_RETURN_IF_ERROR(StartInTurn(node));
        EndCollective(node, node);
      } else if (!NeedsKernel(node)) {
        continue;
      } else if (target_.config().training && OnlyUpdatesState(node)) {
        last_steps.push_back(&node);
      } else {
        GT_RETURN_IF_ERROR(AddStep(node));
      }
    }
    plan_->first_final_step = Now();
    if (!graph_.is_body()) plan_->team = target_.team();
    plan_->input_sharers = target_.config().tp_size;
    for (const Node* node : last_steps) GT_RETURN_IF_ERROR(AddStep(*node, /*is_final=*/true));
    GT_RETURN_IF_ERROR(CopyOutputs());
    for (const Node* update : updates_) GT_RETURN_IF_ERROR(AddUpdate(*update));
    GT_RETURN_IF_ERROR(LayOutArena(*plan_, target_.config().poison_memory));
    GT_RETURN_IF_ERROR(CheckOverlaps(*plan_));
    ChoosePollingSteps(*plan_);
    plan_->own_bytes += ListBytes(*plan_);
    for (const Type& output : plan_->outputs)
      plan_->results_bytes = std::min(plan_->results_bytes + output.bytes(), 2 * kMaxBytes);
    return std::move(plan_);
  }

 private:
  struct Storage {
    Location location;
    bool placed = false;
    size_t uses_left = 0;
  };

  const Value* Root(const Value* value) const {
    const auto found = aliases_.find(value);
    return found != aliases_.end() ? found->second : value;
  }

  void Place(const Value* value, Location location) {
    Storage& storage = storages_[value];
    if (!std::exchange(storage.placed, true)) storage.location = location;
  }

  // Counts uses, and places the values that live outside the arena.
  void ReadInterface() {
    storages_.reserve(graph_.size());
    std::vector<const Value*> states;
    for (const Node& node : graph_) {
      if (node.role() == OpRole::kReshape || node.role() == OpRole::kWait) {
        const Value* root = Root(node.operands[0]);
        aliases_[node.results[0]] = root;
        continue;
      }
      for (const Value* operand : node.operands) ++storages_[Root(operand)].uses_left;
      if (node.Has(GT_TRAIT_COLLECTIVE) && NeedsKernel(node)) {
        // It reads its operand until it ends.
        ++storages_[Root(node.operands[0])].uses_left;
      } else if (node.role() == OpRole::kInput) {
        const size_t index = plan_->inputs.size();
        Place(node.results[0], {Plan::InputBase(index)});
        plan_->inputs.push_back({node.result_type(), InputName(node, index)});
      } else if (node.role() == OpRole::kState) {
        states.push_back(node.results[0]);
      } else if (node.role() == OpRole::kOutput) {
        outputs_.push_back(Root(node.operands[0]));
        plan_->outputs.push_back(node.operand_type(0));
      } else if (node.role() == OpRole::kUpdate) {
        updates_.push_back(&node);
        updated_.insert(node.operands[0]);
        if (node.operands[0]->node->role() == OpRole::kState)
          destined_states_[Root(node.operands[1])] = node.operands[0];
      }
    }
    for (const Value* state : states) Place(state, {plan_->StateBase(plan_->state_count++)});
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (NeedsKernel(*outputs_[i]->node)) Place(outputs_[i], {plan_->OutputBase(i)});
    }
  }

  World* world() const { return target_.team() != nullptr ? &target_.team()->world() : nullptr; }
  size_t Now() const { return plan_->steps.size(); }

  int32_t AddTensor(PlanTensor::Kind kind, const Type& type, const Source* source) {
    plan_->tensors.push_back({.kind = kind,
                              .type = type,
                              .source = source,
                              .footprint = target_.device().Footprint(type.bytes()),
                              .first = Now(),
                              .last = Now()});
    return static_cast<int32_t>(plan_->tensors.size() - 1);
  }

  Location Scratch(size_t bytes, const Source* source) {
    if (bytes == 0) return {kArenaBase};
    return {kArenaBase,
            AddTensor(PlanTensor::kWorkspace, {GT_U8, {static_cast<int64_t>(bytes)}}, source)};
  }

  // Where a value is, which keeps it alive until now. A new value gets room in the arena.
  absl::StatusOr<Location> Locate(const Value* value, const Source* user) {
    value = Root(value);
    Storage& storage = storages_[value];
    Location& location = storage.location;
    if (std::exchange(storage.placed, true)) {
      if (location.tensor != kNoTensor) plan_->tensors[location.tensor].last = Now();
    } else if (value->node->role() == OpRole::kConstant) {
      GT_ASSIGN_OR_RETURN(const Block block, weights_.Keep(*value->node, user, plan_->accelerator));
      location.address = block.data();
    } else {
      location.base = kArenaBase;
      if (value->type.bytes() > 0)
        location.tensor = AddTensor(PlanTensor::kValue, value->type, value->node->source);
    }
    return location;
  }

  // Has a kernel on the host fetch its operands from the accelerator, except for the constants.
  absl::Status Detour(const Node& node, PreparedNode& prepared) {
    HostCall call = {std::move(prepared.kernel)};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Block& operand = call.operands.emplace_back();
      const Node& producer = *Root(node.operands[i])->node;
      if (prepared.packed[i]) continue;
      operand.size = node.operand_type(i).bytes();
      if (producer.role() != OpRole::kConstant) continue;
      GT_ASSIGN_OR_RETURN(operand, weights_.Keep(producer, node.source, /*device=*/nullptr));
      prepared.packed[i] = true;
    }
    for (const Value* result : node.results) call.result_bytes.push_back(result->type.bytes());
    prepared.kernel = MakeHostKernel(std::move(call), *plan_->accelerator);
    return absl::OkStatus();
  }

  absl::StatusOr<PlacedKernel> KernelFor(const Node& node) {
    if (node.Has(GT_TRAIT_COLLECTIVE))
      return PlacedKernel{&target_.device(),
                          {StartKernel(node, world(), plan_->accelerator), {false}}};
    if (node.role() != OpRole::kLoop) return std::move(kernels_.at(&node));
    GT_ASSIGN_OR_RETURN(std::unique_ptr<Plan> body, Lowering(node.body(), target_, weights_).Run());
    plan_->own_bytes += body->own_bytes;
    Kernel kernel = MakeLoopKernel(std::move(body), target_.config().max_loop_iterations);
    if (kernel.workspace_bytes() > kMaxBytes) return OutOfMemoryError(kernel.workspace_bytes());
    return PlacedKernel{&target_.device(),
                        {std::move(kernel), std::vector<bool>(node.operands.size())}};
  }

  // Lets the first result overwrite an operand that dies here, if the kernel allows it.
  void ReuseOperand(const Node& node, const Kernel& kernel) {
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
      plan_->tensors[result.tensor].predecessor = storage.location.tensor;
      plan_->tensors[storage.location.tensor].successor = result.tensor;
      return;
    }
  }

  // A state whose old value nothing but this step still reads takes its new value directly.
  void PlaceInStates(const Node& node, const Kernel& kernel) {
    for (const Value* result : node.results) {
      const auto destined = destined_states_.find(result);
      if (destined == destined_states_.end()) continue;
      const Value* state = destined->second;
      bool may_overwrite = storages_[state].uses_left == 1;
      for (size_t i = 0; i < node.operands.size(); ++i) {
        may_overwrite =
            may_overwrite && (Root(node.operands[i]) != state || kernel.MayOverwrite(i));
      }
      if (!may_overwrite) continue;
      Place(result, Location(storages_[state].location));
      plan_->steps_write_state = true;
    }
  }

  absl::Status AddStep(const Node& node, bool is_final = false) {
    GT_ASSIGN_OR_RETURN(PlacedKernel placed, KernelFor(node));
    const bool detours = placed.device->accelerator() != plan_->accelerator;
    if (detours) GT_RETURN_IF_ERROR(Detour(node, placed.prepared));
    Kernel& kernel = placed.prepared.kernel;
    plan_->own_bytes += placed.prepared.table_bytes;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Location& location = plan_->locations.emplace_back();
      --storages_[Root(node.operands[i])].uses_left;
      if (placed.prepared.packed[i]) continue;
      GT_ASSIGN_OR_RETURN(location, Locate(node.operands[i], node.source));
    }
    if (is_final || target_.config().update_state_in_place) PlaceInStates(node, kernel);
    for (const Value* result : node.results) {
      Location& output = storages_[result].location;
      if (output.base > kArenaBase && output.base < plan_->StateBase(0))
        output.tensor = AddTensor(PlanTensor::kResult, result->type, node.source);
      GT_ASSIGN_OR_RETURN(plan_->locations.emplace_back(), Locate(result, node.source));
    }
    ReuseOperand(node, kernel);
    plan_->locations.push_back(Scratch(kernel.workspace_bytes(), node.source));
    plan_->max_step_locations =
        std::max(plan_->max_step_locations, node.operands.size() + node.results.size() + 1);
    plan_->steps.push_back({std::move(kernel), static_cast<uint32_t>(node.operands.size()),
                            static_cast<uint32_t>(node.results.size())});
    plan_->step_infos.push_back({node.def->name, placed.device, target_.IsFallback(*placed.device),
                                 node.source, node.result_type(), BytesMoved(node)});
    plan_->step_infos.back().waits = detours || node.role() == OpRole::kLoop;
    return absl::OkStatus();
  }

  // An accelerator runs its collectives one after the other, so ranks that have other schedules
  // must still start them in one order. By the time that one ends, its turn has come.
  absl::Status StartInTurn(const Node& node) {
    if (plan_->accelerator == nullptr) return StartCollective(node);
    early_[node.Int("order")] = &node;
    for (; early_.contains(next_turn_); early_.erase(next_turn_++))
      GT_RETURN_IF_ERROR(StartCollective(*early_[next_turn_]));
    return absl::OkStatus();
  }

  absl::Status StartCollective(const Node& node) {
    if (!NeedsKernel(node)) return absl::OkStatus();
    in_flight_[&node] = {Now(), plan_->locations.size()};
    GT_RETURN_IF_ERROR(AddStep(node));
    plan_->step_infos.back().communicates = true;
    plan_->bytes_sent[node.def->name] += BytesSent(node);
    return absl::OkStatus();
  }

  // The step that waits takes all that the first had as its operands, which keeps them alive.
  void EndCollective(const Node& collective, const Node& here) {
    const auto started = in_flight_.find(&collective);
    if (started == in_flight_.end() || &EndOf(collective) != &here) return;
    const auto [step, first_location] = started->second;
    constexpr uint32_t kHeld = 3;
    for (size_t i = 0; i < kHeld; ++i) {
      const Location location = plan_->locations[first_location + i];
      if (location.tensor != kNoTensor) plan_->tensors[location.tensor].last = Now();
      plan_->locations.push_back(location);
    }
    plan_->locations.push_back(Scratch(0, nullptr));
    plan_->max_step_locations = std::max<size_t>(plan_->max_step_locations, kHeld + 1);
    --storages_[Root(collective.operands[0])].uses_left;
    StepInfo info = plan_->step_infos[step];
    info.op = "wait";
    info.bytes = 0;
    plan_->step_infos[step].end = Now();
    plan_->step_infos.push_back(std::move(info));
    plan_->steps.push_back({WaitKernel(world(), plan_->accelerator), kHeld});
  }

  absl::Status CopyOutputs() {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Source* source = outputs_[i]->node->source;
      GT_ASSIGN_OR_RETURN(const Location from, Locate(outputs_[i], source));
      if (from.base == plan_->OutputBase(i)) continue;
      const Location to = {plan_->OutputBase(i),
                           AddTensor(PlanTensor::kResult, plan_->outputs[i], source)};
      plan_->result_copies.push_back({from, to, plan_->outputs[i].bytes()});
    }
    return absl::OkStatus();
  }

  absl::Status AddUpdate(const Node& update) {
    const size_t bytes = update.operand_type(0).bytes();
    GT_ASSIGN_OR_RETURN(const Location to, Locate(update.operands[0], update.source));
    GT_ASSIGN_OR_RETURN(Location from, Locate(update.operands[1], update.source));
    const bool is_state = update.operands[0]->node->role() == OpRole::kState;
    if (is_state && from.base == to.base) return absl::OkStatus();
    if (updated_.contains(Root(update.operands[1]))) {
      from = plan_->result_copies.emplace_back(Copy{from, Scratch(bytes, update.source), bytes}).to;
    }
    if (is_state) {
      plan_->state_updates.push_back({from, to, bytes});
    } else {
      PlanInput& input = plan_->inputs[to.base - Plan::InputBase(0)];
      input.mutated = true;
      input.new_value = from;
    }
    return absl::OkStatus();
  }

  const Graph& graph_;
  Target& target_;
  WeightStore& weights_;
  std::unique_ptr<Plan> plan_ = std::make_unique<Plan>();

  Kernels kernels_;
  absl::flat_hash_map<const Value*, const Value*> aliases_;
  absl::flat_hash_map<const Value*, Storage> storages_;
  // Each collective's first step, and the first of that step's locations.
  absl::flat_hash_map<const Node*, std::pair<size_t, size_t>> in_flight_;
  std::map<int64_t, const Node*> early_;
  int64_t next_turn_ = 1;
  std::vector<const Value*> outputs_;
  std::vector<const Node*> updates_;
  absl::flat_hash_set<const Value*> updated_;
  absl::flat_hash_map<const Value*, const Value*> destined_states_;  // By their new values.
};

absl::Status ListWeights(const Graph& graph, const Target& target, const WeightStore& weights,
                         Plan& plan) {
  plan.weight_infos = weights.infos();
  for (const Node& node : graph) {
    if (node.role() != OpRole::kState) continue;
    const std::string& name = node.String("name");
    plan.weight_infos.push_back({name, node.source, node.result_type().bytes(), /*is_state=*/true});
    if (target.config().training) continue;
    GT_ASSIGN_OR_RETURN(const bool zero, node.data().IsAllZero());
    if (!zero)
      plan.weight_infos.push_back({name + " (for resets)", node.source, node.data().size()});
  }
  for (PlanWeight& weight : plan.weight_infos)
    weight.footprint = target.device().Footprint(weight.footprint);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Plan>> Lower(const Graph& graph, Target& target,
                                            WeightStore& weights) {
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Plan> plan, Lowering(graph, target, weights).Run());
  if (weights.mode() == WeightStore::kPlace) {
    plan->weights = weights.blocks();
  } else {
    GT_RETURN_IF_ERROR(ListWeights(graph, target, weights, *plan));
  }
  return plan;
}

}  // namespace geartrain
