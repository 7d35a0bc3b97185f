// Deformable convolution, in ordinary ops: each tap samples the image where its offset says, and a
// product with the filter sums the samples. So it runs on any device, and has gradients.
#include <cstdint>
#include <vector>

#include "geartrain/kit/bodies.h"
#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain::torchvision {
namespace {

// `images` is [batch, groups, pixels, channels], and the places are [batch, groups, ...]. What lies
// outside the image counts as zero.
Tensor SampleBilinearly(Tensor images, Dim height, Dim width, Tensor y, Tensor x) {
  const Tensor top = y.Op("floor");
  const Tensor left = x.Op("floor");
  Tensor sum;
  for (const int down : {0, 1}) {
    for (const int right : {0, 1}) {
      const Tensor row = top + down;
      const Tensor column = left + right;
      const Tensor inside =
          (row >= 0) & (row < y.Size(height)) & (column >= 0) & (column < x.Size(width));
      const Tensor whole_row = Where(inside, row, 0).To(GT_I64);
      const Tensor place = whole_row * whole_row.Size(width) + Where(inside, column, 0).To(GT_I64);
      const Tensor weight =
          (down == 1 ? y - top : 1 - (y - top)) * (right == 1 ? x - left : 1 - (x - left));
      const Tensor pixels =
          images.emitter().Op("gather", {images, y.Iota(0), y.Iota(1), place}, {{"axis", 0}});
      const Tensor term = Where(inside.Unsqueeze(-1), pixels * weight.Unsqueeze(-1), 0);
      sum = sum ? sum + term : term;
    }
  }
  return sum;
}

// The operands are the images, the filter, the offsets, the mask and the bias.
Tensor Convolve(sdk::Node node, const Tensors& operands) {
  Emitter& emitter = operands[0].emitter();
  const Tensor images = operands[0].Widen();
  const Tensor filter = operands[1].Widen();
  const Dim batch = images.dim(0);
  const Dim channels = images.dim(1);
  const Dim sets = node.GetInt("offset_groups");
  const Dim groups = node.GetInt("groups");
  const Shape grid = {
      batch, sets, filter.dim(2), filter.dim(3), operands[2].dim(2), operands[2].dim(3)};
  const Dim taps = grid[2] * grid[3];
  const Dim outputs = grid[4] * grid[5];
  const Tensor offsets = operands[2].Widen().Reshape({batch, sets * taps, 2, outputs});
  const auto places = [&](int64_t axis, const char* stride, const char* pad, const char* dilation) {
    const Tensor output = emitter.Iota(grid[4 + axis], 4 + axis, 6);
    const Tensor plain =
        output * output.Size(node.GetInt(stride)) - output.Size(node.GetInt(pad)) +
        emitter.Iota(grid[2 + axis], 2 + axis, 6) * output.Size(node.GetInt(dilation));
    return plain.To(images.dtype()) + offsets.Narrow(2, axis, 1).Reshape(grid);
  };
  const Tensor pixels =
      images.Reshape({batch, sets, FloorDiv(channels, sets), images.dim(2) * images.dim(3)})
          .Permute({0, 1, 3, 2});
  Tensor samples = SampleBilinearly(pixels, images.dim(2), images.dim(3),
                                    places(0, "stride_h", "pad_h", "dilation_h"),
                                    places(1, "stride_w", "pad_w", "dilation_w"));
  if (node.GetFlag("use_mask")) samples = samples * operands[3].Widen().Reshape(Join(grid, {1}));
  // Channels stay innermost, as the samples have them.
  const Dim depth = taps * filter.dim(1);
  const Tensor rows = samples.Permute({0, 4, 5, 2, 3, 1, 6})
                          .Reshape({batch * outputs, taps, groups, filter.dim(1)})
                          .Permute({2, 0, 1, 3})
                          .Reshape({groups, batch * outputs, depth});
  const Dim features = FloorDiv(filter.dim(0), groups);
  const Tensor matrices = filter.Permute({0, 2, 3, 1}).Reshape({groups, features, depth});
  const Tensor sums = emitter.Op("matmul", {rows, matrices}, {{"transpose_b", true}})
                          .Reshape({groups, batch, outputs, features})
                          .Permute({1, 0, 3, 2})
                          .Reshape(node.result().shape());
  return (sums + operands[4].Widen().Along(1, 4)).To(node.result().dtype());
}

class DeformConv : public sdk::Operator {
 public:
  static constexpr char kName[] = "torchvision.deform_conv2d";

  Definition Define() const override {
    Definition definition = {5, 5};
    for (const char* name : {"stride_h", "stride_w", "pad_h", "pad_w", "dilation_h", "dilation_w",
                             "groups", "offset_groups", "use_mask"})
      definition.attrs.push_back(sdk::Attr(name, 0).Required());
    return definition;
  }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    for (size_t i = 0; i < 3; ++i) {
      if (!IsFloat(node.operand(i).dtype()) || node.operand(i).rank() != 4)
        return {GT_INVALID_ARGUMENT, "the images, filter and offsets must be floats of rank 4"};
    }
    const sdk::Value offsets = node.operand(2);
    *results = {{node.operand(0).dtype(),
                 {node.operand(0).dim(0), node.operand(1).dim(0), offsets.dim(2), offsets.dim(3)}}};
    return {};
  }

  // The notation appends to a graph, so the nodes are built in one of their own and then copied.
  sdk::Status Decompose(sdk::Builder& builder, sdk::Node node,
                        std::vector<sdk::Value>* results) const override {
    const sdk::Body body(builder.graph());
    Emitter emitter(body);
    Tensors inputs;
    for (const sdk::Value operand : node.operands())
      inputs.push_back(
          emitter.Op("input", {}, {{"dtype", operand.dtype()}, {"shape", operand.shape()}}));
    emitter.Create("output", {Convolve(node, inputs)});
    *results = InlineBody(builder, body, node.operands(), node.source());
    return builder.status();
  }
};

GEARTRAIN_REGISTER_OPERATOR(DeformConv);

}  // namespace
}  // namespace geartrain::torchvision
