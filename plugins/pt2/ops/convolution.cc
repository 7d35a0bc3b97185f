// Convolution, plain and transposed, and im2col.
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

struct Geometry {
  Ints strides;
  Ints dilations;
  Ints input_dilations;
  Shape low;
  Shape high;
};

// How far a filter's last element lies from its first.
Dim Reach(Tensor weight, const Geometry& geometry, int64_t axis) {
  return (weight.dim(axis + 2) - 1) * geometry.dilations[axis];
}

Geometry ReadGeometry(Call& call, Tensor weight) {
  const int64_t count = weight.rank() - 2;
  Geometry geometry = {call.PerAxis("stride", count, 1), call.PerAxis("dilation", count, 1),
                       Ints(count, 1), Shape(count, 0), Shape(count, 0)};
  if (!call.node().target.ends_with(".padding")) {
    geometry.low = geometry.high = sdk::ToShape(call.PerAxis("padding", count, 0));
    return geometry;
  }
  const std::string_view padding = call.Text("padding", "valid");
  RefuseUnless(padding == "valid" || padding == "same", "this padding is not supported");
  for (int64_t axis = 0; padding == "same" && axis < count; ++axis) {
    geometry.low[axis] = FloorDiv(Reach(weight, geometry, axis), 2);
    geometry.high[axis] = Reach(weight, geometry, axis) - geometry.low[axis];
  }
  return geometry;
}

// A transposed convolution is a plain one over the dilated input, with the filter mirrored and its
// channel axes swapped.
Tensor Untranspose(Tensor weight, int64_t groups, const Ints& output_padding, Geometry& geometry) {
  std::swap(geometry.strides, geometry.input_dilations);
  for (int64_t axis = 0; axis < weight.rank() - 2; ++axis) {
    geometry.low[axis] = Reach(weight, geometry, axis) - geometry.low[axis];
    geometry.high[axis] = geometry.low[axis] + output_padding[axis];
  }
  const Ints spatial = Span(2, weight.rank());
  const Shape window = SizesOf(weight, spatial);
  const Dim inputs = FloorDiv(weight.dim(0), groups);
  return weight.Reshape({groups, inputs, weight.dim(1), sdk::ElementCount(window)})
      .Permute({0, 2, 1, 3})
      .Reshape(Join({weight.dim(1) * groups, inputs}, window))
      .Op("reverse", {{"axes", spatial}});
}

Tensor Convolution(Call& call) {
  const Tensor x = call.Input();
  Tensor weight = call.Get("weight");
  const int64_t groups = call.Int("groups", 1);
  Geometry geometry = ReadGeometry(call, weight);
  const Ints output_padding = call.PerAxis("output_padding", weight.rank() - 2, 0);
  if (call.Flag("transposed", call.op().starts_with("conv_transpose"))) {
    weight = Untranspose(weight, groups, output_padding, geometry);
  }
  Tensor y = call.emitter().Op("conv", {x.WithRank(weight.rank()), weight},
                               {{"strides", geometry.strides},
                                {"dilations", geometry.dilations},
                                {"input_dilations", geometry.input_dilations},
                                {"low", geometry.low},
                                {"high", geometry.high},
                                {"groups", groups}});
  if (const Tensor bias = call.Optional("bias")) y = y + bias.Along(1, y.rank());
  return x.rank() < y.rank() ? y.Squeeze({0}) : y;
}

Tensor ImageToColumns(Call& call) {
  const Tensor input = call.Input();
  const Ints window = call.PerAxis("kernel_size", 2, 1);
  const Ints dilations = call.PerAxis("dilation", 2, 1);
  const Ints strides = call.PerAxis("stride", 2, 1);
  const Ints padding = Join({0, 0}, call.PerAxis("padding", 2, 0));
  Tensor x = call.emitter().Op("pad", {input.WithRank(4), input.Real(0)},
                               {{"low", padding}, {"high", padding}});
  for (const int64_t i : {0, 1}) x = Unfold(x, 2 + i, window[i], strides[i], dilations[i]);
  x = x.Permute({0, 1, 4, 5, 2, 3})
          .Reshape({x.dim(0), x.dim(1) * window[0] * window[1], x.dim(2) * x.dim(3)});
  return input.rank() == 3 ? x.Squeeze({0}) : x;
}

}  // namespace

Rows ConvolutionOps() {
  return {
      {"convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
       Convolution},
      {"im2col", ImageToColumns},
  };
}

}  // namespace geartrain::pt2
