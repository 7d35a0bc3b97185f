// Makes every convolution channels-last, then pushes the transposes that this needs down the graph
// until they cancel, so that a network changes layout once at each end. The bodies of a `case` or
// `loop` are networks of their own.
#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <ranges>
#include <unordered_set>
#include <vector>

#include "absl/status/status.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/layout/phases.h"

namespace geartrain {
namespace {

using sdk::Ints;
using sdk::Node;
using sdk::Value;

// [0, 2, 3, 1] for rank 4.
Ints ToChannelsLast(int64_t rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::rotate(permutation.begin() + 1, permutation.begin() + 2, permutation.end());
  return permutation;
}

// [0, 3, 1, 2] for rank 4. Entry i is also where axis i lies in the channels-last layout.
Ints ToChannelsFirst(int64_t rank) {
  Ints permutation(rank);
  std::iota(permutation.begin(), permutation.end(), 0);
  std::rotate(permutation.begin() + 1, permutation.end() - 1, permutation.end());
  return permutation;
}

Ints Permuted(const Ints& values, const Ints& permutation) {
  Ints permuted;
  for (const int64_t axis : permutation) permuted.push_back(values[axis]);
  return permuted;
}

// Whether the value is a channels-last tensor that was transposed back.
bool ComesFromChannelsLast(Value value) {
  return value.rank() >= 3 && value.node().Is("transpose") &&
         value.node().GetInts("permutation") == ToChannelsFirst(value.rank());
}

// Pooling that would leave vectors no axis to run along, though it has channels enough.
bool PoolsAlongLastAxis(Node node) {
  constexpr int64_t kLeastChannels = 8;
  if (!node.Has(GT_TRAIT_WINDOW)) return false;
  const Ints window = node.GetInts("window");
  return window[1] == 1 && window.back() > 1 && node.operand(0).sizes()[1] >= kLeastChannels;
}

// Where the axes from `first` on have come to `size` elements, if they do.
std::optional<int64_t> EndOfFactors(Value x, int64_t first, sdk::Dim size) {
  sdk::Dim product = 1;
  for (int64_t axis = first;; product = product * x.dim(axis++)) {
    if (product == size) return axis;
    if (axis == x.rank()) return std::nullopt;
  }
}

std::unordered_set<Node> NodesAheadOfConvolutions(const std::vector<Node>& nodes) {
  std::unordered_set<Node> ahead;
  for (const Node node : std::views::reverse(nodes)) {
    if (!node.Has(GT_TRAIT_CONVOLUTION) && !ahead.contains(node)) continue;
    for (const Value operand : node.operands()) ahead.insert(operand.node());
  }
  return ahead;
}

// Rewrites one node.
class Rewriter {
 public:
  // `added` collects the transposes back to channels-first that this pass makes.
  Rewriter(sdk::Graph graph, Node node, bool feeds_convolution, std::unordered_set<Value>* added)
      : builder_(graph, node), node_(node), feeds_convolution_(feeds_convolution), added_(*added) {}

  absl::Status Run() {
    if (node_.result_count() != 1 || node_.operand_count() == 0) return absl::OkStatus();
    const Value replacement = Rewrite();
    return ToAbsl(replacement ? builder_.Replace(node_.result(), replacement) : builder_.status());
  }

 private:
  // Null where the node stays as it is.
  Value Rewrite() {
    const int64_t rank = node_.result().rank();
    const Value first = node_.operand(0);
    if (node_.Is("transpose") && ComesFromChannelsLast(first)) {
      return Transposed(first, node_.GetInts("permutation"));
    }
    if (rank < 3) return {};
    if (node_.Is("filter_gradient") && !node_.GetFlag("channels_last")) {
      return sdk::Builder::First(builder_.Clone(
          node_, {Converted(first), Converted(node_.operand(1))}, {{"channels_last", true}}));
    }
    if (node_.Has(GT_TRAIT_CONVOLUTION) && !node_.GetFlag("channels_last")) {
      std::vector<Value> operands = node_.operands();
      operands[0] = Converted(first);
      return InChannelsLast(operands, {{"channels_last", true}});
    }
    if (node_.Has(GT_TRAIT_ELEMENTWISE) || node_.Is("concat")) return RewriteAllOperands();
    if (node_.Is("update_slice") && added_.contains(node_.operand(1))) {
      return InChannelsLast({Converted(first), Converted(node_.operand(1))},
                            PerAxis({"starts", "steps"}));
    }
    if (node_.Is("reshape")) return feeds_convolution_ ? RewriteReshape() : Value();
    if (!ComesFromChannelsLast(first) && !PoolsAlongLastAxis(node_)) return {};
    if (node_.Is("reduce")) {
      Ints axes = Permuted(ToChannelsFirst(rank), node_.GetInts("axes"));
      std::ranges::sort(axes);
      return InChannelsLast({Converted(first)}, {{"axes", axes}});
    }
    if (node_.Has(GT_TRAIT_WINDOW)) {
      std::vector<Value> operands = node_.operands();
      for (Value& operand : operands) operand = Converted(operand);
      return InChannelsLast(operands, PerAxis({"window", "strides", "dilations", "low", "high"}));
    }
    if (node_.Is("slice"))
      return InChannelsLast({Converted(first)}, PerAxis({"starts", "shape", "steps"}));
    if (node_.Is("pad"))
      return InChannelsLast({Converted(first), node_.operand(1)}, PerAxis({"low", "high"}));
    // A result that no convolution reads is better transposed before it grows.
    return feeds_convolution_ && added_.contains(first) ? RewriteAlongAxis() : Value();
  }

  Value RewriteAlongAxis() {
    const Ints moved_to = ToChannelsFirst(node_.result().rank());
    std::vector<Value> operands = node_.operands();
    const bool picks_slices = node_.Is("blend") || (node_.Is("gather") && operands.size() == 2 &&
                                                    operands[1].rank() == 1);
    const bool across_channels = node_.Is("softmax") && node_.GetInt("axis") == 1;
    if (!picks_slices && !across_channels) return {};
    operands[0] = Converted(operands[0]);
    return InChannelsLast(operands, {{"axis", moved_to[node_.GetInt("axis")]}});
  }

  // Where views rearrange an image into another, as a pixel shuffle or a repetition does, the one
  // copy that they need writes the channels last.
  Value RewriteReshape() {
    const Value x = node_.operand(0);
    const sdk::Shape shape = node_.result().shape();
    Value source = x;
    while (!added_.contains(source) && source.node().Has(GT_TRAIT_VIEW))
      source = source.node().operand(0);
    const bool copies = x != source && (x.node().Is("transpose") || x.node().Is("broadcast"));
    if (!copies || !added_.contains(source) || source.rank() != std::ssize(shape)) return {};
    const std::optional<int64_t> first = EndOfFactors(x, 0, shape[0]);
    const std::optional<int64_t> last = first ? EndOfFactors(x, *first, shape[1]) : std::nullopt;
    if (!first || !last) return {};
    Ints permutation(x.rank());
    std::iota(permutation.begin(), permutation.end(), 0);
    std::rotate(permutation.begin() + *first, permutation.begin() + *last, permutation.end());
    const Value moved = Transposed(x, permutation);
    const Value image =
        moved ? Reshaped(moved, Permuted(node_.result().sizes(), ToChannelsLast(source.rank())))
              : moved;
    const Value restored = image ? Transposed(image, ToChannelsFirst(image.rank())) : image;
    if (restored && ComesFromChannelsLast(restored)) added_.insert(restored);
    return restored;
  }

  Value RewriteAllOperands() {
    std::vector<Value> operands = node_.operands();
    const bool concat = node_.Is("concat");
    // An operand that is merely broadcast is too small to decide the layout.
    std::vector<Value> large = operands;
    std::erase_if(large, [&](Value x) { return !concat && x.shape() != node_.result().shape(); });
    // A model's own transposes, as in a transformer, are followed only where that adds none.
    const bool follow = std::ranges::any_of(large, [&](Value x) { return added_.contains(x); }) ||
                        (!large.empty() && std::ranges::all_of(large, ComesFromChannelsLast));
    if (!follow) return {};
    for (Value& operand : operands) operand = Converted(operand);
    if (!concat) return InChannelsLast(operands, {});
    return InChannelsLast(operands,
                          {{"axis", ToChannelsFirst(node_.result().rank())[node_.GetInt("axis")]}});
  }

  std::vector<sdk::Attr> PerAxis(const std::vector<const char*>& names) const {
    std::vector<sdk::Attr> attrs;
    attrs.reserve(names.size());
    for (const char* name : names) {
      attrs.emplace_back(name,
                         Permuted(node_.GetInts(name), ToChannelsLast(node_.result().rank())));
    }
    return attrs;
  }

  Value InChannelsLast(const std::vector<Value>& operands, const std::vector<sdk::Attr>& attrs) {
    const Value result = sdk::Builder::First(builder_.Clone(node_, operands, attrs));
    if (!result) return result;
    const Value restored = Transposed(result, ToChannelsFirst(result.rank()));
    const auto is_added = [&](Value x) { return added_.contains(x); };
    if (ComesFromChannelsLast(restored) &&
        (node_.Has(GT_TRAIT_CONVOLUTION) || std::ranges::any_of(node_.operands(), is_added))) {
      added_.insert(restored);
    }
    return restored;
  }

  Value Converted(Value operand) {
    if (operand.rank() == 0) return operand;
    const int64_t rank = node_.result().rank();
    Ints sizes = operand.sizes();
    sizes.insert(sizes.begin(), rank - operand.rank(), 1);
    operand = Reshaped(operand, sizes);
    return operand ? Transposed(operand, ToChannelsLast(rank)) : operand;
  }

  // Merges with an earlier transpose, and is a reshape where only axes of size 1 move.
  Value Transposed(Value value, Ints permutation) {
    if (value.node().Is("transpose")) {
      permutation = Permuted(value.node().GetInts("permutation"), permutation);
      value = value.node().operand(0);
    }
    Ints moved = permutation;
    std::erase_if(moved, [&](int64_t axis) { return value.dim(axis) == 1; });
    return std::ranges::is_sorted(moved) ? Reshaped(value, Permuted(value.sizes(), permutation))
                                         : builder_.Transpose(value, permutation);
  }

  Value Reshaped(Value value, const Ints& sizes) {
    if (value.sizes() == sizes) return value;
    if (value.node().Is("reshape")) value = value.node().operand(0);
    return builder_.Reshape(value, sdk::ToShape(sizes));
  }

  sdk::Builder builder_;
  Node node_;
  bool feeds_convolution_;
  std::unordered_set<Value>& added_;
};

class Layout : public sdk::Pass {
 public:
  static constexpr char kName[] = "layout";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    const std::vector<Node> nodes = graph.nodes();
    const auto is_conv = [](Node node) { return node.Has(GT_TRAIT_CONVOLUTION); };
    if (std::ranges::none_of(nodes, is_conv)) return {};
    std::unordered_set<Value> added;
    for (const Node node : nodes) {
      sdk::Builder builder(graph, node);
      if (const Value split = node.Is("conv") ? SplitIntoPhases(builder, node) : Value())
        GT_RETURN_IF_ERROR(builder.Replace(node.result(), split));
    }
    const std::unordered_set<Node> ahead = NodesAheadOfConvolutions(graph.nodes());
    for (const Node node : graph.nodes())
      GT_RETURN_IF_ERROR(Rewriter(graph, node, ahead.contains(node), &added).Run());
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(Layout);

}  // namespace
}  // namespace geartrain
