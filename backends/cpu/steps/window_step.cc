// Reductions over windows, and the gradient of their maximum.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// Vectors run along the trailing axes that have no window, which are the channels after the layout
// pass, or else along neighbouring windows.
class WindowStep : public Step {
 public:
  WindowStep(sdk::Node node, const std::vector<Access>& operands, const Device& device)
      : kind_(node.GetString("kind") == "max" ? Reduction::kMax : Reduction::kSum),
        x_(operands[0]),
        kernels_(device.rows),
        combiner_(*FindCombiner(device.isa, node.GetString("kind"), x_.dtype)) {
    if (node.Is("window_scatter")) shares_ = operands[1];
    const Access& x = x_;
    const sdk::Value windows = shares_ ? node.operand(1) : node.result();
    const sdk::Ints out_sizes = windows.sizes();
    const sdk::Ints window = node.GetInts("window");
    const sdk::Ints strides = node.GetInts("strides");
    const sdk::Ints dilations = node.GetInts("dilations");
    const sdk::Ints low = node.GetInts("low");
    for (int64_t axis = 0; axis < x.view.rank(); ++axis) {
      axes_.push_back({x.view.sizes[axis], x.view.strides[axis], out_sizes[axis], window[axis],
                       strides[axis], dilations[axis], low[axis]});
      max_taps_ *= std::min(window[axis], x.view.sizes[axis]);
    }
    for (; !axes_.empty() && axes_.back().IsIdentity(); axes_.pop_back()) run_ *= axes_.back().size;
    if (!axes_.empty()) place_stride_ = axes_.back().stride * run_;
    places_ = windows.element_count() / run_;
    for (size_t i = 0; i < axes_.size() && axes_[i].IsIdentity(); ++i) images_ *= axes_[i].size;
    threads_ = device.ThreadsForFlops(16 * WindowStep::flops());
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* out = static_cast<float*>(results[0]);
    auto* taps = static_cast<int64_t*>(workspace);
    if (shares_) {
      Scatter(x_.Floats(operands), shares_->Floats(operands), out, taps);
    } else if (x_.dtype == GT_F32 && run_ > 1) {
      ReduceChannels(x_.Floats(operands), out, taps);
    } else {
      ReduceNeighbours(StartOf(x_, operands), results[0], taps);
    }
    return {};
  }
  const char* kernel() const override { return shares_ ? "window_scatter" : "window_reduce"; }
  size_t workspace_bytes() const override { return threads_ * TapsPerThread() * sizeof(int64_t); }
  double flops() const override {
    return static_cast<double>(places_ * run_) * static_cast<double>(max_taps_);
  }

 private:
  struct Axis {
    int64_t size, element_stride, out_size, window, stride, dilation, low;
    bool IsIdentity() const { return window == 1 && stride == 1 && low == 0 && out_size == size; }
  };

  // Calls visit(place, shift, count) for these windows, whose elements are at shift + taps[i].
  template <typename Visit>
  void ForEachWindow(int64_t first, int64_t last, int64_t* taps, const Visit& visit) const {
    for (int64_t place = first; place < last;) {
      const int64_t count = ListTaps(place, taps);
      const int64_t end = std::min(last, place + PlacesWithSameTaps(place));
      for (int64_t shift = 0; place < end; ++place, shift += place_stride_)
        visit(place, shift, count);
    }
  }

  void ReduceChannels(const float* x, float* out, int64_t* all_taps) const {
    ParallelRanges(threads_, places_, [&](int64_t first, int64_t last, int thread) {
      int64_t* taps = all_taps + thread * TapsPerThread();
      ForEachWindow(first, last, taps, [&](int64_t place, int64_t shift, int64_t count) {
        kernels_.reduce_rows(kind_, x + shift, taps, count, run_, out + place * run_);
      });
    });
  }

  void ReduceNeighbours(const void* x, void* out, int64_t* all_taps) const {
    const bool adjacent = place_stride_ == run_;
    ParallelRanges(threads_, places_, [&](int64_t place, int64_t last, int thread) {
      int64_t* taps = all_taps + thread * TapsPerThread();
      while (place < last) {
        const int64_t count = ListTaps(place, taps);
        const int64_t alike =
            run_ == 1 || adjacent ? std::min(last - place, PlacesWithSameTaps(place)) : 1;
        combiner_.reduce_windows(x, taps, count, run_ == 1 ? place_stride_ : 1, alike * run_,
                                 Advance(out, place * run_, x_.dtype));
        place += alike;
      }
    });
  }

  // Windows overlap, so each image has one thread.
  void Scatter(const float* x, const float* shares, float* out, int64_t* all_taps) const {
    const int64_t size = x_.view.element_count() / images_;
    const int64_t places = places_ / images_;
    ParallelFor(threads_, images_, [&](int64_t image, int thread) {
      int64_t* taps = all_taps + thread * TapsPerThread();
      std::fill_n(out + image * size, size, 0.0f);
      ForEachWindow(image * places, (image + 1) * places, taps,
                    [&](int64_t place, int64_t shift, int64_t count) {
                      kernels_.add_to_largest(x + shift, taps, count, shares + place * run_, run_,
                                              out + shift);
                    });
    });
  }

  // Threads keep to cache lines of their own.
  int64_t TapsPerThread() const { return RoundUp(max_taps_, 16); }

  // Along the last axis, windows that touch no padding differ only by a shift.
  int64_t PlacesWithSameTaps(int64_t place) const {
    if (axes_.empty()) return 1;
    const Axis& axis = axes_.back();
    const int64_t start = place % axis.out_size * axis.stride - axis.low;
    const int64_t room = axis.size - 1 - (start + (axis.window - 1) * axis.dilation);
    return start < 0 || room < 0 ? 1 : room / axis.stride + 1;
  }

  // Writes the offsets of the window's elements that are not padding, and gives their number.
  int64_t ListTaps(int64_t place, int64_t* taps) const {
    int64_t count = 1;
    taps[0] = 0;
    for (auto axis = axes_.rbegin(); axis != axes_.rend(); ++axis) {
      int64_t start = place % axis->out_size * axis->stride - axis->low;
      place /= axis->out_size;
      const int64_t end = std::min(start + (axis->window - 1) * axis->dilation + 1, axis->size);
      if (start < 0) start += RoundUp(-start, axis->dilation);
      if (start >= end) return 0;
      const int64_t inner = count;
      for (int64_t i = 0; i < inner; ++i) taps[i] += start * axis->element_stride;
      for (int64_t step = axis->dilation; step < end - start; step += axis->dilation) {
        for (int64_t i = 0; i < inner; ++i) taps[count++] = taps[i] + step * axis->element_stride;
      }
    }
    return count;
  }

  Reduction kind_;
  Access x_;
  std::optional<Access> shares_;
  RowKernels kernels_;
  const Combiner& combiner_;
  std::vector<Axis> axes_;
  int64_t run_ = 1;
  int64_t max_taps_ = 1;
  int64_t place_stride_ = 0;
  int64_t places_;
  int64_t images_ = 1;  // Along the leading axes that have no window.
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanWindows(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  const gt_dtype dtype = region.result().dtype();
  const sdk::Node node = region.anchor();
  if (!operands || FindCombiner(device.isa, node.GetString("kind"), dtype) == nullptr ||
      (dtype != GT_F32 && node.Is("window_scatter")))
    return nullptr;
  return std::make_unique<WindowStep>(node, *operands, device);
}

}  // namespace geartrain::cpu
