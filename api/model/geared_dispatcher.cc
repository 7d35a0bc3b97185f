#include <algorithm>
#include <atomic>
#include <utility>

#include "api/gears/gather_plans.h"
#include "api/model/dispatcher.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

class GearedDispatcher : public Dispatcher {
 public:
  GearedDispatcher(const Signature& signature, GraphRef graph, Gearing gearing,
                   SharedCompiler& shared)
      : exact_(shared, std::move(graph), shared.compiler.config().Int("max_plans")),
        gearbox_(signature, std::move(gearing), shared, exact_),
        gathers_(shared) {}

  absl::Status CompileAtLoad() override { return gearbox_.CompileAtLoad(); }

  absl::StatusOr<Call> Prepare(Inputs inputs, bool count) override {
    GT_ASSIGN_OR_RETURN(Gearbox::Call call, gearbox_.Prepare(inputs, count));
    return Call{std::move(call)};
  }

  CallNeed NeedOf(const Call& call, Inputs inputs) const override {
    CallNeed need;
    for (const PlanCache::Entry& plan : call.plans) {
      need.scratch_bytes =
          std::max(need.scratch_bytes, ScratchBytes(*plan, inputs, /*stages_all=*/true));
    }
    for (const Type& output : call.route->outputs) need.results_bytes += output.bytes();
    return need;
  }

  absl::Status Run(const Call& call, Caller& caller, Inputs inputs, absl::Span<const Block> states,
                   absl::Span<gt_tensor> outputs) override {
    last_was_geared_.store(call.route->pieces[0].geared, std::memory_order_relaxed);
    absl::InlinedVector<const Plan*, 2> plans;
    for (const PlanCache::Entry& plan : call.plans) plans.push_back(plan.get());
    return caller.padder.Run({*call.route, gearbox_.batch(), plans, gathers_, inputs},
                             caller.executor, states, outputs.data());
  }

  absl::StatusOr<Inputs> FirstInputs(const Call& call, Caller& caller,
                                     Inputs inputs) const override {
    const Plan* plan = call.plans[0].get();
    return caller.padder.FirstInputs({*call.route, gearbox_.batch(), {&plan, 1}, gathers_, inputs});
  }

  std::vector<PlanCache::Entry> Plans() const override {
    std::vector<PlanCache::Entry> plans = exact_.Plans();
    const std::vector<PlanCache::Entry> geared = gearbox_.Plans();
    plans.insert(last_was_geared_ ? plans.begin() : plans.end(), geared.begin(), geared.end());
    return plans;
  }
  bool DropPlan() override { return exact_.DropPlan() || gearbox_.DropPlan(); }
  std::optional<GearStats> Stats() const override { return gearbox_.Stats(); }

 private:
  PlanSet exact_;  // For the calls that fit no gear.
  Gearbox gearbox_;
  mutable GatherPlans gathers_;
  std::atomic<bool> last_was_geared_ = true;
};

}  // namespace

std::unique_ptr<Dispatcher> MakeGearedDispatcher(const Signature& signature, GraphRef graph,
                                                 Gearing gearing, SharedCompiler& shared) {
  return std::make_unique<GearedDispatcher>(signature, std::move(graph), std::move(gearing),
                                            shared);
}

}  // namespace geartrain
