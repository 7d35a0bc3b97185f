#include "core/compile/lowering.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"
#include "core/compile/compute_ahead.h"
#include "core/compile/locator.h"
#include "core/compile/plan_costs.h"
#include "core/compile/traffic.h"
#include "core/memory/arena.h"
#include "core/memory/overlap_check.h"
#include "core/ops/ops.h"
#include "core/runtime/control_flow.h"
#include "core/runtime/host_kernel.h"

namespace geartrain {
namespace {

// Whether it works on floats, one element at a time. Any other op may keep far larger operands
// alive if it is put off.
bool IsLight(const Node& node) {
  if (node.role() != OpRole::kFusion)
    return node.Has(GT_TRAIT_ELEMENTWISE | GT_TRAIT_VIEW) && IsFloat(node.result_type().dtype);
  for (const Node& inner : node.body()) {
    if (NeedsKernel(inner) && !IsLight(inner)) return false;
  }
  return true;
}

// Such a step can wait until the call is sure to succeed, and then write straight into the state.
bool CanJoinCommit(const Node& node) {
  const auto only_updates_state = [](const Value* result) {
    if (result->uses.size() != 1) return false;
    const Node& user = *result->uses[0].node;
    return user.role() == OpRole::kUpdate && user.operands[0]->node->role() == OpRole::kState;
  };
  return !node.Has(GT_TRAIT_MAY_FAIL) && IsLight(node) &&
         std::ranges::all_of(node.results, only_updates_state);
}

// Makes a step of each node that has something to compute, in the graph's order.
class Lowering {
 public:
  Lowering(const Graph& graph, Target& target, const PlanOptions& options, WeightStore& weights,
           KernelCache* cache)
      : graph_(graph), target_(target), options_(options), weights_(weights), cache_(cache) {}

  absl::StatusOr<std::unique_ptr<Plan>> Run() {
    plan_->sources = graph_.sources();
    plan_->device = &target_.device();
    plan_->accelerator = target_.device().accelerator();
    plan_->results_on_host = options_.results_on_host;
    if (!graph_.is_body()) plan_->rendezvous = options_.rendezvous;
    GT_ASSIGN_OR_RETURN(kernels_, PrepareKernels(graph_, target_, weights_, cache_));
    GT_RETURN_IF_ERROR(AddSteps());
    GT_RETURN_IF_ERROR(locator_.AddFinalCopies());
    GT_RETURN_IF_ERROR(LayOutArena(*plan_, options_.poison_memory));
    GT_RETURN_IF_ERROR(CheckOverlaps(*plan_));
    ChoosePollingSteps(*plan_);
    JudgeSharing(*plan_);
    CountOwnBytes(*plan_);
    return std::move(plan_);
  }

 private:
  size_t Now() const { return plan_->steps.size(); }

  absl::Status AddSteps() {
    std::vector<const Node*> final_steps;
    for (const Node& node : graph_) {
      if (node.role() == OpRole::kWait) EndCollective(*node.operands[0]->node, node);
      if (node.Has(GT_TRAIT_COLLECTIVE)) {
        GT_RETURN_IF_ERROR(StartInTurn(node));
        EndCollective(node, node);
      } else if (IsComputedAhead(node)) {
        GT_RETURN_IF_ERROR(AddTables(node));
      } else if (!NeedsKernel(node)) {
        continue;
      } else if (options_.state_writes == StateWrites::kInCommit && CanJoinCommit(node)) {
        final_steps.push_back(&node);
      } else {
        GT_RETURN_IF_ERROR(AddStep(node, options_.state_writes == StateWrites::kAlways));
      }
    }
    plan_->first_final_step = Now();
    for (const Node* node : final_steps)
      GT_RETURN_IF_ERROR(AddStep(*node, /*may_write_state=*/true));
    return absl::OkStatus();
  }

  absl::Status AddTables(const Node& fusion) {
    std::vector<BufferRef> tables;
    if (weights_.mode() == WeightStore::kPlace) {
      GT_ASSIGN_OR_RETURN(tables, ComputeAhead(fusion, target_));
    } else {
      for (const Value* result : fusion.results)
        tables.push_back(Buffer::Absent(result->type.bytes()));
    }
    for (size_t i = 0; i < tables.size(); ++i) {
      GT_ASSIGN_OR_RETURN(const Block block,
                          weights_.Keep(tables[i], fusion.source, plan_->accelerator));
      locator_.Place(fusion.results[i], {.address = block.data()});
    }
    return absl::OkStatus();
  }

  // Has a kernel on the host fetch its operands from the accelerator, except for the constants.
  absl::Status Detour(const Node& node, PreparedNode& prepared) {
    HostCall call = {std::move(prepared.kernel)};
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Block& operand = call.operands.emplace_back();
      const Node& producer = *locator_.Root(node.operands[i])->node;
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

  Kernel ControlFlowKernel(const Node& node, std::vector<std::unique_ptr<Plan>> bodies) const {
    if (node.role() == OpRole::kCase)
      return MakeCaseKernel(std::move(bodies[0]), std::move(bodies[1]));
    if (node.role() == OpRole::kLoop)
      return MakeLoopKernel(std::move(bodies[0]), options_.max_loop_iterations);
    return MakeScanLoopKernel(std::move(bodies[0]),
                              {node.Int("length"), static_cast<size_t>(node.Int("carried")),
                               static_cast<size_t>(node.Int("sliced")), node.Int("reverse") != 0});
  }

  absl::StatusOr<Kernel> LowerControlFlow(const Node& node) {
    std::vector<std::unique_ptr<Plan>> bodies;
    for (const Graph* body : node.bodies()) {
      GT_ASSIGN_OR_RETURN(bodies.emplace_back(),
                          Lowering(*body, target_, options_, weights_, cache_).Run());
      plan_->own_bytes += bodies.back()->own_bytes;
    }
    Kernel kernel = ControlFlowKernel(node, std::move(bodies));
    if (kernel.workspace_bytes() > kMaxBytes) return OutOfMemoryError(kernel.workspace_bytes());
    return kernel;
  }

  absl::StatusOr<PlacedKernel> KernelFor(const Node& node) {
    if (!node.Has(GT_TRAIT_COLLECTIVE | GT_TRAIT_CONTROL_FLOW))
      return std::move(kernels_.at(&node));
    GT_ASSIGN_OR_RETURN(Kernel kernel, node.Has(GT_TRAIT_CONTROL_FLOW)
                                           ? LowerControlFlow(node)
                                           : options_.start_collective(node));
    return PlacedKernel{&target_.device(),
                        {std::move(kernel), std::vector<bool>(node.operands.size())}};
  }

  absl::Status AddStep(const Node& node, bool may_write_state) {
    GT_ASSIGN_OR_RETURN(PlacedKernel placed, KernelFor(node));
    const bool detours = placed.device->accelerator() != plan_->accelerator;
    if (detours) GT_RETURN_IF_ERROR(Detour(node, placed.prepared));
    Kernel& kernel = placed.prepared.kernel;
    plan_->own_bytes += placed.prepared.table_bytes;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      Location& location = plan_->locations.emplace_back();
      locator_.EndUse(node.operands[i]);
      if (placed.prepared.packed[i]) continue;
      GT_ASSIGN_OR_RETURN(location, locator_.Operand(node.operands[i], node.source));
    }
    if (may_write_state) locator_.PlaceInStates(node, kernel);
    const bool saves =
        options_.state_writes == StateWrites::kUndoably && locator_.PlaceUndoably(node, kernel);
    for (const Value* result : node.results) {
      GT_ASSIGN_OR_RETURN(plan_->locations.emplace_back(), locator_.Result(result));
    }
    locator_.ReuseOperand(node, kernel);
    plan_->locations.push_back(locator_.Workspace(kernel.workspace_bytes(), node.source));
    plan_->max_step_locations =
        std::max(plan_->max_step_locations, node.operands.size() + node.results.size() + 1);
    plan_->steps.push_back({std::move(kernel), static_cast<uint32_t>(node.operands.size()),
                            static_cast<uint32_t>(node.results.size())});
    plan_->steps.back().saves = saves;
    plan_->step_infos.push_back({node.def->name, placed.device, target_.IsFallback(*placed.device),
                                 node.source, node.result_type(), BytesMoved(node)});
    plan_->step_infos.back().waits = detours || node.Has(GT_TRAIT_CONTROL_FLOW);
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
    GT_RETURN_IF_ERROR(AddStep(node, options_.state_writes == StateWrites::kAlways));
    plan_->step_infos.back().communicates = true;
    if (!node.operands.empty()) plan_->bytes_sent[node.def->name] += BytesSent(node);
    return absl::OkStatus();
  }

  // The step that waits takes all that the first had as its operands, which keeps them alive. They
  // come in reverse: the workspace, the result, and then any others.
  void EndCollective(const Node& collective, const Node& here) {
    const auto started = in_flight_.find(&collective);
    if (started == in_flight_.end() || &EndOf(collective) != &here) return;
    const auto [step, first_location] = started->second;
    const auto held = static_cast<uint32_t>(collective.operands.size() + 2);
    for (size_t i = held; i-- > 0;) {
      const Location location = plan_->locations[first_location + i];
      locator_.KeepAlive(location);
      plan_->locations.push_back(location);
    }
    plan_->locations.push_back(locator_.Workspace(0, nullptr));
    plan_->max_step_locations = std::max<size_t>(plan_->max_step_locations, held + 1);
    for (const Value* operand : collective.operands) locator_.EndUse(operand);
    StepInfo info = plan_->step_infos[step];
    info.op = "wait";
    info.bytes = 0;
    plan_->step_infos[step].end = Now();
    plan_->step_infos.push_back(std::move(info));
    plan_->steps.push_back({options_.wait_for_collective(), held});
  }

  const Graph& graph_;
  Target& target_;
  const PlanOptions& options_;
  WeightStore& weights_;
  KernelCache* cache_;
  std::unique_ptr<Plan> plan_ = std::make_unique<Plan>();
  Locator locator_{graph_, target_.device(), weights_, *plan_};
  Kernels kernels_;
  // Each collective's first step, and the first of that step's locations.
  absl::flat_hash_map<const Node*, std::pair<size_t, size_t>> in_flight_;
  std::map<int64_t, const Node*> early_;
  int64_t next_turn_ = 1;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Plan>> Lower(const Graph& graph, Target& target,
                                            const PlanOptions& options, WeightStore& weights,
                                            KernelCache* cache) {
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Plan> plan,
                      Lowering(graph, target, options, weights, cache).Run());
  if (weights.mode() == WeightStore::kPlace) {
    plan->weights = weights.blocks();
  } else {
    GT_RETURN_IF_ERROR(
        ListWeights(graph, target.device(), weights, options.state_can_be_reset, *plan));
  }
  return plan;
}

}  // namespace geartrain
