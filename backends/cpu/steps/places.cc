#include "backends/cpu/steps/places.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace geartrain::cpu {

Places::Places(sdk::Node node, std::span<const Access> indices, const sdk::Ints& moved_sizes)
    : wrap_(node.GetFlag("wrap")) {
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
}

void Places::Prepare() {
  for (Index& index : indices_)
    index.run_starts = OffsetTable(index.view.Axes(0, index.view.rank() - 1));
}

sdk::Status Places::Find(const void* const* operands, int64_t* places) const {
  std::fill_n(places, count_, 0);
  for (const Index& index : indices_) {
    const auto* values = static_cast<const int64_t*>(operands[index.operand]) + index.view.offset;
    const int64_t size = index.size;
    const int64_t stride = index.stride;
    const int64_t lowest = wrap_ ? -size : 0;
    const int64_t length = index.view.sizes.back();
    const int64_t step = index.view.strides.back();
    int64_t* place = places;
    for (const int64_t start : index.run_starts) {
      for (int64_t i = 0; i < length; ++i) {
        const int64_t value = values[start + i * step];
        if (value >= size || value < lowest) {
          return {GT_OUT_OF_RANGE,
                  absl::StrCat("index ", value, " is out of range for an axis of size ", size)};
        }
        *place++ += (value < 0 ? value + size : value) * stride;
      }
    }
  }
  return {};
}

}  // namespace geartrain::cpu
