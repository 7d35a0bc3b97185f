#include "backends/cpu/steps/padded_image.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace geartrain::cpu {

std::optional<PaddedImage> PaddedImage::Plan(const ConvShape& shape, const Device& device) {
  PaddedImage image;
  image.x_ = shape.x;
  image.view_ = shape.x.view;
  const bool consecutive_channels = shape.channels == 1 || shape.x.view.strides.back() == 1;
  const bool in_place =
      consecutive_channels && std::ranges::all_of(shape.axes, &ConvAxis::reads_in_place);
  if (!in_place && !image.PlanCopy(shape, device)) return std::nullopt;
  image.pixels_ = image.view_.Axes(0, 1);
  for (size_t i = 0; i < shape.axes.size(); ++i) {
    const ConvAxis& axis = shape.axes[i];
    image.pixels_.sizes.push_back(axis.out);
    image.pixels_.strides.push_back(image.view_.strides[i + 1] * axis.stride);
    image.window_.sizes.push_back(axis.taps);
    image.window_.strides.push_back(image.view_.strides[i + 1] * axis.dilation);
  }
  image.window_.sizes.push_back(shape.channels / shape.groups);
  image.window_.strides.push_back(1);
  return image;
}

bool PaddedImage::PlanCopy(const ConvShape& shape, const Device& device) {
  const int64_t rank = shape.x.view.rank();
  sdk::Ints sizes = shape.x.view.sizes;
  sdk::Ints kept = sizes;
  sdk::Ints source_starts(rank, 0);
  sdk::Ints starts(rank, 0);
  sdk::Ints steps(rank, 1);
  double elements = static_cast<double>(shape.batch * shape.channels);
  for (int64_t i = 1; i < rank - 1; ++i) {
    const ConvAxis& axis = shape.axes[i - 1];
    sizes[i] = axis.extent();
    steps[i] = axis.input_dilation;
    source_starts[i] = axis.low < 0 ? CeilDiv(-axis.low, steps[i]) : 0;
    starts[i] = axis.low + source_starts[i] * steps[i];
    kept[i] = std::min(axis.in - source_starts[i], CeilDiv(sizes[i] - starts[i], steps[i]));
    elements *= static_cast<double>(sizes[i]);
    if (kept[i] <= 0) return false;
  }
  if (elements > 0x1p48) return false;

  view_ = StridedView::Packed(sizes);
  PlanZeros(starts, kept, steps, device);
  Access source = shape.x;
  source.view = source.view.Sliced(source_starts, kept, sdk::Ints(rank, 1));
  copy_ = Loop::Plan(Expression::CopyOf(source), view_.Sliced(starts, kept, steps), device);
  return copy_.has_value();
}

// Clears the borders alone, unless dilation leaves holes everywhere.
void PaddedImage::PlanZeros(const sdk::Ints& starts, const sdk::Ints& kept, const sdk::Ints& steps,
                            const Device& device) {
  const auto clear = [&](int64_t axis, int64_t first, int64_t last) {
    if (first >= last) return;
    StridedView part = view_;
    part.offset = first * part.strides[axis];
    part.sizes[axis] = last - first;
    const Access zero{0, x_.dtype, StridedView().BroadcastTo(part.sizes)};
    if (auto loop = Loop::Plan(Expression::CopyOf(zero), part, device))
      zeros_.push_back(*std::move(loop));
  };
  if (std::ranges::max(steps) > 1) return clear(0, 0, view_.sizes[0]);
  for (int64_t axis = 1; axis < view_.rank() - 1; ++axis) {
    clear(axis, 0, starts[axis]);
    clear(axis, starts[axis] + kept[axis], view_.sizes[axis]);
  }
}

const void* PaddedImage::Get(const void* const* operands, void* workspace) const {
  if (!copy_) return TileAt(x_, operands[x_.operand], x_.view.offset).data;
  alignas(double) static constexpr std::byte kZero[sizeof(double)] = {};
  const void* const zero = kZero;
  for (const Loop& loop : zeros_) loop.Run(&zero, workspace, nullptr);
  copy_->Run(operands, workspace, nullptr);
  return workspace;
}

}  // namespace geartrain::cpu
