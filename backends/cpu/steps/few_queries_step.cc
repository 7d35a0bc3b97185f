// Attention for a few queries, as in generating a token. Keys and values are read where they lie,
// once for all the heads of their group, and threads take ranges of them.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/attention_blocks.h"
#include "backends/cpu/steps/attention_views.h"

namespace geartrain::cpu {
namespace {

class FewQueriesStep : public AttentionBlocks {
 public:
  FewQueriesStep(sdk::Node node, const std::vector<Access>& operands, StridedView out,
                 const Device& device)
      : AttentionBlocks(node, operands, device),
        out_(std::move(out)),
        attend_(device.attend),
        groups_(k_.view.sizes[0] * k_.view.sizes[1]),
        group_rows_(heads_ / k_.view.sizes[1] * queries_),
        partial_floats_(KeyRange::kValues + v_.view.sizes[3]),
        threads_(device.ThreadsForElements(k_.view.element_count() / 2)) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const int64_t keys = KeysInUse(operands);
    const int64_t ranges = RangesFor(keys);
    auto* partials = static_cast<float*>(workspace);
    ParallelFor(
        keys < kFewestKeys ? 1 : threads_, groups_ * ranges, [&](int64_t task, int /*thread*/) {
          const int64_t range = task % ranges;
          Attend(operands, task / ranges, keys * range / ranges, keys * (range + 1) / ranges,
                 partials + task * group_rows_ * partial_floats_);
        });
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t row = 0; row < group_rows_; ++row) {
        const Block at = PlaceOf(group, row);
        Join(
            partials + (group * ranges * group_rows_ + row) * partial_floats_, ranges,
            static_cast<float*>(results[0]) + RowPosition(out_, at.batch, at.head, at.first_query));
      }
    }
    return {};
  }
  const char* kernel() const override { return "few_queries_attention"; }
  size_t workspace_bytes() const override {
    return AlignedBytes(groups_ * MostRanges() * group_rows_ * partial_floats_);
  }
  double flops() const override {
    return 2.0 * static_cast<double>(q_.view.element_count() + out_.element_count()) *
           static_cast<double>(keys_);
  }

 private:
  // In a range that is only there to give threads equal shares.
  static constexpr int64_t kFewestKeys = 16;

  int64_t MostRanges() const { return CeilDiv(keys_, KeyRange::kMostKeys) + threads_; }
  int64_t RangesFor(int64_t keys) const {
    int64_t ranges = CeilDiv(keys, KeyRange::kMostKeys);
    while (groups_ * ranges % threads_ != 0 && (ranges + 1) * kFewestKeys <= keys) ++ranges;
    return ranges;
  }

  // Groups are counted through the whole batch.
  Block PlaceOf(int64_t group, int64_t row) const {
    const int64_t head = (group * group_rows_ + row) / queries_;
    return {head / heads_, head % heads_, row % queries_, 1};
  }

  // The unused end of a cache costs nothing.
  int64_t KeysInUse(const void* const* operands) const {
    const int64_t keys = causal_ ? std::min(keys_, queries_) : keys_;
    if (!mask_ || mask_->dtype != GT_BOOL) return keys;
    const auto distinct = [&](int axis) {
      return mask_->view.strides[axis] == 0 ? 1 : mask_->view.sizes[axis];
    };
    int64_t shown = 1;
    for (int64_t batch = 0; batch < distinct(0); ++batch) {
      for (int64_t head = 0; head < distinct(1); ++head) {
        for (int64_t query = 0; query < distinct(2); ++query)
          shown = ShownKeys(
              static_cast<const uint8_t*>(RowsOf(*mask_, operands, batch, head, query).data), shown,
              keys);
      }
    }
    return shown;
  }

  void Attend(const void* const* operands, int64_t group, int64_t first, int64_t last,
              float* partials) const {
    const auto floats = [&](const Access& x, int64_t batch, int64_t head, int64_t row) {
      return static_cast<const float*>(RowsOf(x, operands, batch, head, row).data);
    };
    const int64_t batch = group / k_.view.sizes[1];
    KeyRange range = {.rows = group_rows_,
                      .scale = scale_,
                      .count = last - first,
                      .keys = floats(k_, batch, group % k_.view.sizes[1], first),
                      .key_stride = k_.view.strides[2],
                      .key_length = k_.view.sizes[3],
                      .values = floats(v_, batch, group % k_.view.sizes[1], first),
                      .value_stride = v_.view.strides[2],
                      .value_length = v_.view.sizes[3],
                      .partials = partials};
    for (int64_t i = 0; i < group_rows_; ++i) {
      const Block at = PlaceOf(group, i);
      KeyRange::Row& row = range.row[i];
      row.query = floats(q_, batch, at.head, at.first_query);
      row.visible = (causal_ ? std::clamp(at.first_query + 1, first, last) : last) - first;
      if (!mask_) continue;
      const void* mask = RowsOf(*mask_, operands, batch, at.head, at.first_query).data;
      if (mask_->dtype == GT_BOOL) {
        row.keep = static_cast<const uint8_t*>(mask) + first;
      } else {
        row.added = static_cast<const float*>(mask) + first;
      }
    }
    attend_(range);
  }

  // Brings one row's ranges to a common largest score.
  void Join(const float* partials, int64_t ranges, float* out) const {
    constexpr float kHidden = -std::numeric_limits<float>::infinity();
    const int64_t stride = group_rows_ * partial_floats_;
    const int64_t length = v_.view.sizes[3];
    float largest = kHidden;
    for (int64_t i = 0; i < ranges; ++i)
      largest = std::max(largest, partials[i * stride + KeyRange::kLargest]);
    std::fill_n(out, length, 0.0f);
    float sum = 0;
    for (int64_t i = 0; i < ranges; ++i, partials += stride) {
      const float own = partials[KeyRange::kLargest];
      const float weight = own == kHidden ? 0 : std::exp(own - largest);
      sum += weight * partials[KeyRange::kSum];
      for (int64_t k = 0; k < length; ++k) out[k] += weight * partials[KeyRange::kValues + k];
    }
    rows_.scale(out, sum == 0 ? 0 : 1 / sum, length, out);
  }

  StridedView out_;
  KeyRangeKernel attend_;
  int64_t groups_;
  int64_t group_rows_;
  int64_t partial_floats_;
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanFewQueries(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = AttentionBlocks::ReadOperands(region);
  std::optional<StridedView> out = AttentionOutput(region);
  if (!operands || !out || !HasConsecutiveRows(*out)) return nullptr;
  const StridedView& q = (*operands)[0].view;
  const StridedView& k = (*operands)[1].view;
  // Otherwise it pays to pack the keys.
  const int64_t rows = q.sizes[1] / k.sizes[1] * q.sizes[2];
  if (rows > KeyRange::kMostRows || k.sizes[2] < 4 * q.sizes[2] || !HasConsecutiveRows(k) ||
      !HasConsecutiveRows((*operands)[2].view))
    return nullptr;
  return std::make_unique<FewQueriesStep>(region.anchor(), *operands, *std::move(out), device);
}

}  // namespace geartrain::cpu
