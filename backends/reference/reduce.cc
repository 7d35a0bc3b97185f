// Reductions over axes and over windows.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "backends/reference/combiner.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"

namespace geartrain::reference {
namespace {

// Combines the elements that `loop` visits as its first tensor into those it visits as its second.
template <typename Lane>
void Accumulate(const Combiner<Lane>& combine, const Loop& loop, gt_dtype dtype, const void* x,
                int64_t offset, Lane* totals) {
  loop.ForEachRun(kRunLength, [&](const Offsets& at, const Axis& run) {
    Lane lanes[kRunLength];
    Load(dtype, x, {offset + at[0], run.size, run.strides[0]}, lanes);
    for (int64_t i = 0; i < run.size; ++i) {
      Lane& total = totals[at[1] + i * run.strides[1]];
      total = combine(total, lanes[i]);
    }
  });
}

template <typename Lane>
Kernel MakeReduce(sdk::Node node) {
  const Ints sizes = node.operand(0).sizes();
  const gt_dtype dtype = node.result().dtype();
  const int64_t count = node.result().element_count();
  const Loop loop(sizes, {Strides(sizes), Strides(node.result().sizes())});
  const Combiner<Lane> combine(node.GetString("kind"), dtype);
  const int64_t terms = Product(sizes) / count;
  const auto divisor = static_cast<Lane>(node.GetString("kind") == "mean" ? terms : 1);

  Kernel kernel;
  const size_t slot = kernel.Reserve({count});
  kernel.flops = static_cast<double>(Product(sizes));
  kernel.run = [=](const Call& call) {
    Lane* totals = call.Scratch<Lane>(slot);
    std::fill_n(totals, count, combine.identity());
    Accumulate(combine, loop, dtype, call.operands[0], 0, totals);
    for (int64_t i = 0; i < count; ++i) totals[i] /= divisor;
    Store(dtype, call.results[0], {0, count}, totals);
    return absl::OkStatus();
  };
  return kernel;
}

// How a window slides along one axis.
struct Slide {
  // The part of the window at `position` that lies inside the operand, as indices along the axis.
  Run Inside(int64_t position) const {
    const int64_t start = position * stride - low;
    if (start >= size) return {};
    const int64_t first = start < 0 ? (-start - 1) / dilation + 1 : 0;
    const int64_t end = std::min(window, (size - 1 - start) / dilation + 1);
    if (first >= end) return {};
    return {start + first * dilation, end - first, end - first > 1 ? dilation : 0};
  }

  int64_t size;
  int64_t window;
  int64_t stride;
  int64_t dilation;
  int64_t low;
};

template <typename Lane>
Kernel MakeWindowReduce(sdk::Node node) {
  const Ints sizes = node.operand(0).sizes();
  const Ints strides = Strides(sizes);
  const Ints result_sizes = node.result().sizes();
  const Ints result_strides = Strides(result_sizes);
  const gt_dtype dtype = node.result().dtype();
  const int64_t count = Product(result_sizes);
  const Combiner<Lane> combine(node.GetString("kind"), dtype);

  Kernel kernel;
  kernel.flops = static_cast<double>(count);
  std::vector<Slide> slides;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    slides.push_back({sizes[axis], node.GetInts("window")[axis], node.GetInts("strides")[axis],
                      node.GetInts("dilations")[axis], node.GetInts("low")[axis]});
    kernel.flops *= static_cast<double>(slides.back().window);
  }
  kernel.run = [=](const Call& call) {
    for (int64_t element = 0; element < count; ++element) {
      Loop window;
      int64_t offset = 0;
      for (size_t axis = 0; axis < slides.size(); ++axis) {
        const int64_t position =
            result_sizes[axis] == 1 ? 0 : element / result_strides[axis] % result_sizes[axis];
        const Run inside = slides[axis].Inside(position);
        offset += inside.offset * strides[axis];
        window.Append({inside.count, {inside.stride * strides[axis]}});
      }
      Lane total = combine.identity();
      Accumulate(combine, window, dtype, call.operands[0], offset, &total);
      Store(dtype, call.results[0], {element, 1}, &total);
    }
    return absl::OkStatus();
  };
  return kernel;
}

}  // namespace

Kernel Reduce(sdk::Node node) {
  return sdk::IsFloat(node.result().dtype()) ? MakeReduce<double>(node) : MakeReduce<int64_t>(node);
}

Kernel WindowReduce(sdk::Node node) {
  return sdk::IsFloat(node.result().dtype()) ? MakeWindowReduce<double>(node)
                                             : MakeWindowReduce<int64_t>(node);
}

}  // namespace geartrain::reference
