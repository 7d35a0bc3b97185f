// Folds per-channel scales and shifts, such as batch norm's, into the conv or matmul before them.
// This reassociates floating-point arithmetic, which the rules of algebra never do.
#include <cmath>
#include <cstdint>
#include <optional>

#include "plugins/simplify/match.h"
#include "plugins/simplify/rules.h"

namespace geartrain::simplify {
namespace {

// Scaling a weight that has other uses makes a second copy of it.
constexpr int64_t kLargestCopiedBytes = 1 << 20;

// A conv or matmul with a constant weight, and the constant bias that follows it, if any.
struct Layer {
  Node product;
  Node add;
};

bool IsFinitePerChannel(Value x, Node product) {
  const Value result = product.result();
  if (!IsConstant(x) || x.rank() > result.rank()) return false;
  const bool channels_first = product.Is("conv") && !product.GetFlag("channels_last");
  const int64_t channel_axis = channels_first ? 1 - result.rank() : -1;
  for (int64_t axis = -x.rank(); axis < 0; ++axis) {
    if (x.dim(axis) != 1 && (axis != channel_axis || x.dim(axis) != result.dim(axis))) return false;
  }
  const Elements elements(x);
  for (int64_t i = 0; i < elements.size(); ++i) {
    if (!std::isfinite(elements[i])) return false;
  }
  return true;
}

// Matches only where no other node sees the values in between.
std::optional<Layer> MatchLayer(Value x) {
  Layer layer;
  if (x.node().Is("add") && x.use_count() == 1) {
    layer.add = x.node();
    x = layer.add.operand(0);
  }
  layer.product = x.node();
  const bool matches = (layer.product.Is("conv") || layer.product.Is("matmul")) &&
                       x.use_count() == 1 && IsConstant(layer.product.operand(1)) &&
                       (!layer.add || IsFinitePerChannel(layer.add.operand(1), layer.product));
  return matches ? std::optional(layer) : std::nullopt;
}

Value FoldScale(Builder& builder, const Layer& layer, Value scale) {
  const Node product = layer.product;
  const Value weight = product.operand(1);
  if (weight.use_count() > 1 && Bytes(weight) > kLargestCopiedBytes) return {};
  Shape along_outputs(weight.rank(), 1);
  const int64_t output_axis =
      product.Is("conv") ? 0 : weight.rank() - (product.GetFlag("transpose_b") ? 2 : 1);
  along_outputs[output_axis] = scale.element_count();

  builder.set_source(product.source());
  const Value scaled = builder.Op("mul", {weight, builder.Reshape(scale, along_outputs)});
  const Value result = Builder::First(builder.Clone(product, {product.operand(0), scaled}));
  if (!layer.add) return result;
  builder.set_source(layer.add.source());
  return builder.Op("add", {result, builder.Op("mul", {layer.add.operand(1), scale})});
}

Value FoldShift(Builder& builder, const Layer& layer, Value shift) {
  if (!layer.add) return {};
  return builder.Op("add",
                    {layer.product.result(), builder.Op("add", {layer.add.operand(1), shift})});
}

}  // namespace

Value FoldIntoWeights(Builder& builder, Node node) {
  const gt_dtype dtype = node.result().dtype();
  if (!(node.Is("mul") || node.Is("add")) || (dtype != GT_F32 && dtype != GT_F64)) return {};
  const std::optional<Layer> layer = MatchLayer(node.operand(0));
  const Value constant = node.operand(1);
  if (!layer || !IsFinitePerChannel(constant, layer->product)) return {};
  return node.Is("mul") ? FoldScale(builder, *layer, constant)
                        : FoldShift(builder, *layer, constant);
}

}  // namespace geartrain::simplify
