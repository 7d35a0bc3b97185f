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

// The windows over a node's first operand, one for each element of a tensor of `counts`.
class Windows {
 public:
  Windows(sdk::Node node, const Ints& counts)
      : strides_(Strides(node.operand(0).sizes())),
        counts_(counts),
        count_strides_(Strides(counts)) {
    const Ints sizes = node.operand(0).sizes();
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      slides_.push_back({sizes[axis], node.GetInts("window")[axis], node.GetInts("strides")[axis],
                         node.GetInts("dilations")[axis], node.GetInts("low")[axis]});
    }
  }

  int64_t count() const { return Product(counts_); }
  double flops() const {
    auto flops = static_cast<double>(count());
    for (const Slide& slide : slides_) flops *= static_cast<double>(slide.window);
    return flops;
  }

  // Gives the offset of a window's first element, and makes `window` visit all of them from there.
  int64_t Find(int64_t element, Loop& window) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < slides_.size(); ++axis) {
      const int64_t position =
          counts_[axis] == 1 ? 0 : element / count_strides_[axis] % counts_[axis];
      const Run inside = slides_[axis].Inside(position);
      offset += inside.offset * strides_[axis];
      window.Append({inside.count, {inside.stride * strides_[axis]}});
    }
    return offset;
  }

 private:
  Ints strides_;
  Ints counts_;
  Ints count_strides_;
  std::vector<Slide> slides_;
};

template <typename Lane>
Kernel MakeWindowReduce(sdk::Node node) {
  const Windows windows(node, node.result().sizes());
  const gt_dtype dtype = node.result().dtype();
  const Combiner<Lane> combine(node.GetString("kind"), dtype);

  Kernel kernel;
  kernel.flops = windows.flops();
  kernel.run = [=](const Call& call) {
    for (int64_t element = 0, count = windows.count(); element < count; ++element) {
      Loop window;
      const int64_t offset = windows.Find(element, window);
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
  return WithLaneOf(node.result().dtype(),
                    [&]<typename Lane>(Lane) { return MakeReduce<Lane>(node); });
}

Kernel WindowScatter(sdk::Node node) {
  const Windows windows(node, node.operand(1).sizes());
  const gt_dtype dtype = node.result().dtype();
  const int64_t size = node.result().element_count();

  Kernel kernel;
  const size_t x_slot = kernel.Reserve({size});
  const size_t totals_slot = kernel.Reserve({size});
  kernel.flops = windows.flops();
  kernel.run = [=](const Call& call) {
    auto* x = call.Scratch<double>(x_slot);
    auto* totals = call.Scratch<double>(totals_slot);
    Load(dtype, call.operands[0], {0, size}, x);
    std::fill_n(totals, size, 0);
    for (int64_t element = 0, count = windows.count(); element < count; ++element) {
      Loop window;
      const int64_t offset = windows.Find(element, window);
      int64_t winner = -1;
      window.ForEach([&](const Offsets& at) {
        const int64_t place = offset + at[0];
        if (winner < 0 || x[place] > x[winner] || IsNan(x[place])) winner = place;
      });
      double share = 0;
      Load(dtype, call.operands[1], {element, 1}, &share);
      if (winner >= 0) totals[winner] += share;
    }
    Store(dtype, call.results[0], {0, size}, totals);
    return absl::OkStatus();
  };
  return kernel;
}

Kernel WindowReduce(sdk::Node node) {
  return WithLaneOf(node.result().dtype(),
                    [&]<typename Lane>(Lane) { return MakeWindowReduce<Lane>(node); });
}

}  // namespace geartrain::reference
