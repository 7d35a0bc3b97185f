#include "backends/cpu/steps/conv_products.h"

namespace geartrain::cpu {

GemmGeometry GeometryOf(const ConvShape& shape, const StridedView& rows, StridedView depth,
                        bool any_step) {
  GemmGeometry geometry{rows};
  depth = depth.Collapsed();
  const bool has_runs =
      depth.rank() > 0 && (depth.strides.back() == 1 || (any_step && depth.strides.back() > 0));
  geometry.run_length = has_runs ? depth.sizes.back() : 1;
  geometry.step = has_runs ? depth.strides.back() : 1;
  geometry.accumulates = geometry.step != 1;
  geometry.runs = depth.Axes(0, depth.rank() - (has_runs ? 1 : 0));
  geometry.out_cols = shape.out_channels;
  for (int64_t group = 0; group < shape.groups; ++group) {
    geometry.products.push_back({group * (shape.channels / shape.groups), group, 0,
                                 group * (shape.out_channels / shape.groups)});
  }
  return geometry;
}

Panels PanelsByGroup(const ConvShape& shape, Access matrix, const Device& device,
                     int64_t paired_run) {
  const int64_t cols = matrix.view.sizes.back() /= shape.groups;
  const StridedView groups = {{shape.groups}, {cols * matrix.view.strides.back()}};
  return {matrix, groups.Positions(), device, paired_run};
}

}  // namespace geartrain::cpu
