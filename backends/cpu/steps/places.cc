#include "backends/cpu/steps/places.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {

Places::Places(sdk::Node node, std::span<const Access> indices, const sdk::Ints& moved_sizes,
               const Device& device)
    : add_offsets_(IndexKernelsFor(device.isa).add_offsets), wrap_(node.GetFlag("wrap")) {
  const StridedView table = StridedView::Packed(node.operand(0).sizes());
  const int64_t axis = node.GetInt("axis");
  const int64_t end = axis + std::ssize(indices);
  const sdk::Ints shape(moved_sizes.begin() + axis, moved_sizes.end() - (table.rank() - end));
  for (int64_t i = axis; i < end; ++i) {
    StridedView view = indices[i - axis].view.BroadcastTo(shape).Collapsed();
    if (view.rank() == 0) view = view.BroadcastTo({1});
    indices_.push_back(
        {indices[i - axis].operand, std::move(view), table.sizes[i], table.strides[i]});
  }
  outer_ = table.Axes(0, axis).element_count();
  count_ = indices_[0].view.element_count();
  row_ = table.Axes(end, table.rank()).element_count();
  slab_ = table.element_count() / outer_;
  threads_ = device.ThreadsForElements(count_);
}

void Places::Prepare() {
  for (Index& index : indices_)
    index.run_starts = OffsetTable(index.view.Axes(0, index.view.rank() - 1));
}

sdk::Status Places::Find(const void* const* operands, int64_t* places) const {
  constexpr int64_t kBlock = 2048;
  std::atomic<bool> valid = true;
  ParallelRanges(threads_, CeilDiv(count_, kBlock), [&](int64_t first, int64_t last, int) {
    for (int64_t start = first * kBlock; start < last * kBlock; start += kBlock) {
      const int64_t end = std::min(start + kBlock, count_);
      std::fill(places + start, places + end, 0);
      for (const Index& index : indices_) {
        if (!AddOffsets(index, operands, start, end, places)) valid = false;
      }
    }
  });
  return valid ? sdk::Status() : FirstFault(operands);
}

bool Places::AddOffsets(const Index& index, const void* const* operands, int64_t first,
                        int64_t last, int64_t* places) const {
  const auto* values = static_cast<const int64_t*>(operands[index.operand]) + index.view.offset;
  const int64_t length = index.view.sizes.back();
  const int64_t step = index.view.strides.back();
  bool valid = true;
  for (int64_t run = first / length; first < last; ++run) {
    const int64_t count = std::min(last, (run + 1) * length) - first;
    const IndexRun indices = {values + index.run_starts[run] + (first - run * length) * step, step,
                              count, index.size, wrap_};
    valid = add_offsets_(indices, index.stride, places + first) && valid;
    first += count;
  }
  return valid;
}

sdk::Status Places::FirstFault(const void* const* operands) const {
  for (const Index& index : indices_) {
    const auto* values = static_cast<const int64_t*>(operands[index.operand]) + index.view.offset;
    for (const int64_t start : index.run_starts) {
      for (int64_t i = 0; i < index.view.sizes.back(); ++i) {
        const int64_t value = values[start + i * index.view.strides.back()];
        if (value >= index.size || value < (wrap_ ? -index.size : 0))
          return OutOfRange(value, index.size);
      }
    }
  }
  return {GT_OUT_OF_RANGE, "an index was out of range, and has changed during the call"};
}

sdk::Status OutOfRange(int64_t index, int64_t size) {
  return {GT_OUT_OF_RANGE,
          absl::StrCat("index ", index, " is out of range for an axis of size ", size)};
}

}  // namespace geartrain::cpu
