#include "plugins/autodiff/tape.h"

#include <algorithm>
#include <ranges>
#include <string>
#include <utility>

#include "geartrain/kit/backward.h"
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

// A Refusal that already names its node.
class NodeRefusal : public Refusal {
 public:
  using Refusal::Refusal;
};

// Slices that lie side by side and fill one axis, as those of a split do. Null for any others.
Tensor Joined(Tensor whole, std::vector<Sum::Part> parts) {
  const auto is_plain_slice = [](const Sum::Part& part) {
    return part.reader.Is("slice") && std::ranges::all_of(part.reader.GetInts("steps"),
                                                          [](int64_t step) { return step == 1; });
  };
  if (parts.size() < 2 || !std::ranges::all_of(parts, is_plain_slice)) return {};
  int64_t axis = 0;
  while (axis < whole.rank() && parts[0].gradient.dim(axis) == whole.dim(axis)) ++axis;
  if (axis == whole.rank()) return {};
  const auto start = [&](const Sum::Part& part) { return part.reader.GetInts("starts")[axis]; };
  std::ranges::sort(parts, {}, start);
  Tensors pieces;
  Dim end = 0;
  for (const Sum::Part& part : parts) {
    Shape shape = part.gradient.shape();
    const Dim size = std::exchange(shape[axis], whole.dim(axis));
    if (start(part) != end || shape != whole.shape()) return {};
    end = end + size;
    pieces.push_back(part.gradient);
  }
  return end == whole.dim(axis) ? Concat(pieces, axis) : Tensor();
}

}  // namespace

Tensor ReduceToShapeOf(Value value, Tensor gradient) {
  Ints axes;
  for (int64_t axis = 0; axis < gradient.rank(); ++axis) {
    if (value.dim(axis - gradient.rank()) == 1 && gradient.dim(axis) != 1) axes.push_back(axis);
  }
  return gradient.Reduce("sum", axes).Reshape(value.shape());
}

Attrs PlaceAttrs(Node node) {
  if (node.Is("gather") || node.Is("scatter"))
    return {{"axis", node.GetInt("axis")}, {"wrap", node.GetFlag("wrap")}};
  return {{"starts", node.GetDims("starts")}, {"steps", node.GetInts("steps")}};
}

void Tape::BuildFor(Node node) {
  if (IsBackward(node)) return emitter_.set_source(node.source());
  const auto inherit = [&](const char* key) { return std::string(node.source().Get(key)); };
  const std::string name = inherit("name");
  emitter_.set_source(emitter_.graph().CreateSource(
      {{"name", (name.empty() ? std::string(node.op()) : name) + ".grad"},
       {"module", inherit("module")},
       {"line", inherit("line")},
       {"category", "gradients"}}));
}

Sum* Tape::Find(Value value) {
  const auto found = sums_.find(value);
  return found != sums_.end() ? &found->second : nullptr;
}

void Tape::Add(Value value, Tensor gradient) {
  gradient = ReduceToShapeOf(value, gradient).To(value.dtype());
  Tensor& dense = sums_[value].dense;
  dense = dense ? dense + gradient : gradient;
}

Tensor Tape::Total(Value value) {
  Sum* sum = Find(value);
  if (sum == nullptr) return ZerosLike(Wrap(value));
  Tensor& total = sum->dense;
  std::vector<Sum::Part> parts = std::exchange(sum->parts, {});
  if (const Tensor joined = Joined(Wrap(value), parts))
    return total = total ? total + joined : joined;
  for (auto [reader, gradient] : parts) {
    const Tensor before = total ? total : ZerosLike(Wrap(value));
    const Attrs place = PlaceAttrs(reader);
    if (reader.Is("gather")) {
      total = emitter_.Op("scatter", Join({before, gradient}, Step(*this, reader).Operands(1)),
                          Join(place, {{"kind", "sum"}}));
      continue;
    }
    if (total) gradient = gradient + total.Op("slice", Join(place, {{"shape", gradient.shape()}}));
    total = emitter_.Op("update_slice", {before, gradient}, place);
  }
  return total;
}

void Tape::Visit(Node node) {
  const std::vector<Value> results = node.results();
  if (node.Is("state") || std::ranges::none_of(results, [&](Value y) { return Find(y); })) return;
  BuildFor(node);
  try {
    FindRule(node)(Step(*this, node));
  } catch (const NodeRefusal&) {
    throw;
  } catch (const Refusal& refusal) {
    throw NodeRefusal(node.Describe() + " cannot be differentiated: " + refusal.what());
  }
}

void Tape::Sweep(const std::vector<Node>& nodes, const Tensors& results, const Tensors& gradients) {
  for (const Node node : nodes) {
    std::vector<Value> paths = node.operands();
    if (node.Is("detach")) paths.erase(paths.begin());
    if (!(node.Is("state") && node.GetFlag("trainable")) &&
        std::ranges::none_of(paths, [&](Value x) { return Wants(x); })) {
      continue;
    }
    for (const Value result : node.results()) {
      if (IsFloat(result.dtype())) wanted_.insert(result);
    }
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (Wants(results[i])) Add(results[i], gradients[i]);
  }
  constexpr int kMaxDepth = 128;
  RefuseUnless(++depth_ <= kMaxDepth, "its decomposition does not end");
  for (const Node node : std::views::reverse(nodes)) Visit(node);
  --depth_;
}

Tensors Step::Operands(size_t first) const {
  Tensors operands;
  for (size_t i = first; i < node_.operand_count(); ++i) operands.push_back(x(i));
  return operands;
}

void Step::Give(size_t operand, absl::FunctionRef<Tensor()> build) const {
  if (Wants(operand)) tape_.Add(node_.operand(operand), build());
}

void Step::Through(absl::FunctionRef<Tensors()> build) const {
  const Node start = emitter().Integer(GT_I64, 0).node();
  ThroughNodesBetween(start, Node(), build());
}

void Step::ThroughNodesBetween(Node start, Node end, const Tensors& results) const {
  std::vector<Node> nodes;
  for (Node built = start.next(); built != end; built = built.next()) nodes.push_back(built);
  Tensors gradients;
  for (size_t i = 0; i < results.size(); ++i) gradients.push_back(gradient(i));
  tape_.Sweep(nodes, results, gradients);
}

}  // namespace geartrain::autodiff
