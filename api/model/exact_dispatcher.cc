#include <algorithm>
#include <utility>

#include "api/model/dispatcher.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

class ExactDispatcher : public Dispatcher {
 public:
  ExactDispatcher(const Signature& signature, GraphRef graph, SharedCompiler& shared)
      : signature_(signature),
        plans_(shared, std::move(graph), shared.compiler.config().Int("max_plans"), &signature) {}

  absl::Status CompileAtLoad() override {
    std::vector<gt_tensor> inputs;
    for (const InputSpec& input : signature_.inputs()) {
      inputs.push_back(
          {.shape = input.example.data(), .dtype = input.type.dtype, .rank = input.type.rank()});
    }
    return Prepare(inputs, /*count=*/false).status();
  }

  absl::StatusOr<Call> Prepare(Inputs inputs, bool /*count*/) override {
    PlanCache::Entry plan = plans_.Find(inputs);
    if (plan == nullptr) {
      GT_ASSIGN_OR_RETURN(const Bindings bindings, signature_.Bind(ShapesOf(inputs)));
      GT_ASSIGN_OR_RETURN(plan, plans_.Get(inputs, bindings));
    }
    Call call;
    call.plans.push_back(std::move(plan));
    return call;
  }

  CallNeed NeedOf(const Call& call, Inputs inputs) const override {
    const Plan& plan = *call.plans[0];
    return {ScratchBytes(plan, inputs, plan.accelerator != nullptr), plan.results_bytes};
  }

  absl::Status Run(const Call& call, Caller& caller, Inputs inputs, absl::Span<const Block> states,
                   absl::Span<gt_tensor> outputs) override {
    return caller.executor.Run(*call.plans[0], inputs, states, outputs.data());
  }

  absl::StatusOr<Inputs> FirstInputs(const Call& /*call*/, Caller& /*caller*/,
                                     Inputs inputs) const override {
    return inputs;
  }

  std::vector<PlanCache::Entry> Plans() const override { return plans_.Plans(); }
  bool DropPlan() override { return plans_.DropPlan(); }
  std::optional<GearStats> Stats() const override { return std::nullopt; }

 private:
  const Signature& signature_;
  PlanSet plans_;
};

}  // namespace

std::unique_ptr<Dispatcher> MakeExactDispatcher(const Signature& signature, GraphRef graph,
                                                SharedCompiler& shared) {
  return std::make_unique<ExactDispatcher>(signature, std::move(graph), shared);
}

size_t ScratchBytes(const Plan& plan, Dispatcher::Inputs inputs, bool stages_all) {
  size_t staged = stages_all ? plan.results_bytes : 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (stages_all || (!IsEmpty(inputs[i]) && !IsPacked(inputs[i])))
      staged += AlignUp(plan.inputs[i].type.bytes() + kSlackBytes);
  }
  // Its part of the memory in which calls that run together meet.
  size_t meeting = 0;
  for (const Step& step : plan.steps) meeting = std::max(meeting, step.kernel.together_bytes());
  return Scratch::Footprint(plan.arena_bytes, plan.accelerator) +
         Scratch::Footprint(staged, plan.accelerator) + meeting;
}

}  // namespace geartrain
