// Folds per-channel scales and shifts, such as batch norm's, into the conv or matmul before them.
// This reassociates floating-point arithmetic, which the rules of algebra never do. So it happens
// only where the numbers show that nothing but rounding changes.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "geartrain/kit/grid.h"
#include "geartrain/kit/quantized.h"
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
  if (!IsConstant(x) || x.element_count() == 0 || x.rank() > result.rank()) return false;
  const bool channels_first =
      product.Has(GT_TRAIT_CONVOLUTION) && !product.GetFlag("channels_last");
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
  const bool matches = (layer.product.Is("conv") || layer.product.Is("matmul") ||
                        IsQuantizedProduct(layer.product)) &&
                       x.use_count() == 1 && IsConstant(layer.product.operand(1)) &&
                       (!layer.add || IsFinitePerChannel(layer.add.operand(1), layer.product));
  return matches ? std::optional(layer) : std::nullopt;
}

// Whether each element of the constant x keeps its precision when it is scaled. The scale changes
// after every `run` elements.
template <typename T>
bool ScalesSafely(Value x, const Elements& scales, int64_t run) {
  const Elements elements(x);
  const auto* numbers = reinterpret_cast<const T*>(elements.data());
  for (int64_t first = 0; first < elements.size(); first += run) {
    const auto scale = static_cast<T>(std::abs(scales[first / run % scales.size()]));
    // A scale near 1 costs a tiny number at most a few bits.
    const T least = scale == 0 || 16 * scale >= 1 ? 0 : std::numeric_limits<T>::min() / scale;
    const T most = std::numeric_limits<T>::max() / std::max<T>(2 * scale, 1);
    const auto is_safe = [&](T number) {
      return number == 0 || (std::abs(number) >= least && std::abs(number) <= most);
    };
    if (!std::all_of(numbers + first, numbers + first + run, is_safe)) return false;
  }
  return true;
}

template <typename T>
bool MayScale(const Layer& layer, Node mul, int64_t output_axis) {
  // A larger one might overflow terms that cancel. Batch norm's are below a thousand.
  constexpr double kLargestScale = 0x1p16;
  const Elements scales(mul.operand(1));
  // A product's zeros are positive whatever its weights, and only a shift hides that.
  const bool is_shifted =
      std::ranges::all_of(mul.result().users(), [](Node user) { return user.Is("add"); });
  bool is_exact = true;
  for (int64_t i = 0; i < scales.size(); ++i) {
    if (std::abs(scales[i]) > kLargestScale || (scales[i] <= 0 && !is_shifted)) return false;
    int exponent = 0;
    is_exact = is_exact && std::abs(std::frexp(scales[i], &exponent)) == 0.5;
  }
  const Value weight = layer.product.operand(1);
  const Elements weights(weight);
  const std::span<const T> numbers(reinterpret_cast<const T*>(weights.data()), weights.size());
  // Counts and differences with such weights are exact until they are scaled.
  if (!is_exact && LieOnCoarseGrid(numbers)) return false;
  int64_t run = 1;
  for (int64_t axis = output_axis + 1; axis < weight.rank(); ++axis) run *= weight.dim(axis).raw();
  if (!ScalesSafely<T>(weight, scales, scales.size() == 1 ? weights.size() : run)) return false;
  return !layer.add || ScalesSafely<T>(layer.add.operand(1), scales, 1);
}

// Adding a large number, and taking it off again, is a way to round. So is the same with a small
// one for values that are smaller still.
bool RoundsOnPurpose(Value bias, Value shift) {
  constexpr double kLarge = 256;
  const Elements biases(bias);
  const Elements shifts(shift);
  for (int64_t i = 0; i < std::max(biases.size(), shifts.size()); ++i) {
    const double added = biases[i % biases.size()];
    const double next = shifts[i % shifts.size()];
    if (std::max(std::abs(added), std::abs(next)) >= kLarge) return true;
    if (added != 0 && added == -next && biases.Uniform()) return true;
  }
  return false;
}

Value FoldScale(Builder& builder, const Layer& layer, Node mul) {
  const Value scale = mul.operand(1);
  const Node product = layer.product;
  const Value weight = product.operand(1);
  if (IsQuantizedProduct(product)) return {};
  if (weight.use_count() > 1 && Bytes(weight) > kLargestCopiedBytes) return {};
  Shape along_outputs(weight.rank(), 1);
  const int64_t output_axis =
      product.Is("conv") ? 0 : weight.rank() - (product.GetFlag("transpose_b") ? 2 : 1);
  const auto may_scale = weight.dtype() == GT_F32 ? MayScale<float> : MayScale<double>;
  if (!may_scale(layer, mul, output_axis)) return {};
  along_outputs[output_axis] = scale.element_count();

  builder.set_source(product.source());
  const Value scaled = builder.Op("mul", {weight, builder.Reshape(scale, along_outputs)});
  const Value result = Builder::First(builder.Clone(product, {product.operand(0), scaled}));
  if (!layer.add) return result;
  builder.set_source(layer.add.source());
  return builder.Op("add", {result, builder.Op("mul", {layer.add.operand(1), scale})});
}

Value FoldShift(Builder& builder, const Layer& layer, Value shift) {
  if (!layer.add || RoundsOnPurpose(layer.add.operand(1), shift)) return {};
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
  return node.Is("mul") ? FoldScale(builder, *layer, node) : FoldShift(builder, *layer, constant);
}

}  // namespace geartrain::simplify
