#include "plugins/tensor_parallel/rewrite.h"

#include <map>
#include <string>
#include <unordered_map>
#include <utility>

#include "geartrain/kit/ranks.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::tensor_parallel {
namespace {

// Moves the nodes to the end of the graph one by one, and appends the piece of each.
class Rewriter {
 public:
  Rewriter(sdk::Graph graph, sdk::Context context)
      : emitter_(graph, context.config().Get<bool>("training")),
        context_(context),
        group_(Mesh(context).tensor) {}

  void CutWeight(Node weight, const Split& split) {
    Node piece;
    RefuseFailure(context_.Cut(weight, group_.size, group_.stride, static_cast<int32_t>(split.axis),
                               split.segments, &piece));
    pieces_[weight.result()] = {{piece.result(), &emitter_}, split};
  }

  void Build(Node node, const SplitNode& how) {
    emitter_.set_source(node.source());
    if (how.role == SplitNode::kInner) {
      const Tensor piece = Piece(node, how);
      pieces_[node.result()] = {piece, how.result};
      return;
    }
    const Tensor whole = how.role == SplitNode::kSummed ? SumOverRanks(Term(node, how))
                                                        : Gather(Piece(node, how), how.result);
    RefuseFailure(node.result().ReplaceUsesWith(whole));
  }

 private:
  Share ShareOf(int64_t length) const { return {length, group_.size, group_.member}; }

  // This rank's places among the first `end` of the axis.
  int64_t OwnPlaces(const Split& split, int64_t end = INT64_MAX) const {
    int64_t own = 0;
    for (const int64_t length : split.segments) {
      if ((end -= length) >= 0) own += ShareOf(length).length;
    }
    return own;
  }

  Tensor FanOut(Tensor x) const {
    return emitter_.for_training() && IsFloat(x.dtype()) ? x.Op("fan_out", group_.attrs()) : x;
  }

  // Each value fans out once, so that its gradient takes one all-reduce.
  Tensor Operand(Value value, const Split& split) {
    if (const auto piece = pieces_.find(value); piece != pieces_.end()) return piece->second.first;
    Tensor& shared = shared_[value][split];
    if (shared) return shared;
    if (!split) return shared = FanOut({value, &emitter_});
    const Tensor whole = Operand(value, {});
    Tensors parts;
    int64_t start = 0;
    for (const int64_t length : split.segments) {
      const Share share = ShareOf(length);
      parts.push_back(whole.Narrow(split.axis, start + share.start, share.length));
      start += length;
    }
    return shared = Concat(parts, split.axis);
  }

  Tensors Operands(Node node, const SplitNode& how) {
    Tensors operands;
    for (size_t i = 0; i < how.operands.size(); ++i)
      operands.push_back(Operand(node.operand(i), how.operands[i]));
    return operands;
  }

  Tensor Piece(Node node, const SplitNode& how) {
    const int64_t axis = how.result.axis;
    Shape shape = node.result().shape();
    shape[axis] = OwnPlaces(how.result);
    if (SlicesAcross(node, how.result)) {
      const auto fused = pieces_.find(node.operand(0));
      if (fused == pieces_.end()) return Operand(node.result(), how.result);
      Shape starts = node.GetDims("starts");
      starts[axis] = OwnPlaces(fused->second.second, starts[axis].raw());
      return emitter_.Clone(node, {fused->second.first}, {{"starts", starts}, {"shape", shape}});
    }
    const Tensors operands = Operands(node, how);
    if (node.Is("softmax") && node.GetInt("axis") == axis) return LogSoftmax(operands[0], axis);
    const bool has_shape = node.Is("reshape") || node.Is("broadcast") || node.Is("slice");
    const Tensor piece =
        emitter_.Clone(node, operands, has_shape ? Attrs{{"shape", shape}} : Attrs());
    if (piece.dim(axis) != shape[axis]) Refuse(node.Describe() + " does not follow its index map");
    return piece;
  }

  Tensor SumOverRanks(Tensor term) const {
    const Tensor wide = term.Widen();
    return wide.Op("all_reduce", group_.attrs()).Detach(wide).To(term.dtype());
  }

  Tensor LogSoftmax(Tensor logits, int64_t axis) const {
    const Tensor x = logits.Widen();
    const Attrs largest = Join(group_.attrs(), {{"kind", "max"}});
    const Tensor shifted = x - x.Detach().Reduce("max", {axis}).Op("all_reduce", largest);
    const Tensor total = SumOverRanks(Exp(shifted).Reduce("sum", {axis}));
    return (shifted - FanOut(Log(total))).To(logits.dtype());
  }

  Tensor Term(Node node, const SplitNode& how) {
    Tensors operands = Operands(node, how);
    const Split& split = how.operands[0];
    if (node.Is("gather")) return Lookup(node, std::move(operands), split);
    const Tensor term = emitter_.Clone(node, operands);
    if (!node.Is("reduce") || node.GetString("kind") != "mean") return term;
    return term * (static_cast<double>(OwnPlaces(split)) / static_cast<double>(split.segments[0]));
  }

  // Zeros where another rank has the element.
  Tensor Lookup(Node gather, Tensors operands, const Split& split) {
    const int64_t axis = gather.GetInt("axis");
    Tensor& index = operands[split.axis - axis + 1];
    const Tensor size = index.Size(split.segments[0]);
    if (gather.GetFlag("wrap")) index = Where(index < 0, index + size, index);
    emitter_.Create(
        "assert", {(index >= 0) & (index < size)},
        {{"message", "an index is out of range for size " + std::to_string(split.segments[0])}});
    const Share share = ShareOf(split.segments[0]);
    const Tensor own = index - index.Size(share.start);
    const Tensor is_here = (own >= 0) & (own < index.Size(share.length));
    index = Where(is_here, own, 0);
    const Tensor found = emitter_.Clone(gather, operands);
    Shape shape = is_here.shape();
    shape.resize(shape.size() + operands[0].rank() - axis - (operands.size() - 1), 1);
    return Where(is_here.Reshape(shape), found, 0);
  }

  Tensor PadAxis(Tensor x, int64_t axis, int64_t low, int64_t high) {
    if (low == 0 && high == 0) return x;
    Ints before(x.rank());
    Ints after(x.rank());
    before[axis] = low;
    after[axis] = high;
    return emitter_.Op("pad", {x, x.Real(0)}, {{"low", before}, {"high", after}});
  }

  Tensor Gather(Tensor piece, const Split& split) {
    const int64_t size = split.segments[0];
    const Share share = ShareOf(size);
    const int64_t most = Share(size, group_.size, 0).length;
    const Tensor all =
        PadAxis(piece, split.axis, 0, most - share.length).Op("all_gather", group_.attrs());
    Ints order = Span(1, all.rank());
    order.insert(order.begin() + split.axis, 0);
    Shape shape = piece.shape();
    shape[split.axis] = most * group_.size;
    const Tensor whole = all.Permute(order).Reshape(shape).Narrow(split.axis, 0, size);
    return whole.Detach(PadAxis(piece, split.axis, share.start, size - share.start - share.length));
  }

  Emitter emitter_;
  sdk::Context context_;
  RankGroup group_;
  absl::flat_hash_map<Value, std::pair<Tensor, Split>> pieces_;
  std::unordered_map<Value, std::map<Split, Tensor>> shared_;  // From values that every rank has.
};

}  // namespace

void Rewrite(sdk::Graph graph, sdk::Context context, const Choice& choice) {
  Rewriter rewriter(graph, context);
  std::vector<Node> cut;
  for (const Node node : graph.nodes()) {
    RefuseFailure(node.MoveBefore({}));
    if (const auto weight = choice.weights.find(node); weight != choice.weights.end())
      rewriter.CutWeight(cut.emplace_back(node), weight->second);
    if (const auto how = choice.nodes.find(node); how != choice.nodes.end())
      rewriter.Build(node, how->second);
  }
  std::erase_if(cut, [](Node weight) { return !weight.Is("state"); });
  RefuseFailure(graph.EraseDeadNodes());
  for (const Node state : cut) RefuseFailure(state.Erase());
}

}  // namespace geartrain::tensor_parallel
