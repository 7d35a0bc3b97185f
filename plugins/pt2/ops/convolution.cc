// Convolution, plain and transposed, its gradients, im2col and col2im.
#include "plugins/pt2/ops/places.h"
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
Tensor Untranspose(Tensor weight, int64_t groups, const Shape& output_padding, Geometry& geometry) {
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

Tensor Convolve(Tensor x, Tensor filter, const Geometry& geometry, int64_t groups) {
  return x.emitter().Op("conv", {x, filter.To(x.dtype())},
                        {{"strides", geometry.strides},
                         {"dilations", geometry.dilations},
                         {"input_dilations", geometry.input_dilations},
                         {"low", geometry.low},
                         {"high", geometry.high},
                         {"groups", groups}});
}

Tensor Convolution(Call& call) {
  call.Ignore({"benchmark", "deterministic", "cudnn_enabled", "allow_tf32"});  // For CUDA.
  const Tensor x = call.Input();
  const Tensor bias = call.Optional("bias");
  Tensor weight = call.Get("weight");
  const int64_t groups = call.Int("groups", 1);
  Geometry geometry = ReadGeometry(call, weight);
  const Ints output_padding = call.PerAxis("output_padding", weight.rank() - 2, 0);
  if (call.Flag("transposed", call.op().starts_with("conv_transpose"))) {
    weight = Untranspose(weight, groups, sdk::ToShape(output_padding), geometry);
  }
  // In half precision, only the sum with the bias is rounded.
  Tensor y = Convolve((bias ? x.Widen() : x).WithRank(weight.rank()), weight, geometry, groups);
  if (bias) y = (y + bias.Widen().Along(1, y.rank())).To(x.dtype());
  return x.rank() < y.rank() ? y.Squeeze({0}) : y;
}

Tensor Cropped(Tensor x, const Shape& shape) {
  for (int64_t axis = 2; axis < x.rank(); ++axis) x = x.Narrow(axis, 0, shape.at(axis));
  return x;
}

Tensor SwapFirstAxes(Tensor x) { return x.Permute(Join({1, 0}, Span(2, x.rank()))); }

// That of a plain convolution: the batch is summed over, with the gradient as the filter.
Tensor FilterGradient(Tensor x, Tensor gradient, Geometry geometry, int64_t groups) {
  std::swap(geometry.strides, geometry.dilations);
  const Shape spatial = SizesOf(x, Span(2, x.rank()));
  const Dim members = FloorDiv(x.dim(1), groups);
  const Tensor batches = x.Reshape({x.dim(0), groups, members, sdk::ElementCount(spatial)})
                             .Permute({2, 1, 0, 3})
                             .Reshape(Join({members, x.dim(0) * groups}, spatial));
  return SwapFirstAxes(Convolve(batches, SwapFirstAxes(gradient), geometry, groups));
}

Results ConvolutionGradients(Call& call) {
  // The shapes tell all of these. A result that the mask leaves out is not used.
  call.Ignore({"bias_sizes", "output_padding", "output_mask"});
  const Tensor gradient = call.Input();
  const Tensor x = call.Get("input");
  const Tensor weight = call.Get("weight");
  const int64_t groups = call.Int("groups");
  const bool transposed = call.Flag("transposed");
  Geometry geometry = ReadGeometry(call, weight);
  const Tensor of_weight = transposed ? FilterGradient(gradient, x, geometry, groups)
                                      : FilterGradient(x, gradient, geometry, groups);
  // A stride's worth of output padding covers the inputs that no window reached.
  const Tensor filter =
      transposed ? weight : Untranspose(weight, groups, sdk::ToShape(geometry.strides), geometry);
  return {Cropped(Convolve(gradient, filter, geometry, groups), x.shape()),
          Cropped(of_weight, weight.shape()),
          gradient.Reduce("sum", OtherAxes({1}, gradient.rank())).Flatten()};
}

// [batch, channels, window element, window] for images that have their padding.
Tensor Columns(Call& call, Tensor x) {
  const Ints window = call.PerAxis("kernel_size", 2, 1);
  const Ints dilations = call.PerAxis("dilation", 2, 1);
  const Ints strides = call.PerAxis("stride", 2, 1);
  for (const int64_t i : {0, 1}) x = Unfold(x, 2 + i, window[i], strides[i], dilations[i]);
  return x.Permute({0, 1, 4, 5, 2, 3})
      .Reshape({x.dim(0), x.dim(1), x.dim(4) * x.dim(5), x.dim(2) * x.dim(3)});
}

Tensor ImageToColumns(Call& call) {
  const Tensor input = call.Input();
  const Ints padding = Join({0, 0}, call.PerAxis("padding", 2, 0));
  Tensor x = Columns(call, call.emitter().Op("pad", {input.WithRank(4), input.Real(0)},
                                             {{"low", padding}, {"high", padding}}));
  x = x.Reshape({x.dim(0), x.dim(1) * x.dim(2), x.dim(3)});
  return input.rank() == 3 ? x.Squeeze({0}) : x;
}

// The columns of an image of pixel numbers tell where each element belongs.
Tensor ColumnsToImage(Call& call, Tensor x) {
  const Shape size = call.PerAxis("output_size", 2, Shape());
  const Shape padding = call.PerAxis("padding", 2, Shape{0});
  const Shape padded = {size[0] + padding[0] * 2, size[1] + padding[1] * 2};
  const Tensor pixels = call.emitter().Iota(sdk::ElementCount(padded));
  const Tensor places = Columns(call, pixels.Reshape(padded).WithRank(4)).Squeeze({0, 1});
  const Shape planes =
      Join(SizesOf(x, Span(0, x.rank() - 2)), {FloorDiv(x.dim(-2), places.dim(0))});
  const int64_t axis = std::ssize(planes);
  return ScatterSlices(x.Real(0).Broadcast(Join(planes, pixels.shape())), axis, places,
                       x.Reshape(Join(planes, places.shape())), "sum")
      .Reshape(Join(planes, padded))
      .Narrow(axis, padding[0], size[0])
      .Narrow(axis + 1, padding[1], size[1]);
}

}  // namespace

Rows ConvolutionOps() {
  return {
      {"convolution _convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
       "conv_transpose3d",
       Convolution},
      {"im2col", ImageToColumns},
      {"col2im", Promotion::kFormula, ColumnsToImage},
      {"convolution_backward", ConvolutionGradients},
  };
}

}  // namespace geartrain::pt2
