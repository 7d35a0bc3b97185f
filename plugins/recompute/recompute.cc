// Chooses what to compute twice: the modules that the configuration names, elementwise steps where
// that saves much, and as much more as the memory budget demands. It runs after fusion, where it
// sees the buffers that a plan would keep, and where no pass merges the repeats again.
//
// A *segment* is a set of forward steps whose values are dropped, and computed again when the
// backward pass first needs one. A `case` or `loop` is one step.
#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/globs.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/recompute/replay.h"

namespace geartrain::recompute {
namespace {

// What a plan takes beyond its live values: gaps in the arena, and the kernels' workspaces.
constexpr double kGapShare = 0.03;
constexpr double kWorkspaceBytes = 1 << 20;
constexpr size_t kMostSegments = 256;
// What repeated elementwise steps must save, in bytes and as a share of all memory.
constexpr double kLeastSavedBytes = 32 << 20;
constexpr double kLeastSavedShare = 0.125;
// A half-precision operand, and small ones, as a share of the step's result.
constexpr double kMostKeptInstead = 0.625;

// Whether the glob matches a module that is called in one of the node's branches.
bool MatchesInBodies(sdk::Node node, const std::string& glob) {
  if (!node.Has(GT_TRAIT_CONTROL_FLOW)) return false;
  for (const auto& [name, body] : node.bodies()) {
    for (const sdk::Node inner : body.nodes()) {
      if (!MatchedPrefix(inner.source().Get("module"), glob).empty() ||
          MatchesInBodies(inner, glob))
        return true;
    }
  }
  return false;
}

// Empty unless the model called it within torch.utils.checkpoint.
std::string_view CheckpointOf(sdk::Node node) { return node.source().Get("checkpoint"); }

absl::StatusOr<Segments> ByModule(const Steps& steps, const std::vector<std::string>& globs,
                                  bool sees_all_modules) {
  Segments segments(steps.forward, kKept);
  std::map<std::string, int32_t> numbers;
  for (size_t i = 0; i < steps.forward; ++i) {
    const std::string_view checkpoint = CheckpointOf(steps.steps[i].node);
    if (!checkpoint.empty())
      segments[i] =
          numbers.emplace(absl::StrCat("checkpoint ", checkpoint), numbers.size()).first->second;
  }
  for (const std::string& glob : globs) {
    bool matched = false;
    for (size_t i = 0; i < steps.steps.size(); ++i) {
      const std::string module = MatchedPrefix(steps.steps[i].node.source().Get("module"), glob);
      // The backward pass computes a branch again in any case.
      matched = matched || MatchesInBodies(steps.steps[i].node, glob);
      if (module.empty()) continue;
      matched = true;
      if (i < steps.forward && segments[i] == kKept)
        segments[i] = numbers.emplace(module, numbers.size()).first->second;
    }
    if (!matched && sees_all_modules) {
      return absl::InvalidArgumentError(
          absl::StrCat("recompute: '", glob,
                       "' matches no module that starts a step; `geartrain bench` lists them"));
    }
  }
  return segments;
}

bool IsElementwise(sdk::Node node) {
  if (!node.Is("fusion")) return node.Has(GT_TRAIT_ELEMENTWISE);
  return std::ranges::all_of(node.GetGraph("body").nodes(), [](sdk::Node inner) {
    return inner.Has(GT_TRAIT_ELEMENTWISE | GT_TRAIT_VIEW | GT_TRAIT_NO_KERNEL);
  });
}

// Adds the rounded copies of the weights, which would otherwise take half their memory again.
Segments WithRoundedWeights(const Steps& steps, const Segments& named) {
  Segments segments = named;
  for (size_t i = 0; i < steps.forward; ++i) {
    const Steps::Step& step = steps.steps[i];
    const bool is_copy = step.aliases
                             ? segments[step.operands[0]] == kAlone
                             : step.node.Is("convert") && step.node.operand(0).node().Is("state");
    if (is_copy && !step.backward && named[i] == kKept) segments[i] = kAlone;
  }
  if (segments == named) return named;
  const double saved = Replay(steps, named).PeakBytes() - Replay(steps, segments).PeakBytes();
  return saved >= kLeastSavedBytes ? segments : named;
}

// Adds the elementwise steps whose large operands are kept in any case, such as the activation
// after a norm, or take half as much to keep. Each costs one more pass over its memory.
Segments WithCheapSteps(const Steps& steps, const Segments& named) {
  const auto buffer_of = [&](size_t step) {
    while (steps.steps[step].aliases) step = steps.steps[step].operands[0];
    return step;
  };
  std::vector<bool> is_kept(steps.steps.size());
  for (const Steps::Step& step : steps.steps) {
    if (!step.backward) continue;
    for (const size_t operand : step.operands) is_kept[buffer_of(operand)] = true;
  }
  Segments segments = named;
  for (size_t i = 0; i < steps.forward; ++i) {
    const Steps::Step& step = steps.steps[i];
    double newly_kept = 0;
    for (const size_t operand : step.operands) {
      const size_t buffer = buffer_of(operand);
      if (!is_kept[buffer] || named[buffer] != kKept) newly_kept += steps.steps[buffer].bytes;
    }
    const bool is_cheap = step.aliases
                              ? segments[step.operands[0]] == kAlone
                              : is_kept[i] && step.bytes >= 64 << 10 && IsElementwise(step.node) &&
                                    newly_kept < kMostKeptInstead * step.bytes;
    if (is_cheap && !step.backward && named[i] == kKept) segments[i] = kAlone;
  }
  const double peak = Replay(steps, named).PeakBytes();
  const double wanted = std::max(kLeastSavedBytes, kLeastSavedShare * (peak + steps.fixed_bytes));
  return peak - Replay(steps, segments).PeakBytes() >= wanted ? segments : named;
}

// Cuts the forward pass into segments of about equal bytes, where few bytes cross a cut.
class Cutter {
 public:
  explicit Cutter(const Steps& steps) : made_(steps.forward + 1), crossing_(steps.forward + 1) {
    std::vector<size_t> last_use(steps.forward);
    for (size_t i = 0; i < steps.forward; ++i) {
      made_[i + 1] = made_[i] + steps.steps[i].bytes;
      last_use[i] = i;
      for (const size_t operand : steps.steps[i].operands) last_use[operand] = i;
    }
    for (size_t i = steps.forward; i-- > 0;) {
      const Steps::Step& step = steps.steps[i];
      if (step.aliases)
        last_use[step.operands[0]] = std::max(last_use[step.operands[0]], last_use[i]);
      crossing_[i] += step.bytes;
      crossing_[last_use[i]] -= step.bytes;
    }
    std::partial_sum(crossing_.begin(), crossing_.end(), crossing_.begin());
  }

  // The place after the last step of each segment but the last, which is needed again at once.
  std::vector<size_t> Ends(size_t count) const {
    std::vector<size_t> ends;
    const double share = made_.back() / static_cast<double>(count);
    const auto place_of = [&](double shares) {
      return std::ranges::lower_bound(made_, shares * share) - made_.begin();
    };
    for (size_t cut = 1; cut < count; ++cut) {
      const auto first = crossing_.begin() + place_of(static_cast<double>(cut) - 0.5);
      const auto last = crossing_.begin() + place_of(static_cast<double>(cut) + 0.5);
      if (first < last) ends.push_back(std::min_element(first, last) - crossing_.begin() + 1);
    }
    return ends;
  }

 private:
  std::vector<double> made_;      // Ahead of each step.
  std::vector<double> crossing_;  // After each step, what later forward steps read.
};

// The choice with the fewest repeats that fits, or else the one with the lowest peak.
Segments WithinBudget(const Steps& steps, const Segments& named, double room) {
  const auto cost = [&](const Segments& segments) {
    const Replay replay(steps, segments);
    return std::pair(std::max(replay.PeakBytes(), room), replay.repeats());
  };
  Segments best = named;
  auto lowest = cost(best);
  if (lowest.first <= room) return best;
  const Cutter cutter(steps);
  for (size_t count = 2; count <= std::min(kMostSegments, steps.forward);
       count += (count + 1) / 2) {
    Segments segments = named;
    size_t start = 0;
    for (const size_t end : cutter.Ends(count)) {
      // These numbers lie above those of the modules.
      const auto number = static_cast<int32_t>(steps.forward + end);
      for (; start < end; ++start) {
        if (segments[start] == kKept) segments[start] = number;
      }
      const auto tried = cost(segments);
      if (tried < lowest) std::tie(lowest, best) = std::pair(tried, segments);
      if (tried.first <= room) break;
    }
  }
  return best;
}

class Recompute : public sdk::Pass {
 public:
  static constexpr char kName[] = "recompute";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const auto globs = config.Get<std::vector<std::string>>("recompute");
    const auto budget = static_cast<double>(config.Get<int64_t>("memory_budget"));
    // A training step has its weights as state, and a body has none.
    if (std::ranges::none_of(graph.nodes(), [](sdk::Node node) { return node.Is("state"); }))
      return {};
    const Steps steps(graph);
    if (steps.forward == steps.steps.size()) return {};  // There is no backward pass.
    GT_ASSIGN_OR_RETURN(Segments segments,
                        ByModule(steps, globs, config.Get<int64_t>("pp_size") == 1));
    segments = WithRoundedWeights(steps, WithCheapSteps(steps, segments));
    if (budget > 0) {
      const double room = (budget - steps.fixed_bytes - kWorkspaceBytes) * (1 - kGapShare);
      segments = WithinBudget(steps, segments, room);
    }
    const Replay replay(steps, segments);
    if (replay.repeats() == 0) return {};
    context().Log(GT_LOG_INFO, absl::StrCat("repeating ", replay.repeats(), " of the ",
                                            steps.forward, " nodes of the forward pass"));
    return replay.ApplyTo(graph);
  }
};

GEARTRAIN_REGISTER_PASS(Recompute);

}  // namespace
}  // namespace geartrain::recompute
