// Turns a graph that gives a loss and gradients into a whole training step. docs/training.md lists
// its outputs and state.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numbers>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/optimizer/groups.h"
#include "plugins/optimizer/update.h"

namespace geartrain::optimizer {
namespace {

// As in torch.nn.utils.clip_grad_norm_.
constexpr double kNormEpsilon = 1e-6;

Tensor IsFinite(Tensor x) { return Abs(x) < INFINITY; }

class StepBuilder {
 public:
  StepBuilder(sdk::Graph graph, sdk::Context context)
      : emitter_(graph),
        context_(context),
        config_(context.config()),
        names_(absl::StrSplit(context.Note("gradients"), '\n', absl::SkipEmpty())) {}

  void Run() {
    ReadGraph();
    Label("optimizer", "optimizer");
    Tensor sound = IsFinite(loss_);
    Tensor norm = GradientNorm();
    GuardBuffers(sound & IsFinite(norm));
    Tensor is_due = emitter_.Integer(GT_BOOL, 1);
    if (const auto batches = config_.Get<int64_t>("accumulation_steps"); batches > 1) {
      is_due = Accumulate(batches, sound);
      norm = GradientNorm();
    }
    const Tensor applies = is_due & sound & IsFinite(norm);
    const Tensor count = NewState(emitter_, "training/updates", GT_I64, {});
    const Tensor next = count + applies.To(GT_I64);
    emitter_.Create("update", {count, next});
    const Tensor rate = UpdateWeights(applies, norm, count.To(GT_F64));
    const Tensor outcome = Where(applies, rate.Real(1), is_due.To(GT_F64) * 2);
    for (const Tensor output : {loss_, norm, rate, next.To(GT_F64), outcome})
      emitter_.Create("output", {output});
  }

 private:
  void Label(const std::string& name, const char* category) {
    emitter_.set_source(emitter_.graph().CreateSource({{"name", name}, {"category", category}}));
  }

  void ReadGraph() {
    std::map<std::string, Tensor, std::less<>> states;
    for (const sdk::Node node : emitter_.graph().nodes()) {
      if (node.Is("state"))
        states[std::string(node.GetString("name"))] = {node.result(), &emitter_};
      if (node.Is("update") && node.operand(0).node().Is("state")) buffer_updates_.push_back(node);
      if (!node.Is("output")) continue;
      gradients_.emplace_back(node.operand(0), &emitter_);
      RefuseFailure(node.Erase());
    }
    RefuseUnless(!names_.empty() && gradients_.size() == names_.size() + 1,
                 "no earlier pass left a loss and its gradients");
    loss_ = gradients_[0].To(GT_F64);
    gradients_.erase(gradients_.begin());
    for (const std::string& name : names_) weights_.push_back(states.at(name));
  }

  Tensor GradientNorm() const {
    Tensors sums;
    for (const Tensor gradient : gradients_) {
      const Tensor wide = gradient.Widen();
      sums.push_back((wide * wide).Reduce("sum", Span(0, wide.rank())).Reshape({1}));
    }
    const bool all_single =
        std::ranges::all_of(sums, [](Tensor sum) { return sum.dtype() == GT_F32; });
    for (Tensor& sum : sums) sum = sum.To(all_single ? GT_F32 : GT_F64);
    return Sqrt(SumOverRanks(Concat(sums, 0).To(GT_F64)).Reshape({}));
  }

  // Sums a number for each weight. Where ranks hold pieces, each piece counts once.
  Tensor SumOverRanks(Tensor numbers) const {
    std::map<std::string, double, std::less<>> pieces;
    for (const std::string_view line :
         absl::StrSplit(context_.Note("cuts"), '\n', absl::SkipEmpty())) {
      const std::pair<std::string, std::string> cut = absl::StrSplit(line, '\t');
      pieces.try_emplace(cut.first, 1).first->second *= std::stod(cut.second);
    }
    if (pieces.empty()) return numbers.Reduce("sum", {0});
    Tensors shares;
    for (const std::string& name : names_) {
      const double count = pieces.contains(name) ? pieces.at(name) : 1;
      shares.push_back(numbers.Real(count / context_.rank_count()).Reshape({1}));
    }
    const Tensor mine = (numbers * Concat(shares, 0)).Reduce("sum", {0});
    return mine.Op("all_reduce", {{"ranks", context_.rank_count()}});
  }

  // A batch that is not sound would leave NaN in the running statistics for good.
  void GuardBuffers(Tensor sound) {
    for (const sdk::Node update : buffer_updates_) {
      const Tensor state(update.operand(0), &emitter_);
      if (state.node().GetString("name").starts_with("training/")) continue;
      const Tensor value(update.operand(1), &emitter_);
      RefuseFailure(update.Erase());
      emitter_.Create("update", {state, Where(sound, value, state)});
    }
  }

  // Makes the gradients the means so far, and `sound` true of all their batches. Gives whether this
  // batch is the last.
  Tensor Accumulate(int64_t batches, Tensor& sound) {
    const Tensor pending = NewState(emitter_, "training/pending_batches", GT_I64, {});
    const Tensor is_due = pending + 1 >= pending.Size(batches);
    emitter_.Create("update", {pending, Where(is_due, 0, pending + 1)});
    const Tensor spoiled = NewState(emitter_, "training/spoiled", GT_BOOL, {});
    sound = sound & ~spoiled;
    emitter_.Create("update", {spoiled, ~sound & ~is_due});
    for (size_t i = 0; i < gradients_.size(); ++i) {
      Label(names_[i] + ".grad", "gradients");
      Tensor& gradient = gradients_[i];
      const Tensor sum =
          NewState(emitter_, "gradient/" + names_[i], gradient.dtype(), gradient.shape());
      Label(names_[i] + ".accumulate", "optimizer");
      gradient = sum + gradient * (1 / static_cast<double>(batches));
      emitter_.Create("update", {sum, Where(is_due, 0, gradient)});
    }
    Label("optimizer", "optimizer");
    return is_due;
  }

  Tensor Schedule(Tensor updates) const {
    const auto type = config_.Get<std::string>("lr_schedule.type");
    const auto warmup = static_cast<double>(config_.Get<int64_t>("lr_schedule.warmup_steps"));
    Tensor factor = updates.Real(1);
    if (type != "constant") {
      const auto total = static_cast<double>(config_.Get<int64_t>("lr_schedule.total_steps"));
      const auto last = config_.Get<double>("lr_schedule.final_factor");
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
    const Tensor chosen = emitter_.Op(
        "state", {}, {{"dtype", GT_F64}, {"shape", Ints()}, {"data", nan}, {"name", name}});
    return Where(IsNan(chosen), configured, chosen);
  }

  // Gives the learning rate of the weights that are in no group.
  Tensor UpdateWeights(Tensor applies, Tensor norm, Tensor updates) {
    const std::vector<Group> groups = ReadGroups(config_);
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
    const std::vector<size_t> places = AssignGroups(groups, names_, context_.Note("state_dict"));
    for (size_t i = 0; i < weights_.size(); ++i) {
      if (weights_[i].element_count() == 0) continue;
      Label(names_[i] + ".update", "optimizer");
      UpdateWeight(groups[places[i]], {applies, scale, rates[places[i]], updates}, weights_[i],
                   gradients_[i]);
    }
    Label("optimizer", "optimizer");
    return rates[0];
  }

  Emitter emitter_;
  sdk::Context context_;
  sdk::Config config_;
  std::vector<std::string> names_;
  Tensor loss_;
  Tensors weights_;
  Tensors gradients_;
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
