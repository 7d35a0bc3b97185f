#include "backends/cpu/steps/rounded_image.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {

std::optional<RoundedImage> RoundedImage::Plan(const Access& x, const std::vector<ConvAxis>& axes,
                                               const Device& device) {
  const StridedView& view = x.view;
  if (view.sizes.back() > 1 && view.strides.back() != 1) return std::nullopt;
  RoundedImage image;
  image.x_ = x;
  image.round_ = device.integer.round;
  const int64_t leading = view.rank() - 1 - std::ssize(axes);
  sdk::Ints sizes;
  double pixels = 1;
  for (int64_t i = 0; i < view.rank() - 1; ++i) {
    ConvAxis axis = i < leading ? ConvAxis{view.sizes[i], view.sizes[i]} : axes[i - leading];
    if (axis.input_dilation != 1) return std::nullopt;
    int64_t stride = view.strides[i];
    // Pixels that no window covers are left out.
    if (axis.taps == 1 && axis.low == 0) {
      axis.in = CeilDiv(axis.in, axis.stride);
      stride *= std::exchange(axis.stride, 1);
    }
    sizes.push_back(axis.extent());
    pixels *= static_cast<double>(axis.extent());
    image.windows_.sizes.push_back(axis.out);
    image.windows_.strides.push_back(axis.stride);
    image.taps_.sizes.push_back(axis.taps);
    image.taps_.strides.push_back(axis.dilation);

    // Longer lines are rounded with less overhead.
    const Axis next = {axis.extent(), axis.low, axis.in, stride};
    const auto is_plain = [](const Axis& a) { return a.low == 0 && a.size == a.input_size; };
    Axis* last = image.axes_.empty() ? nullptr : &image.axes_.back();
    if (last != nullptr && is_plain(*last) && is_plain(next) &&
        last->input_stride == next.size * stride) {
      *last = {last->size * next.size, 0, last->size * next.size, stride};
    } else {
      image.axes_.push_back(next);
    }
  }
  if (pixels * static_cast<double>(view.sizes.back() + kChunk) > 0x1p48) return std::nullopt;
  const StridedView packed = StridedView::Packed(sizes);
  for (size_t i = 0; i < sizes.size(); ++i) {
    image.windows_.strides[i] *= packed.strides[i];
    image.taps_.strides[i] *= packed.strides[i];
  }
  image.pixel_count_ = packed.element_count();
  image.threads_ = device.ThreadsForElements(image.pixel_count_ * view.sizes.back());
  return image;
}

void RoundedImage::Write(const void* const* operands, Rounding rounding, int64_t pixel_bytes,
                         std::byte* image) const {
  const auto* x = static_cast<const std::byte*>(operands[x_.operand]);
  const int64_t length = axes_.back().size;
  rounding.x_is_int8 = x_.dtype == GT_I8;
  rounding.row_stride = axes_.back().input_stride;
  rounding.length = x_.view.sizes.back();
  ParallelRanges(threads_, pixel_count_, [&](int64_t first, int64_t last, int /*thread*/) {
    Rounding of_line = rounding;
    for (int64_t line = first / length; line * length < last; ++line) {
      of_line.rounded = image + line * length * pixel_bytes;
      WriteLine(x, line, std::max<int64_t>(first - line * length, 0),
                std::min(last - line * length, length), of_line, pixel_bytes);
    }
  });
}

void RoundedImage::WriteLine(const std::byte* x, int64_t line, int64_t first, int64_t last,
                             Rounding rounding, int64_t pixel_bytes) const {
  const Axis& along = axes_.back();
  const int64_t begin = std::clamp(along.low, first, last);
  int64_t end = std::clamp(along.low + along.input_size, first, last);
  int64_t position = x_.view.offset + (begin - along.low) * along.input_stride;
  for (auto axis = axes_.rbegin() + 1; axis != axes_.rend(); line /= axis->size, ++axis) {
    const int64_t place = line % axis->size - axis->low;
    if (place < 0 || place >= axis->input_size) end = begin;
    position += place * axis->input_stride;
  }
  std::memset(rounding.rounded + first * pixel_bytes, 0, (begin - first) * pixel_bytes);
  std::memset(rounding.rounded + end * pixel_bytes, 0, (last - end) * pixel_bytes);
  if (begin == end) return;
  rounding.x = x + position * (rounding.x_is_int8 ? 1 : 4);
  rounding.rows = end - begin;
  rounding.rounded += begin * pixel_bytes;
  round_(rounding);
}

}  // namespace geartrain::cpu
