#include "backends/cpu/steps/exactness.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "geartrain/kit/bodies.h"
#include "geartrain/kit/grid.h"

namespace geartrain::cpu {
namespace {

bool IsHandMadeChannel(std::span<const float> weights, size_t taps) {
  std::vector<uint8_t> used(taps);
  size_t positive = 0;
  size_t negative = 0;
  const auto is_mixed = [&] {
    return positive > 0 && negative > 0 && 4 * (positive + negative) > weights.size() &&
           std::ranges::count(used, 0) == 0;
  };
  for (size_t first = 0; first < weights.size() && !is_mixed(); first += taps) {
    for (size_t tap = 0; tap < taps; ++tap) {
      const float weight = weights[first + tap];
      used[tap] |= weight != 0 ? 1 : 0;
      positive += weight > 0 ? 1 : 0;
      negative += weight < 0 ? 1 : 0;
    }
  }
  if (is_mixed()) return LieOnCoarseGrid(weights);
  // Training leaves dead channels, whose weights have decayed to next to nothing.
  return std::ranges::any_of(weights, [](float weight) { return std::abs(weight) > 0x1p-64f; });
}

// Follows a convolution's rounding errors through the graph, into bodies and out of them.
class NoiseWalk {
 public:
  explicit NoiseWalk(const Region& region) {
    Enter(region.outer());
    Reach(region.anchor().result());
  }

  bool FindsAmplifier() {
    while (!waiting_.empty()) {
      const sdk::Value value = waiting_.back();
      waiting_.pop_back();
      for (const sdk::Node user : value.users()) {
        for (size_t i = 0; i < user.operand_count(); ++i) {
          if (user.operand(i) == value && !Follow(user, i)) return true;
        }
      }
    }
    return !std::ranges::all_of(comparisons_, [&](sdk::Node node) { return JoinsBranches(node); });
  }

 private:
  void Reach(sdk::Value value) {
    if (reached_.insert(value).second) waiting_.push_back(value);
  }

  // Notes what the operands of a node with bodies, and the outputs of those bodies, become.
  void Enter(sdk::Node node) {
    if (!node.Has(GT_TRAIT_BODIES) || !boundaries_.insert(node).second) return;
    const std::vector<sdk::Value> arguments = BodyArguments(node);
    const bool is_loop = node.Is("loop");
    for (const auto& [name, body] : node.bodies()) {
      for (const sdk::Node inner : body.nodes()) {
        if (inner.Is("output")) boundaries_.insert(inner);
      }
      const std::vector<sdk::Value> inputs = InputsOf(body);
      for (size_t i = 0; i < inputs.size(); ++i) becomes_.emplace(arguments[i], inputs[i]);
      std::vector<sdk::Value> outputs = OutputsOf(body);
      if (is_loop) outputs.erase(outputs.begin());  // The condition.
      for (size_t i = 0; i < outputs.size(); ++i) {
        becomes_.emplace(outputs[i], node.result(i));
        if (i >= CarriedCount(node)) continue;
        // A loop may run its body again, or not at all.
        becomes_.emplace(outputs[i], inputs[i]);
        becomes_.emplace(arguments[i], node.result(i));
      }
    }
  }

  // False if this use amplifies the errors.
  bool Follow(sdk::Node user, size_t operand) {
    Enter(user);
    if (boundaries_.contains(user)) {
      const auto [first, last] = becomes_.equal_range(user.operand(operand));
      for (auto next = first; next != last; ++next) Reach(next->second);
    } else if (user.Is("lt") || user.Is("le")) {
      comparisons_.push_back(user);
    } else if (user.OperandHas(operand, GT_OPERAND_SENSITIVE)) {
      // That includes an output of the body that holds the convolution: its users are unknown.
      return false;
    } else if (!user.Has(GT_TRAIT_SUMS)) {
      for (const sdk::Value result : user.results()) Reach(result);
    }
    return true;
  }

  // Leaky ReLU and its kin compare x only to choose between two values that are made from it.
  bool JoinsBranches(sdk::Node comparison) const {
    return std::ranges::all_of(comparison.result().users(), [&](sdk::Node user) {
      return user.Is("select") && reached_.contains(user.operand(1)) &&
             reached_.contains(user.operand(2));
    });
  }

  std::unordered_set<sdk::Value> reached_;
  std::vector<sdk::Value> waiting_;
  // The nodes that have been entered, and their bodies' outputs.
  std::unordered_set<sdk::Node> boundaries_;
  std::unordered_multimap<sdk::Value, sdk::Value> becomes_;
  std::vector<sdk::Node> comparisons_;
};

}  // namespace

bool IsHandMade(std::span<const float> filter, int64_t outputs, int64_t taps) {
  // The transform would spread infinity over the other taps, and may overflow short of it.
  if (!std::ranges::all_of(filter, [](float weight) { return std::abs(weight) < 0x1p100f; }))
    return true;
  const size_t size = filter.size() / outputs;
  for (size_t first = 0; first < filter.size(); first += size) {
    if (IsHandMadeChannel(filter.subspan(first, size), taps)) return true;
  }
  return false;
}

bool AmplifiesNoise(const Region& region) { return NoiseWalk(region).FindsAmplifier(); }

}  // namespace geartrain::cpu
