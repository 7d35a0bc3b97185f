// The geometry of a channels-last convolution.
#ifndef BACKENDS_CPU_STEPS_CONV_SHAPE_H_
#define BACKENDS_CPU_STEPS_CONV_SHAPE_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "geartrain/kit/region.h"

namespace geartrain::cpu {

struct ConvAxis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t input_dilation = 1;
  int64_t low = 0;

  // How much of the dilated and padded input the outputs read.
  int64_t extent() const { return (out - 1) * stride + (taps - 1) * dilation + 1; }
  bool reads_in_place() const { return input_dilation == 1 && low == 0 && extent() <= in; }
};

struct ConvShape {
  // Of a conv or a filter_gradient. Empty for other layouts, and unless it gives float32.
  static std::optional<ConvShape> Of(const Region& region);
  static std::optional<ConvShape> OfAnyType(const Region& region);

  int64_t taps() const { return filter.view.element_count() / out_channels / (channels / groups); }
  bool is_transposed() const {
    return std::ranges::any_of(axes, [](const ConvAxis& axis) { return axis.input_dilation > 1; });
  }
  double flops() const;
  // As [taps..., a group's channels, outputs].
  StridedView FilterByTaps() const;

  Access x;
  Access filter;  // Of a filter_gradient, only the view is set.
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t out_channels = 1;
  int64_t groups = 1;
  std::vector<ConvAxis> axes;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_CONV_SHAPE_H_
