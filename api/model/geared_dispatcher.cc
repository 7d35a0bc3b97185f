#include <algorithm>
#include <atomic>
#include <utility>

#include "api/gears/host_copies.h"
#include "api/model/dispatcher.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

class GearedDispatcher : public Dispatcher {
 public:
  GearedDispatcher(const Signature& signature, GraphRef graph, Gearing gearing,
                   SharedCompiler& shared)
      : exact_(shared, std::move(graph), shared.compiler.config().Int("max_plans")),
        gearbox_(signature, std::move(gearing), shared, exact_) {}

  absl::Status CompileAtLoad() override { return gearbox_.CompileAtLoad(); }

  absl::StatusOr<Call> Prepare(Inputs inputs, bool count) override {
    return gearbox_.Prepare(inputs, count);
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
    const auto run = [&](Inputs on_host) {
      return caller.padder.Run(*call.route, gearbox_.batch(), plans, caller.executor, on_host,
                               states, outputs.data());
    };
    if (std::ranges::none_of(inputs, IsOnDevice)) return run(inputs);
    GT_ASSIGN_OR_RETURN(const HostCopies copies, HostCopies::Of(*plans[0], inputs));
    GT_RETURN_IF_ERROR(run(copies.inputs()));
    return copies.Return(outputs);
  }

  absl::StatusOr<Inputs> FirstInputs(const Call& call, Caller& caller,
                                     Inputs inputs) const override {
    GT_REQUIRE(std::ranges::none_of(inputs, IsOnDevice),
               "a model with gears is measured on inputs in host memory");
    return caller.padder.FirstInputs(*call.route, gearbox_.batch(), *call.plans[0], inputs);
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
  std::atomic<bool> last_was_geared_ = true;
};

}  // namespace

std::unique_ptr<Dispatcher> MakeGearedDispatcher(const Signature& signature, GraphRef graph,
                                                 Gearing gearing, SharedCompiler& shared) {
  return std::make_unique<GearedDispatcher>(signature, std::move(graph), std::move(gearing),
                                            shared);
}

}  // namespace geartrain
