#include "plugins/pipeline/balance.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/globs.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::pipeline {
namespace {

using sdk::Node;
using sdk::Value;

// Costs are in the multiply-adds that take as long. These ratios are typical of a CPU.
constexpr double kCostOfElement = 8;
constexpr double kCostOfUpdate = 50;  // For each element of a trained weight.
// Sending twice as much is as bad as a stage that is this much too long.
constexpr double kWeightOfBytes = 0.05;
constexpr double kAvoided = 1e12;

// Not the example's size, since each rank may export its own file.
double Nominal(Dim size) {
  for (const Dim symbol : size.fixed() ? std::vector<Dim>() : size.symbols())
    size = size.Substitute(symbol,
                           std::clamp<int64_t>(128, symbol.lower_bound(), symbol.upper_bound()));
  return size.fixed() ? static_cast<double>(std::max<int64_t>(size.raw(), 1)) : 1;
}

double Elements(Value value) {
  double count = 1;
  for (const Dim size : value.shape()) count *= Nominal(size);
  return count;
}

double MultiplyAdds(Node node) {
  if (node.result_count() == 0 || node.operand_count() < 2) return 0;
  const double results = Elements(node.result());
  const Value x = node.operand(0);
  const Value weight = node.operand(1);
  if (node.Has(GT_TRAIT_ATTENTION) || node.Is("plain_attention"))
    return (Elements(x) + results) * Nominal(weight.dim(2));
  if (node.Has(GT_TRAIT_CONVOLUTION)) return results * Elements(weight) / Nominal(weight.dim(0));
  if (!node.Has(GT_TRAIT_PRODUCT) && !node.op().starts_with("grouped_")) return 0;
  return results * Nominal(x.dim(node.Is("matmul") && node.GetFlag("transpose_a") ? -2 : -1));
}

// Forward and backward, for one microbatch.
double CostOf(Node node, int64_t microbatches) {
  double cost = 3 * MultiplyAdds(node);
  for (const auto& [name, body] : node.bodies()) {
    const double steps = node.Is("scan_loop") ? Nominal(node.GetDims("length")[0]) : 1;
    for (const Node inner : body.nodes()) cost += steps * CostOf(inner, microbatches);
  }
  if (node.Has(GT_TRAIT_VIEW | GT_TRAIT_NO_KERNEL)) return cost;
  for (const Value result : node.results()) cost += 3 * kCostOfElement * Elements(result);
  for (Value operand : node.operands()) {
    while (operand.node().Has(GT_TRAIT_VIEW) || operand.node().Is("convert"))
      operand = operand.node().operand(0);
    if (operand.node().Is("state") && operand.node().GetFlag("trainable"))
      cost += kCostOfUpdate * Elements(operand) / static_cast<double>(microbatches);
  }
  return cost;
}

// What a cut ahead of each node would send. Integers, such as the routing of experts, and a
// backward that the model gives itself, are best kept within a stage.
std::vector<double> CrossingBytes(const std::vector<Node>& layers) {
  std::unordered_map<Node, size_t> places;
  for (const Node node : layers) places.emplace(node, places.size());
  std::vector<double> bytes(layers.size() + 1);
  std::unordered_set<Node> backward;
  for (size_t i = 0; i < layers.size(); ++i) {
    const Node node = layers[i];
    const auto is_backward = [&](Value x) { return backward.contains(x.node()); };
    if (node.Is("incoming_gradient") ||
        (!node.Is("custom_gradient") && std::ranges::any_of(node.operands(), is_backward)))
      backward.insert(node);
    for (const Value result : node.results()) {
      size_t last = i;
      for (const Node user : result.users()) {
        if (places.contains(user)) last = std::max(last, places.at(user));
      }
      const double size =
          IsFloat(result.dtype()) && !backward.contains(node)
              ? Elements(result) * static_cast<double>(gt_dtype_size(result.dtype()))
              : kAvoided;
      bytes[i + 1] += size;
      bytes[last + 1] -= size;
    }
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

}  // namespace

std::vector<size_t> BalancedCuts(const std::vector<Node>& layers, int64_t count,
                                 int64_t microbatches) {
  if (std::ssize(layers) < count)
    Refuse(absl::StrCat("pp_size: the model is too small for ", count, " stages"));
  std::vector<double> ahead = {0};
  for (const Node node : layers) ahead.push_back(ahead.back() + CostOf(node, microbatches));
  const std::vector<double> bytes = CrossingBytes(layers);

  std::vector<size_t> cuts;
  for (size_t start = 0, left = count; left > 1; --left) {
    const double share = std::max((ahead.back() - ahead[start]) / static_cast<double>(left), 1.0);
    const auto imbalance = [&](size_t cut) {
      return std::abs(ahead[cut] - ahead[start] - share) / share;
    };
    const size_t end = layers.size() - left + 2;
    double least_bytes = kAvoided;
    for (size_t cut = start + 1; cut < end; ++cut) {
      if (imbalance(cut) < 0.5) least_bytes = std::min(least_bytes, std::max(bytes[cut], 1.0));
    }
    const auto score = [&](size_t cut) {
      // A cut among the loss's scalars would send even less.
      const double ratio = std::max(bytes[cut] / least_bytes, 1.0);
      return imbalance(cut) + kWeightOfBytes * (ratio + (bytes[cut] >= kAvoided ? 100 : 0));
    };
    size_t best = start + 1;
    for (size_t cut = best; cut < end; ++cut) best = score(cut) < score(best) ? cut : best;
    start = cuts.emplace_back(best);
  }
  return cuts;
}

std::vector<size_t> NamedCuts(const std::vector<Node>& layers,
                              const std::vector<std::string>& globs) {
  std::vector<size_t> cuts;
  for (const std::string& glob : globs) {
    const auto first = std::ranges::find_if(layers, [&](Node node) {
      return !MatchedPrefix(node.source().Get("module"), glob).empty();
    });
    if (first == layers.end()) Refuse(absl::StrCat("pp_starts: '", glob, "' matches no module"));
    const size_t cut = first - layers.begin();
    if (cut <= (cuts.empty() ? 0 : cuts.back()))
      Refuse(absl::StrCat("pp_starts: '", glob, "' leaves nothing for the stage before it"));
    cuts.push_back(cut);
  }
  return cuts;
}

}  // namespace geartrain::pipeline
