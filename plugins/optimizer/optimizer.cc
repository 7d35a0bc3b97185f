// Turns a graph that gives a loss and gradients into a whole training step. It takes the
// gradients' norm, accumulates them if asked, and adds each weight's update. A batch is *valid* if
// its loss and norm are finite. An update is *due* with the last batch of an accumulation, and
// *applies* if all of them were valid. docs/training.md lists the outputs and state.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numbers>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/training_state.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/optimizer/accumulation.h"
#include "plugins/optimizer/groups.h"
#include "plugins/optimizer/muon.h"
#include "plugins/optimizer/norm.h"
#include "plugins/optimizer/update.h"

namespace geartrain::optimizer {
namespace {

// As in torch.nn.utils.clip_grad_norm_.
constexpr double kNormEpsilon = 1e-6;

Tensor IsFinite(Tensor x) { return Abs(x) < INFINITY; }

class StepBuilder {
 public:
  StepBuilder(sdk::Graph graph, sdk::Context context)
      : emitter_(graph), context_(context), config_(context.config()) {}

  void Run() {
    ReadGraph();
    SetSource(emitter_, "optimizer", "optimizer");
    Tensor valid = IsFinite(loss_);
    Tensor norm = GradientNorm(emitter_, context_, gradients_);
    GuardBuffers(valid & IsFinite(norm));
    Tensor is_due = emitter_.Integer(GT_BOOL, 1);
    if (const auto batches = config_.Get<int64_t>("accumulation_steps"); batches > 1) {
      const Accumulated accumulated = Accumulate(gradients_, context_.Read<sdk::record::LossTerm>(),
                                                 batches, valid, new_states_);
      gradients_ = accumulated.gradients;
      is_due = accumulated.is_due;
      valid = accumulated.valid;
      loss_ = Where(accumulated.is_undefined, NAN, loss_);
      norm = GradientNorm(emitter_, context_, gradients_);
    }
    const Tensor applies = is_due & valid & IsFinite(norm);
    const Tensor count = new_states_.Add(emitter_, "training/updates", GT_I64, {});
    const Tensor next = count + applies.To(GT_I64);
    emitter_.Create("update", {count, next});
    const Tensor rate = UpdateWeights(applies, norm, count.To(GT_F64));
    const Tensor outcome = Where(applies, rate.Real(1), is_due.To(GT_F64) * 2);
    for (const Tensor output : {loss_, norm, rate, next.To(GT_F64), outcome})
      emitter_.Create("output", {output});
    new_states_.Finish();
  }

 private:
  void ReadGraph() {
    Tensors outputs;
    for (const sdk::Node node : emitter_.graph().nodes()) {
      if (node.Is("state"))
        states_[std::string(node.GetString("name"))] = {node.result(), &emitter_};
      if (node.Is("update") && node.operand(0).node().Is("state")) buffer_updates_.push_back(node);
      if (!node.Is("output")) continue;
      outputs.emplace_back(node.operand(0), &emitter_);
      RefuseFailure(node.Erase());
    }
    const auto names = context_.Read<sdk::record::Gradient>();
    const auto terms = context_.Read<sdk::record::GradientTerm>();
    const bool has_stages = !context_.Read<sdk::record::WeightStages>().empty();
    RefuseUnless((has_stages || !names.empty()) && outputs.size() == names.size() + 1,
                 "no earlier pass left a loss and its gradients");
    loss_ = outputs[0].To(GT_F64);
    for (size_t i = 0; i < names.size(); ++i)
      gradients_.push_back({names[i].weight, outputs[i + 1],
                            terms.empty() ? 0 : static_cast<size_t>(terms.at(i).term)});
  }

  // A batch that is not valid would leave NaN in the running statistics for good.
  void GuardBuffers(Tensor valid) {
    for (const sdk::Node update : buffer_updates_) {
      const Tensor state(update.operand(0), &emitter_);
      if (new_states_.Has(state.node().GetString("name"))) continue;
      const Tensor value(update.operand(1), &emitter_);
      RefuseFailure(update.Erase());
      emitter_.Create("update", {state, Where(valid, value, state)});
    }
  }

  Tensor Schedule(Tensor updates) const {
    const auto type = config_.Get<std::string>("lr_schedule.type");
    const auto warmup = static_cast<double>(config_.Get<int64_t>("lr_schedule.warmup_steps"));
    const auto total = static_cast<double>(config_.Get<int64_t>("lr_schedule.total_steps"));
    const auto last = config_.Get<double>("lr_schedule.final_factor");
    Tensor factor = updates.Real(1);
    if (type == "constant") {
      RefuseUnless(total == 0 && last == 0,
                   "lr_schedule: total_steps and final_factor need the type linear or cosine");
    } else {
      RefuseUnless(total > warmup, "lr_schedule: total_steps must be above warmup_steps");
      const Tensor done = Minimum((updates - warmup) / (total - warmup), 1);
      const Tensor left =
          type == "linear" ? 1 - done : (1 + (done * std::numbers::pi).Op("cos")) / 2;
      factor = last + left * (1 - last);
    }
    return warmup > 0 ? Where(updates < warmup, (updates + 1) / warmup, factor) : factor;
  }

  // The trainer may put a rate into this state, which is NaN until then.
  Tensor ChosenOr(const std::string& name, Tensor configured) {
    const sdk::Buffer nan = emitter_.Real(GT_F64, NAN).node().GetBuffer("data");
    const Tensor chosen = new_states_.Add(emitter_, name, GT_F64, {}, nan);
    return Where(IsNan(chosen), configured, chosen);
  }

  // Gives the learning rate of the weights that are in no group.
  Tensor UpdateWeights(Tensor applies, Tensor norm, Tensor updates) {
    const std::vector<Group> groups = ReadGroups(config_);
    for (const Group& group : groups) CheckSettings(group);
    Tensors rates = {ChosenOr("training/lr", updates.Real(groups[0].Get("lr")))};
    for (size_t i = 1; i < groups.size(); ++i) {
      const auto own = groups[i].Get<std::vector<double>>("lr");
      rates.push_back(ChosenOr(absl::StrCat("training/lr/", i - 1),
                               own.empty() ? rates[0] : updates.Real(own[0])));
    }
    const Tensor schedule = Schedule(updates);
    for (Tensor& rate : rates) rate = rate * schedule;
    const auto limit = config_.Get<std::vector<double>>("max_grad_norm");
    const Tensor scale =
        limit.empty() ? norm.Real(1) : Minimum(limit[0] / (norm + kNormEpsilon), 1);
    std::vector<std::string> names(gradients_.size());
    std::ranges::transform(gradients_, names.begin(), &Gradient::name);
    std::vector<sdk::record::Gradient> merged(names.size());
    for (size_t i = 0; i < names.size(); ++i) merged[i].weight = names[i];
    context_.Leave(merged);
    const std::vector<size_t> places = AssignGroups(groups, names, globs_);
    Muon muon(context_, new_states_);
    for (size_t i = 0; i < names.size(); ++i) {
      const Tensor weight = states_.at(names[i]);
      if (weight.element_count() == 0) continue;
      SetSource(emitter_, names[i] + ".update", "optimizer");
      const Group& group = groups[places[i]];
      const Factors factors = {applies, scale, rates[places[i]], updates};
      if (group.Get<std::string>("type") == "muon") {
        muon.Add(group, factors, weight, gradients_[i].value);
      } else {
        UpdateWeight(group, factors, weight, gradients_[i].value, new_states_);
      }
    }
    muon.Finish();
    SetSource(emitter_, "optimizer", "optimizer");
    return rates[0];
  }

  Emitter emitter_;
  sdk::Context context_;
  sdk::Config config_;
  const WeightGlobs globs_{emitter_.graph(), context_};
  NewStates new_states_{context_};
  Tensor loss_;
  std::map<std::string, Tensor, std::less<>> states_;
  std::vector<Gradient> gradients_;
  std::vector<sdk::Node> buffer_updates_;
};

class Optimizer : public sdk::Pass {
 public:
  static constexpr char kName[] = "optimizer";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    try {
      StepBuilder(graph, context()).Run();
    } catch (const Refusal& refusal) {
      return {GT_INVALID_ARGUMENT, refusal.what()};
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(Optimizer);

}  // namespace
}  // namespace geartrain::optimizer
