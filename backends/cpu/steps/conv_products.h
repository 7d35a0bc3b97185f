// A convolution as one matrix product for each group.
#ifndef BACKENDS_CPU_STEPS_CONV_PRODUCTS_H_
#define BACKENDS_CPU_STEPS_CONV_PRODUCTS_H_

#include <cstdint>

#include "backends/cpu/steps/conv_shape.h"
#include "backends/cpu/steps/gemm.h"

namespace geartrain::cpu {

// The last axis of `depth` becomes the runs if its elements are consecutive, or else if `any_step`.
GemmGeometry GeometryOf(const ConvShape& shape, const StridedView& rows, StridedView depth,
                        bool any_step);

// The last axis of the view is the output channels, which the groups share out.
Panels PanelsByGroup(const ConvShape& shape, Access matrix, const Device& device,
                     int64_t paired_run = 0);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_CONV_PRODUCTS_H_
