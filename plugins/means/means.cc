// Where the loss is a mean, makes the parts of a batch give the gradient of their union: those on
// several ranks at once, and those that the optimizer accumulates by way of running counts.
//
// The loss is a linear combination of *terms*. A term that is a mean has a *count*: the number that
// it divides by. A count is a formula of *tallies*, such as the number of labels, which add up over
// the parts. The steps of that formula, such as max(n, 1), are its *guards*. The pass scales each
// mean by its part's share of the whole count.
//
// docs/training.md describes what it leaves for the later passes.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/training_state.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/means/inlined_cases.h"
#include "plugins/means/terms.h"

namespace geartrain::means {
namespace {

std::string RunningCountName(size_t term) { return absl::StrCat("training/counted/", term); }

// Each costs a backward pass, and a copy of the gradients.
constexpr size_t kMostAccumulatedTerms = 4;

// `divisor` is a float64 scalar.
Tensor Divided(Tensor x, Tensor divisor) {
  const Tensor wide = x.Widen();
  return (wide / divisor.To(wide.dtype())).To(x.dtype());
}

// Builds the weighed loss at the end of the graph, and makes it the output.
class LossRewriter {
 public:
  LossRewriter(sdk::Graph graph, sdk::Context context, const Combination& loss)
      : emitter_(graph, /*for_training=*/true), context_(context), loss_(loss) {
    emitter_.set_source(graph.CreateSource({{"name", "means"}}));
  }

  void Run(bool accumulates) {
    if (accumulates) ChooseAccumulatedTerms();
    const RankGroup ranks = Mesh(context_).data;
    if (ranks.size == 1 && accumulated_.empty()) return;
    SumTallies(ranks);
    WeighMeans(ranks.size);
    const std::vector<Node> nodes = emitter_.graph().nodes();
    emitter_.Create("output", {loss_.Rebuild(emitter_, [&](size_t i) { return weighed_[i]; })});
    for (size_t i = 0; i < accumulated_.size(); ++i) emitter_.Create("output", {Accumulated(i)});
    std::vector<sdk::record::LossTerm> terms(accumulated_.size());
    for (size_t i = 0; i < terms.size(); ++i) terms[i].count_state = RunningCountName(i);
    context_.Leave(std::move(terms));
    states_.Finish();
    for (const Node node : nodes) {
      if (node.Is("output")) RefuseFailure(node.Erase());
    }
    for (const Node division : loss_.divisions()) AllowEmpty(emitter_.graph(), division);
  }

 private:
  // A batch's final weight is known only with the last batch, so terms with different counts
  // cannot share a sum of gradients.
  void ChooseAccumulatedTerms() {
    for (const LossTerm& term : loss_.terms()) {
      if (term.has_gradient && !term.is_shared && std::ranges::count(accumulated_, term.count) == 0)
        accumulated_.push_back(term.count);
    }
    std::ranges::sort(accumulated_);
    if (accumulated_.size() > kMostAccumulatedTerms) {
      context_.LogOnRank0(
          GT_LOG_WARNING,
          absl::StrCat("the loss adds up ", accumulated_.size(),
                       " terms with different counts, so it is no mean over one count, and "
                       "accumulation_steps takes the plain mean of the batches' gradients"));
      accumulated_.clear();
    }
    if (!accumulated_.empty() && !accumulated_.back()) accumulated_.clear();
  }

  void SumTallies(const RankGroup& ranks) {
    for (const Count& count : loss_.counts()) tallies_.push_back(count.Tallies(emitter_));
    if (ranks.size == 1) return;
    const Tensor sums = Concat(tallies_, 0).Op("all_reduce", ranks.attrs());
    Dim start = 0;
    for (Tensor& tallies : tallies_) {
      tallies = sums.Narrow(0, start, tallies.dim(0));
      start = start + tallies.dim(0);
    }
  }

  // Makes the plain mean over the ranks the mean over all their elements.
  void WeighMeans(int32_t ranks) {
    Tensors ratios;
    for (size_t i = 0; i < tallies_.size(); ++i) {
      const Count& count = loss_.counts()[i];
      const Tensor divisor = count.Divisor(tallies_[i]);
      // If nothing else is to come, a mean of nothing is NaN, as in one process.
      divisors_.push_back(accumulated_.empty() ? divisor : OneIfZero(divisor));
      ratios.push_back(divisors_.back() / (count.OwnDivisor(emitter_) * ranks));
    }
    for (const LossTerm& term : loss_.terms()) {
      const Tensor value(term.value, &emitter_);
      weighed_.push_back(term.count && ranks > 1 ? Divided(value, ratios[*term.count]) : value);
    }
  }

  // What is differentiated for one sum of gradients. The first also takes the shared terms.
  Tensor Accumulated(size_t place) {
    const std::optional<size_t> count = accumulated_[place];
    const Tensor share = count ? KeepRunningCount(place, *count) : emitter_.Real(GT_F64, 1);
    return loss_.Rebuild(emitter_, [&](size_t i) {
      const LossTerm& term = loss_.terms()[i];
      const Tensor value = weighed_[i];
      if (term.has_gradient && !term.is_shared && term.count == count) return value;
      if (term.has_gradient && term.is_shared && place == 0) return value * share.To(value.dtype());
      return value.Real(0).Broadcast(value.shape());
    });
  }

  // The optimizer weighs a batch by its divisor over that of all batches. Under a guard those
  // weights need not add up to 1, so this gives the factor on a shared term that makes them.
  Tensor KeepRunningCount(size_t place, size_t count) {
    const Tensor tallies = tallies_[count];
    const Tensor state =
        states_.Add(emitter_, RunningCountName(place), GT_F64, {tallies.dim(0) + kTalliesSoFar});
    const Tensor sums = state.Narrow(0, kTalliesSoFar, tallies.dim(0)) + tallies;
    const Tensor divisor = loss_.counts()[count].Divisor(sums);
    const Tensor is_undefined = loss_.selects() ? divisor.Real(0) : Eq(divisor, 0).To(GT_F64);
    const Tensor safe = OneIfZero(divisor);
    emitter_.Create("update", {state, Concat({safe.Reshape({1}), divisors_[count].Reshape({1}),
                                              is_undefined.Reshape({1}), sums},
                                             0)});
    return (safe - state.Narrow(0, kDivisorSoFar, 1).Reshape({})) / divisors_[count];
  }

  Emitter emitter_;
  sdk::Context context_;
  const Combination& loss_;
  // The count of each sum of gradients. That of the terms that are no mean is first, and empty.
  std::vector<std::optional<size_t>> accumulated_;
  NewStates states_{context_};
  Tensors tallies_;   // For each count, summed over the ranks.
  Tensors divisors_;  // Likewise.
  Tensors weighed_;   // For each term.
};

class Means : public sdk::Pass {
 public:
  static constexpr char kName[] = "means";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    // Another optimizer would not know the running counts.
    const bool accumulates =
        config.GetOr<int64_t>("accumulation_steps", 1) > 1 &&
        std::ranges::count(config.Get<std::vector<std::string>>("disabled_passes"), "optimizer") ==
            0;
    if (!config.Get<bool>("training") || (!accumulates && Mesh(context()).data.size == 1))
      return {};
    const std::vector<Node> nodes = graph.nodes();
    const auto output = std::ranges::find_if(nodes, [](Node node) { return node.Is("output"); });
    if (output == nodes.end()) return {};
    try {
      InlinedCases cases(graph);
      const Combination loss(graph.nodes(), cases, output->operand(0));
      if (!loss.counts().empty()) LossRewriter(graph, context(), loss).Run(accumulates);
      cases.Restore();
    } catch (const Refusal& refusal) {
      return {GT_INVALID_ARGUMENT, refusal.what()};
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(Means);

}  // namespace
}  // namespace geartrain::means
