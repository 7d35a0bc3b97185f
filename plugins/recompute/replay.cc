#include "plugins/recompute/replay.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "geartrain/kit/backward.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/builder.h"

namespace geartrain::recompute {
namespace {

double Bytes(sdk::Value value) {
  return static_cast<double>(value.element_count()) *
         static_cast<double>(gt_dtype_size(value.dtype()));
}

// The last steps of a training step write straight into the state.
bool IsInArena(sdk::Value result) {
  return result.use_count() != 1 || !result.users()[0].Is("update");
}

}  // namespace

Steps::Steps(sdk::Graph graph) {
  absl::flat_hash_map<sdk::Node, size_t> places;
  for (const sdk::Node node : graph.nodes()) {
    Step step = {.node = node, .aliases = node.Is("reshape")};
    for (const sdk::Value operand : node.operands())
      step.operands.push_back(places.at(operand.node()));
    const bool computes = !node.Has(GT_TRAIT_NO_KERNEL);
    step.repeatable = step.aliases || (computes && !node.Has(GT_TRAIT_PINNED));
    for (const sdk::Value result : node.results()) {
      if (node.Has(GT_TRAIT_STORED)) fixed_bytes += Bytes(result);
      if (computes && IsInArena(result)) step.bytes += Bytes(result);
    }
    for (const auto& [name, body] : node.bodies()) {
      if (!node.Has(GT_TRAIT_CONTROL_FLOW)) break;
      const Steps inner(body);
      const double peak = Replay(inner, Segments(inner.forward, kKept)).PeakBytes();
      step.body_bytes = std::max(step.body_bytes, peak);
      fixed_bytes += inner.fixed_bytes;
    }
    places[node] = steps.size();
    // Gradients are written after the whole forward pass, and passes keep that order.
    step.backward = IsBackward(node);
    if (!step.backward && (forward == steps.size() || !MicrobatchOf(node).empty()))
      forward = steps.size() + 1;
    steps.push_back(std::move(step));
  }
  for (size_t i = forward; i < steps.size(); ++i) steps[i].backward = true;
}

Replay::Replay(const Steps& steps, const Segments& segments) : steps_(steps) {
  std::vector<bool> dropped(steps.steps.size());
  for (size_t i = 0; i < steps.forward; ++i) {
    if (steps.steps[i].backward) continue;
    dropped[i] = segments[i] != kKept && steps.steps[i].repeatable;
    for (const size_t operand : steps.steps[i].operands) {
      if (segments[operand] != segments[i] && segments[operand] != kAlone) dropped[operand] = false;
    }
  }
  std::vector<size_t> latest(steps.steps.size());  // The run that has each step's value.
  absl::flat_hash_map<sdk::Value, size_t> gathers;
  const auto append = [&](size_t step, bool repeat) {
    Run run = {step, repeat, steps.steps[step].operands};
    for (size_t& operand : run.operands) operand = latest[operand];
    latest[step] = runs_.size();
    runs_.push_back(std::move(run));
  };
  for (size_t i = 0; i < steps.steps.size(); ++i) {
    std::vector<size_t> missing;
    std::vector<size_t> unseen = steps.steps[i].backward ? steps.steps[i].operands : missing;
    while (!unseen.empty()) {
      const size_t step = unseen.back();
      unseen.pop_back();
      if (!dropped[step]) continue;
      dropped[step] = false;
      missing.push_back(step);
      std::ranges::copy(steps.steps[step].operands, std::back_inserter(unseen));
    }
    std::ranges::sort(missing);
    for (const size_t step : missing) append(step, /*repeat=*/true);
    append(i, /*repeat=*/false);
    // Repeats read a weight that has been gathered again, so that its first copy can go.
    if (!steps.steps[i].node.Is("all_gather")) continue;
    const size_t first = gathers.try_emplace(steps.steps[i].node.operand(0), i).first->second;
    latest[first] = latest[i];
  }
}

double Replay::PeakBytes() const {
  std::vector<size_t> buffer(runs_.size());
  std::vector<size_t> last_use(runs_.size());
  for (size_t i = 0; i < runs_.size(); ++i) {
    buffer[i] = steps_.steps[runs_[i].step].aliases ? buffer[runs_[i].operands[0]] : i;
    last_use[i] = i;
    for (const size_t operand : runs_[i].operands) last_use[buffer[operand]] = i;
  }
  std::vector<double> freed(runs_.size());
  double live = 0;
  double peak = 0;
  for (size_t i = 0; i < runs_.size(); ++i) {
    const double bytes = steps_.steps[runs_[i].step].bytes;
    freed[last_use[i]] += bytes;
    live += bytes;
    peak = std::max(peak, live + steps_.steps[runs_[i].step].body_bytes);
    live -= freed[i];
  }
  return peak;
}

absl::Status Replay::ApplyTo(sdk::Graph graph) const {
  std::vector<sdk::Node> nodes;
  nodes.reserve(runs_.size());
  sdk::Builder builder(graph);
  for (const Run& run : runs_) {
    const sdk::Node original = steps_.steps[run.step].node;
    std::vector<sdk::Value> operands = original.operands();
    for (size_t i = 0; i < operands.size(); ++i) {
      const std::vector<sdk::Value> results = operands[i].node().results();
      const size_t index = std::ranges::find(results, operands[i]) - results.begin();
      operands[i] = nodes[run.operands[i]].result(index);
      if (!run.repeat) GT_RETURN_IF_ERROR(original.SetOperand(i, operands[i]));
    }
    builder.set_source(original.source());
    nodes.push_back(run.repeat ? builder.Clone(original, operands) : original);
    GT_RETURN_IF_ERROR(run.repeat ? builder.status() : original.MoveBefore({}));
  }
  return ToAbsl(graph.EraseDeadNodes());
}

}  // namespace geartrain::recompute
