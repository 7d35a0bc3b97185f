// Splits the sequence among the ranks of a group.
//
// The sequence is cut into two *units* for each rank, which takes one from the first half and one
// as far from the end. So all have the same work under a causal mask. Attention gathers the keys
// and values half by half, and the early queries run while the second half travels. The backward
// pass gathers them again, so that a rank keeps only its own.
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/attention.h"
#include "geartrain/kit/axis_splitter.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain::context_parallel {
namespace {

using sdk::Node;
using sdk::Value;

class SequenceSplitter : public RankSplitter {
 public:
  SequenceSplitter(sdk::Graph graph, sdk::Context context, Dim length)
      : RankSplitter(graph, length, Mesh(context).context, /*takes_both_ends=*/true),
        context_(context) {}

 private:
  static constexpr int64_t kSequence = 2;

  bool IsSplitByPosition(Value x) const { return PlaceOf(x) == Place{kSequence}; }

  Tensor Join(Node user, Value value) override {
    if (!std::exchange(has_joined_, true)) {
      context_.LogOnRank0(
          GT_LOG_WARNING,
          absl::StrCat(user.Describe(), " needs the whole sequence, so every rank repeats it"));
    }
    return RankSplitter::Join(user, value);
  }

  // The first and the second half of the sequence, or else all of it.
  Tensors Halves(Value x) {
    if (!IsSplitByPosition(x)) return {Whole(x)};
    const Tensor piece = Piece(x, {kSequence});
    const Dim unit = FloorDiv(piece.dim(kSequence), 2);
    Tensors halves;
    for (const int64_t half : {0, 1}) {
      Tensor all = piece.Narrow(kSequence, unit * half, unit).Op("all_gather", group().attrs());
      if (half == 1) all = all.Op("reverse", {{"axes", 0}});
      halves.push_back(all.Permute({1, 2, 0, 3, 4})
                           .Reshape({x.dim(0), x.dim(1), unit * group().size, x.dim(3)}));
    }
    return halves;
  }

  static Tensor Part(Tensor x, int64_t axis, Dim start, Dim length) {
    return x.dim(axis) == 1 || x.dim(axis) == length ? x : x.Narrow(axis, start, length);
  }

  // One unit of queries, with the keys up to its end.
  Tensor CausalUnit(Node node, Tensors operands, const Tensors& keys, const Tensors& values,
                    int64_t half) {
    const Dim length = FloorDiv(operands[0].dim(kSequence), 2);
    const int64_t unit = half == 0 ? group().member : 2 * group().size - 1 - group().member;
    const Dim end = length * (unit + 1);
    const Dim count = keys.size() == 1 ? Min(end, keys[0].dim(kSequence)) : end;
    const auto first_keys = [&](const Tensors& halves) {
      return Part(half == 0 ? halves[0] : Concat(halves, kSequence), kSequence, 0, count);
    };
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i] = i == 1   ? first_keys(keys)
                    : i == 2 ? first_keys(values)
                             : Part(operands[i], kSequence, length * half, length);
    }
    const Tensor positions = emitter().Iota(length, kSequence, 4);
    const Tensor shown = emitter().Iota(count, 3, 4) <= positions + positions.Size(length * unit);
    if (!HasMask(node)) {
      operands.push_back(shown);
    } else {
      const Tensor mask = Part(operands.back(), 3, 0, count);
      operands.back() = mask.dtype() == GT_BOOL ? mask & shown : Where(shown, mask, -INFINITY);
    }
    return emitter().Clone(node, operands, {{"causal", false}});
  }

  bool Replace(Node node) override {
    if ((!IsAttention(node) && !node.Is("plain_attention")) || !IsSplitByPosition(node.operand(0)))
      return false;
    const Tensors keys = Halves(node.operand(1));
    const Tensors values = Halves(node.operand(2));
    Tensors operands(node.operand_count());
    for (size_t i = 0; i < operands.size(); ++i) {
      const Value x = node.operand(i);
      if (i != 1 && i != 2) operands[i] = x.dim(kSequence) == 1 ? Whole(x) : Piece(x, {kSequence});
    }
    Tensors results;
    if (IsAttention(node) && node.GetFlag("causal")) {
      for (const int64_t half : {0, 1})
        results.push_back(CausalUnit(node, operands, keys, values, half));
    } else {
      operands[1] = Concat(keys, kSequence);
      operands[2] = Concat(values, kSequence);
      results.push_back(emitter().Clone(node, operands));
    }
    SetPiece(node.result(), {kSequence}, Concat(results, kSequence));
    return true;
  }

  sdk::Context context_;
  bool has_joined_ = false;
};

// Gives the backward pass its own copy of what the group has gathered, and of views of that.
class Regatherer {
 public:
  Regatherer(sdk::Graph graph, const RankGroup& group) : graph_(graph), group_(group) {}

  void Run() {
    bool is_backward = false;
    for (const Node node : graph_.nodes()) {
      is_backward = is_backward || node.Is("output");
      if (!is_backward && IsGathered(node)) gathered_.insert(node.result());
      for (size_t i = 0; is_backward && i < node.operand_count(); ++i) {
        if (gathered_.contains(node.operand(i)))
          RefuseFailure(node.SetOperand(i, Repeat(node.operand(i), node)));
      }
    }
  }

 private:
  bool IsGathered(Node node) const {
    return group_.Runs(node, "all_gather") ||
           ((node.Has(GT_TRAIT_VIEW) || node.Is("concat")) &&
            std::ranges::all_of(node.operands(), [&](Value x) { return gathered_.contains(x); }));
  }

  Value Repeat(Value value, Node user) {
    if (repeats_.contains(value)) return repeats_[value];
    std::vector<Value> operands = value.node().operands();
    for (Value& operand : operands) {
      if (!value.node().Is("all_gather")) operand = Repeat(operand, user);
    }
    sdk::Builder builder(graph_, user);
    const Node repeat = builder.Clone(value.node(), operands);
    RefuseFailure(builder.status());
    return repeats_[value] = repeat.result();
  }

  sdk::Graph graph_;
  RankGroup group_;
  std::unordered_set<Value> gathered_;
  std::unordered_map<Value, Value> repeats_;
};

class ContextParallel : public sdk::Pass {
 public:
  static constexpr char kName[] = "context_parallel";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const RankGroup group = Mesh(context()).context;
    if (group.size == 1) return {};
    try {
      if (context().stage() == GT_STAGE_DIFFERENTIATE) {
        Regatherer(graph, group).Run();
        return {};
      }
      GT_RETURN_IF_ERROR(KeepLossAlone(graph, context()));
      const auto axis = config.Get<int64_t>("cp_axis");
      const std::optional<Dim> length = AxisSplitter::ExtentOfInputs(graph, axis);
      if (!length) Refuse(absl::StrCat("cp_size: no input has an axis ", axis, " (cp_axis)"));
      SequenceSplitter splitter(graph, context(), *length);
      splitter.SplitInputs(axis,
                           absl::StrCat("twice cp_size must divide the length of the sequence, ",
                                        length->text(), ", which is on axis ", axis));
      RefuseUnless(splitter.Run(), "cp_size: no layer works along the sequence; see cp_axis");
    } catch (const Refusal& refusal) {
      return {GT_INVALID_ARGUMENT, refusal.what()};
    }
    NoteSplitDone(context(), "cp_size");
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(ContextParallel);

}  // namespace
}  // namespace geartrain::context_parallel
