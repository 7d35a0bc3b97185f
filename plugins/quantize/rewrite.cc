#include "plugins/quantize/rewrite.h"

#include <vector>

#include "geartrain/kit/quantized.h"
#include "geartrain/kit/region.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/kit/switches.h"

namespace geartrain::quantize {
namespace {

using sdk::Node;
using sdk::Value;

// Makes one bias of a correction and the layer's own bias, so that it costs nothing.
absl::Status JoinBiases(sdk::Graph graph, sdk::Context context, Value corrected) {
  if (corrected.use_count() != 1) return absl::OkStatus();
  const Node add = corrected.users()[0];
  const Value correction = corrected.node().operand(1);
  if (!add.Is("add") || !add.operand(1).node().Is("constant") || corrected.dtype() != GT_F32 ||
      add.operand(1).element_count() != correction.element_count() ||
      add.operand(1).dim(-correction.rank()) != correction.dim(0))
    return absl::OkStatus();
  sdk::Builder builder(graph, add);
  const Value sum = builder.Op("add", {add.operand(1), correction});
  if (!builder.status().ok()) return ToAbsl(builder.status());
  std::vector<sdk::Buffer> data;
  GT_RETURN_IF_ERROR(context.Evaluate(sum.node(), &data));
  const Value bias = builder.Constant(GT_F32, sum.shape(), data[0]);
  return ToAbsl(
      builder.Replace(add.result(), builder.Op("add", {corrected.node().operand(0), bias})));
}

}  // namespace

StoredLayer::StoredLayer(sdk::Builder& builder, const Layer& layer, const Rounded& rounded)
    : bits_(layer.format.bits) {
  const sdk::Dim rows = layer.rows;
  codes_ = builder.Constant(GT_U8,
                            layer.is_filter ? layer.weight().result().shape()
                                            : sdk::Shape{rows, layer.depth() * bits_ / 8},
                            rounded.codes);
  scales_ = builder.Constant(GT_BF16,
                             layer.is_filter ? sdk::Shape{rows} : sdk::Shape{rows, layer.groups()},
                             rounded.scales);
  if (rounded.shortfall.empty()) return;
  shortfall_ = builder.Constant(GT_F32, ShapeAlong(ChannelAxis(layer.readers[0]), layer.rows),
                                rounded.shortfall);
}

Value StoredLayer::Apply(sdk::Builder& builder, Node reader, Value input, int64_t x_bits) const {
  Value result;
  if (reader.Is("gather")) {
    const Value row_codes = sdk::Builder::First(builder.Clone(reader, {codes_, input}));
    const Value row_scales = sdk::Builder::First(builder.Clone(reader, {scales_, input}));
    if (!builder.status().ok()) return {};
    result = Dequantize(builder, row_codes, row_scales, bits_, GT_F32);
  } else if (reader.Is("conv")) {
    result = ConvolveLike(builder, reader, "quantized_conv", {input, codes_, scales_},
                          {{"x_bits", x_bits}});
  } else if (reader.Is("grouped_matmul")) {
    result = builder.Op("grouped_quantized_matmul", {input, codes_, scales_, reader.operand(2)},
                        {{"bits", bits_}, {"x_bits", x_bits}});
  } else {
    result = builder.Op("quantized_matmul", {input, codes_, scales_},
                        {{"bits", bits_}, {"x_bits", x_bits}});
  }
  return builder.Convert(result, reader.result().dtype());
}

Value StoredLayer::Correct(sdk::Builder& builder, Node reader, Value result) const {
  if (!shortfall_ || reader.Is("gather")) return result;
  const Value laid =
      builder.Reshape(shortfall_, ShapeAlong(ChannelAxis(reader), shortfall_.element_count()));
  return builder.Op("add", {result, builder.Convert(laid, result.dtype())});
}

absl::Status UseRounded(sdk::Graph graph, sdk::Context context, const Layer& layer,
                        const Rounded& rounded) {
  sdk::Builder at_weight(graph, layer.weight());
  const StoredLayer stored(at_weight, layer, rounded);
  if (!at_weight.status().ok()) return ToAbsl(at_weight.status());
  for (const Node reader : layer.readers) {
    sdk::Builder builder(graph, reader);
    Value input = reader.operand(reader.Is("gather") ? 1 : 0);
    // A product in a half type stays one, for tensor cores.
    if (Widens(input.node()) && Widens(reader.operand(1).node())) input = input.node().operand(0);
    const Value result = stored.Apply(builder, reader, input, layer.format.x_bits);
    const Value corrected = stored.Correct(builder, reader, result);
    GT_RETURN_IF_ERROR(ReplaceWithRounded(builder, reader, corrected));
    if (corrected != result && corrected.node().operand(1).node().Is("constant"))
      GT_RETURN_IF_ERROR(JoinBiases(graph, context, corrected));
  }
  return absl::OkStatus();
}

}  // namespace geartrain::quantize
