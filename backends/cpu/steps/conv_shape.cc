#include "backends/cpu/steps/conv_shape.h"

#include <cstddef>
#include <numeric>

namespace geartrain::cpu {

std::optional<ConvShape> ConvShape::Of(const Region& region) {
  return region.anchor().result().dtype() == GT_F32 ? OfAnyType(region) : std::nullopt;
}

std::optional<ConvShape> ConvShape::OfAnyType(const Region& region) {
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.AnchorOperands();
  if (!operands || !node.GetFlag("channels_last")) return std::nullopt;
  ConvShape shape{(*operands)[0], (*operands)[1]};
  const bool is_gradient = node.Is("filter_gradient");
  if (is_gradient) shape.filter = {.view = StridedView::Packed(node.result().sizes())};
  const sdk::Ints out_sizes = (is_gradient ? node.operand(1) : node.result()).sizes();
  shape.batch = out_sizes[0];
  shape.channels = shape.x.view.sizes.back();
  shape.out_channels = out_sizes.back();
  shape.groups = node.GetInt("groups");
  const sdk::Ints strides = node.GetInts("strides");
  const sdk::Ints dilations = node.GetInts("dilations");
  const sdk::Ints input_dilations = node.GetInts("input_dilations");
  const sdk::Ints low = node.GetInts("low");
  for (size_t i = 0; i < strides.size(); ++i) {
    ConvAxis axis{shape.x.view.sizes[i + 1], out_sizes[i + 1], shape.filter.view.sizes[i + 2]};
    // Distances that are never stepped are left at 1, where they cannot overflow an offset.
    if (axis.out > 1) axis.stride = strides[i];
    if (axis.taps > 1) axis.dilation = dilations[i];
    if (axis.in > 1) axis.input_dilation = input_dilations[i];
    axis.low = low[i];
    shape.axes.push_back(axis);
  }
  return shape;
}

StridedView ConvShape::FilterByTaps() const {
  sdk::Ints permutation(filter.view.rank() - 2);
  std::iota(permutation.begin(), permutation.end(), 2);
  permutation.insert(permutation.end(), {1, 0});
  return filter.view.Transposed(permutation);
}

double ConvShape::flops() const {
  double flops =
      2.0 * static_cast<double>(batch) * static_cast<double>(filter.view.element_count());
  for (const ConvAxis& axis : axes) flops *= static_cast<double>(axis.out);
  return flops;
}

}  // namespace geartrain::cpu
