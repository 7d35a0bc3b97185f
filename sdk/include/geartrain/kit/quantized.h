// Quantized weights, as `quantized_matmul` and `quantized_conv` take them. A row of weights is cut
// into groups, each with a scale. A weight is stored as a code of 4 or 8 bits, and is (code -
// middle code) * scale.
#ifndef GEARTRAIN_KIT_QUANTIZED_H_
#define GEARTRAIN_KIT_QUANTIZED_H_

#include <cstdint>
#include <vector>

#include "geartrain/sdk/builder.h"

namespace geartrain {

inline constexpr int MiddleCode(int64_t bits) { return 1 << (bits - 1); }

// Kernels take a row of weights, or the channels of a filter's tap, this many at a time.
inline constexpr int64_t kQuantizedChunk = 32;

// A processor without a dot product of bytes sums each half of a chunk in 16 bits. Element k is in
// the half k / 2 % 2. That cannot overflow while the Euclidean norms of the weights' steps from the
// middle code and of the rounded activations multiply to under 2^15. So the larger the weights'
// largest norm, the coarser the activations. A quantizer that aims at this one loses least; kernels
// take any, at half the speed past 256.
inline constexpr float kBestHalfChunkNorm = 220;

inline bool IsQuantizedProduct(sdk::Node node) {
  return node.Is("quantized_matmul") || node.Is("quantized_conv");
}

// The weights in plain ops, as float32 or float64. Codes and scales have the same leading axes, and
// a last one of fixed size. A byte's low four bits come before its high ones.
inline sdk::Value Dequantize(sdk::Builder& builder, sdk::Value codes, sdk::Value scales,
                             int64_t bits, gt_dtype dtype) {
  const auto with_last = [](sdk::Value x, const sdk::Shape& last) {
    sdk::Shape shape = x.shape();
    shape.pop_back();
    shape.insert(shape.end(), last.begin(), last.end());
    return shape;
  };
  const auto op = [&](const char* name, sdk::Value x, double number) {
    return builder.Op(name, {x, builder.Scalar(dtype, number)});
  };
  const int64_t groups = scales.dim(-1).raw();
  const int64_t bytes = codes.dim(-1).raw() / groups;
  sdk::Value steps =
      builder.Convert(builder.Reshape(codes, with_last(codes, {groups, bytes, 1})), dtype);
  if (bits == 4) {
    const sdk::Value shifts = builder.Constant(GT_F32, {2}, std::vector<float>{1, 0x1p-4});
    steps = builder.Op("floor", {builder.Op("mul", {steps, builder.Convert(shifts, dtype)})});
    const sdk::Value above = builder.Op("floor", {op("mul", steps, 0x1p-4)});
    steps = builder.Op("sub", {steps, op("mul", above, 16)});
  }
  const sdk::Value factors =
      builder.Convert(builder.Reshape(scales, with_last(scales, {groups, 1, 1})), dtype);
  return builder.Reshape(builder.Op("mul", {op("sub", steps, MiddleCode(bits)), factors}),
                         with_last(codes, {groups * bytes * 8 / bits}));
}

// Builds a node of another op with the attributes of a convolution, and any that are `added`.
inline sdk::Value ConvolveLike(sdk::Builder& builder, sdk::Node model, const char* op,
                               const std::vector<sdk::Value>& operands,
                               std::vector<sdk::Attr> added = {}) {
  for (const char* name :
       {"strides", "dilations", "input_dilations", "low", "high", "groups", "channels_last"})
    added.emplace_back(name, model.GetInts(name));
  return builder.Op(op, operands, added);
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_QUANTIZED_H_
