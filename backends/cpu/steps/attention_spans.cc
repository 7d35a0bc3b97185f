#include "backends/cpu/steps/attention_spans.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

bool HidesKey(uint8_t keep) { return keep == 0; }
// The limit is bfloat16's lowest number. It leaves a key no weight beside a shown one, unless that
// one's score is itself about as low.
bool HidesKey(float added) { return added <= -0x1.FEp127f; }
bool HidesKey(uint16_t added) { return HidesKey(std::bit_cast<float>(uint32_t{added} << 16)); }

// From the first key that a row shows to the last. Where it shows none, `first` is `keys`.
template <typename T>
KeySpan ShownKeys(const T* row, int64_t keys) {
  const auto repeats = [&](int64_t from, int64_t count) {
    return std::memcmp(row + from, row + from + 1, count * sizeof(T)) == 0;
  };
  // Long runs of one hiding value are passed over first.
  constexpr int64_t kLeaps[] = {512, 64, 8};
  int64_t first = 0;
  for (const int64_t leap : kLeaps) {
    while (keys - first > leap && HidesKey(row[first]) && repeats(first, leap)) first += leap;
  }
  while (first < keys && HidesKey(row[first])) ++first;
  int64_t last = keys - 1;
  for (const int64_t leap : kLeaps) {
    while (last - first > leap && HidesKey(row[last]) && repeats(last - leap, leap)) last -= leap;
  }
  while (last > first && HidesKey(row[last])) --last;
  return {first, last + 1};
}

}  // namespace

MaskSpans::MaskSpans(const std::optional<Access>& mask, bool causal, int64_t keys,
                     const Device& device)
    : mask_(mask), causal_(causal), keys_(keys) {
  if (!mask_) return;
  StridedView& view = mask_->view;
  for (int axis = 0; axis < 3; ++axis) {
    if (view.strides[axis] == 0) view.sizes[axis] = 1;
  }
  rows_ = view.element_count() / keys_;
  threads_ = device.ThreadsForElements(view.element_count() / 16);
}

void MaskSpans::Scan(const void* const* operands, KeySpan* table) const {
  if (!mask_) return;
  const StridedView& view = mask_->view;
  const void* data = operands[mask_->operand];
  ParallelRanges(threads_, rows_, [&](int64_t first, int64_t last, int /*thread*/) {
    for (int64_t row = first; row < last; ++row) {
      const int64_t head = row / view.sizes[2];
      const int64_t at = view.offset + head / view.sizes[1] * view.strides[0] +
                         head % view.sizes[1] * view.strides[1] +
                         row % view.sizes[2] * view.strides[2];
      if (mask_->dtype == GT_BOOL) {
        table[row] = ShownKeys(static_cast<const uint8_t*>(data) + at, keys_);
      } else if (mask_->dtype == GT_BF16) {
        table[row] = ShownKeys(static_cast<const uint16_t*>(data) + at, keys_);
      } else {
        table[row] = ShownKeys(static_cast<const float*>(data) + at, keys_);
      }
    }
  });
}

KeySpan MaskSpans::Of(const KeySpan* table, int64_t batch, int64_t first_head, int64_t heads,
                      int64_t first_query, int64_t queries) const {
  const auto visible = [&](int64_t query) { return causal_ ? std::min(keys_, query + 1) : keys_; };
  if (!mask_) return {0, visible(first_query + queries - 1)};
  const sdk::Ints& sizes = mask_->view.sizes;
  const auto index = [&](int axis, int64_t place) { return sizes[axis] == 1 ? 0 : place; };
  KeySpan all = {keys_, 0};
  for (int64_t head = 0; head < (sizes[1] == 1 ? 1 : heads); ++head) {
    const KeySpan* rows =
        table + (index(0, batch) * sizes[1] + index(1, first_head + head)) * sizes[2];
    for (int64_t query = first_query; query < first_query + queries; ++query) {
      KeySpan span = rows[index(2, query)];
      span.end = std::min(span.end, visible(query));
      if (span.count() <= 0) {
        if (mask_->dtype == GT_BOOL) continue;
        // Keys that all have the lowest number share the weight.
        span = {0, visible(query)};
      }
      all = {std::min(all.first, span.first), std::max(all.end, span.end)};
    }
  }
  return all.count() > 0 ? all : KeySpan{0, 1};
}

}  // namespace geartrain::cpu
