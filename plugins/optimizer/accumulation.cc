#include "plugins/optimizer/accumulation.h"

#include <cstddef>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"

namespace geartrain::optimizer {
namespace {

// The float64 factors on a sum of gradients, and on the batch that joins it.
struct Blend {
  Tensor kept;
  Tensor added;
};

Tensor At(Tensor counts, RunningCount place) { return counts.Narrow(0, place, 1).Reshape({}); }

// The `update` of each running count, by its term.
std::map<size_t, sdk::Node> FindRunningCounts(sdk::Graph graph,
                                              const std::vector<sdk::record::LossTerm>& terms) {
  std::map<size_t, sdk::Node> updates;
  for (const sdk::Node node : graph.nodes()) {
    if (!node.Is("update")) continue;
    for (size_t term = 0; term < terms.size(); ++term) {
      if (node.operand(0).node().GetString("name") == terms[term].count_state) updates[term] = node;
    }
  }
  return updates;
}

// Whether the running counts cover all pending batches. Those of a version 1 checkpoint have none.
Tensor AreAllCounted(Tensor pending, Tensor is_due, NewStates& states) {
  const Tensor counted = states.Add(pending.emitter(), "training/counted_batches", GT_I64, {});
  pending.emitter().Create("update", {counted, Where(is_due, 0, counted + 1)});
  return Eq(counted, pending);
}

// A sum stays pending / batches times the gradient of the mean over all its batches' elements. So
// equal counts give the factors of a plain mean.
Blend BlendByCounts(Tensor before, Tensor after, Tensor pending, int64_t batches) {
  const Tensor earlier = pending.To(GT_F64);
  const Tensor mean_count = At(after, kDivisorSoFar) / (earlier + 1);
  return {At(before, kDivisorSoFar) / Maximum(earlier, 1) / mean_count,
          At(after, kDivisorOfBatch) / mean_count / static_cast<double>(batches)};
}

}  // namespace

void SetSource(Emitter& emitter, const std::string& name, const char* category) {
  emitter.set_source(emitter.graph().CreateSource({{"name", name}, {"category", category}}));
}

Accumulated Accumulate(const std::vector<Gradient>& gradients,
                       const std::vector<sdk::record::LossTerm>& terms, int64_t batches,
                       Tensor valid, NewStates& states) {
  Emitter& emitter = valid.emitter();
  const auto counts = FindRunningCounts(emitter.graph(), terms);
  const Tensor pending = states.Add(emitter, "training/pending_batches", GT_I64, {});
  const Tensor is_due = pending + 1 >= pending.Size(batches);
  emitter.Create("update", {pending, Where(is_due, 0, pending + 1)});
  const Tensor saw_invalid = states.Add(emitter, "training/spoiled", GT_BOOL, {});
  valid = valid & ~saw_invalid;
  emitter.Create("update", {saw_invalid, ~valid & ~is_due});

  const double plain_share = 1 / static_cast<double>(batches);
  const Tensor are_counted = counts.empty() ? Tensor() : AreAllCounted(pending, is_due, states);
  std::map<size_t, Blend> blends;
  Tensor is_undefined = emitter.Integer(GT_BOOL, 0);
  for (const auto& [term, update] : counts) {
    const Tensor before(update.operand(0), &emitter);
    const Tensor after(update.operand(1), &emitter);
    RefuseFailure(update.Erase());
    emitter.Create("update", {before, Where(is_due, 0, after)});
    const Blend blend = BlendByCounts(before, after, pending, batches);
    blends[term] = {Where(are_counted, blend.kept, 1),
                    Where(are_counted, blend.added, plain_share)};
    is_undefined = is_undefined | (is_due & are_counted & Ne(At(after, kIsUndefined), 0));
  }

  Accumulated accumulated = {{}, is_due, valid & ~is_undefined, is_undefined};
  std::map<std::string, size_t> places;
  for (const auto& [name, gradient, term] : gradients) {
    const auto [place, is_first] = places.try_emplace(name, places.size());
    SetSource(emitter, name + ".grad", "gradients");
    const std::string kind = is_first ? "gradient" : absl::StrCat("gradient_of_term_", term);
    const Tensor state = states.AddFor(name, kind, gradient);
    SetSource(emitter, name + ".accumulate", "optimizer");
    const auto times = [](Tensor x, Tensor factor) {
      const Tensor wide = x.Widen();
      return wide * factor.To(wide.dtype());
    };
    const auto blend = blends.find(term);
    const Tensor sum =
        blend == blends.end()
            ? state + gradient * plain_share
            : (times(state, blend->second.kept) + times(gradient, blend->second.added))
                  .To(gradient.dtype());
    emitter.Create("update", {state, Where(is_due, 0, sum)});
    if (is_first) {
      accumulated.gradients.push_back({name, sum});
    } else {
      Tensor& total = accumulated.gradients[place->second].value;
      total = total + sum;
    }
  }
  SetSource(emitter, "optimizer", "optimizer");
  return accumulated;
}

}  // namespace geartrain::optimizer
