#include "backends/cpu/steps/exactness.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <initializer_list>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "geartrain/kit/attention.h"
#include "geartrain/kit/grid.h"

namespace geartrain::cpu {
namespace {

bool IsHandMadeChannel(std::span<const float> weights) {
  constexpr size_t kTaps = 9;
  std::array<bool, kTaps> used = {};
  size_t positive = 0;
  size_t negative = 0;
  const auto is_mixed = [&] {
    return positive > 0 && negative > 0 && 4 * (positive + negative) > weights.size() &&
           std::ranges::count(used, false) == 0;
  };
  for (size_t first = 0; first < weights.size() && !is_mixed(); first += kTaps) {
    for (size_t tap = 0; tap < kTaps; ++tap) {
      const float weight = weights[first + tap];
      used[tap] |= weight != 0;
      positive += weight > 0 ? 1 : 0;
      negative += weight < 0 ? 1 : 0;
    }
  }
  if (is_mixed()) return LieOnCoarseGrid(weights);
  // Training leaves dead channels, whose weights have decayed to next to nothing.
  return std::ranges::any_of(weights, [](float weight) { return std::abs(weight) > 0x1p-64f; });
}

bool IsOneOf(sdk::Node node, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, node.op()) != ops.end();
}

bool Mixes(sdk::Node node) {
  if (IsOneOf(node, {"reduce", "window_reduce"}))
    return node.GetString("kind") == "sum" || node.GetString("kind") == "mean";
  return IsAttention(node) ||
         IsOneOf(node, {"conv", "filter_gradient", "matmul", "layer_norm", "rms_norm"});
}

bool Amplifies(sdk::Node node, size_t operand) {
  if (node.Is("convert")) return !sdk::IsFloat(node.result().dtype());
  if (node.Is("div")) return operand == 1;
  if (node.Is("window_scatter")) return operand == 0;
  return IsOneOf(node, {"eq", "ne", "sign", "floor", "ceil", "trunc", "round", "rem", "sqrt",
                        "rsqrt", "log", "pow", "atan2", "arg_reduce", "sort"});
}

// Follows a value through the graph, into fusions and out of them.
class NoiseWalk {
 public:
  explicit NoiseWalk(const Region& region) {
    if (region.outer().Is("fusion")) Enter(region.outer());
    Reach(region.anchor().result());
  }

  bool FindsAmplifier() {
    while (!waiting_.empty()) {
      const sdk::Value value = waiting_.back();
      waiting_.pop_back();
      for (const sdk::Node user : value.users()) {
        for (size_t i = 0; i < user.operand_count(); ++i) {
          if (user.operand(i) != value) continue;
          if (Amplifies(user, i)) return true;
          Follow(user, i);
        }
      }
    }
    return !std::ranges::all_of(comparisons_, [&](sdk::Node node) { return JoinsBranches(node); });
  }

 private:
  void Reach(sdk::Value value) {
    if (reached_.insert(value).second) waiting_.push_back(value);
  }

  // Gives the inputs of its body.
  std::vector<sdk::Value> Enter(sdk::Node fusion) {
    std::vector<sdk::Value> inputs;
    size_t outputs = 0;
    for (const sdk::Node node : fusion.GetGraph("body").nodes()) {
      if (node.Is("input")) inputs.push_back(node.result());
      if (node.Is("output")) exits_[node] = fusion.result(outputs++);
    }
    return inputs;
  }

  void Follow(sdk::Node user, size_t operand) {
    if (user.Is("fusion")) return Reach(Enter(user)[operand]);
    if (const auto exit = exits_.find(user); exit != exits_.end()) return Reach(exit->second);
    if (IsOneOf(user, {"lt", "le"})) return comparisons_.push_back(user);
    if (Mixes(user)) return;
    for (const sdk::Value result : user.results()) Reach(result);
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
  std::unordered_map<sdk::Node, sdk::Value> exits_;
  std::vector<sdk::Node> comparisons_;
};

}  // namespace

bool IsHandMade(std::span<const float> filter, int64_t outputs) {
  const size_t size = filter.size() / outputs;
  for (size_t first = 0; first < filter.size(); first += size) {
    if (IsHandMadeChannel(filter.subspan(first, size))) return true;
  }
  return false;
}

bool AmplifiesNoise(const Region& region) { return NoiseWalk(region).FindsAmplifier(); }

}  // namespace geartrain::cpu
