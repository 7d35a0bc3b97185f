// Attention for a few queries, as in generating a token. Keys and values are read where they lie,
// once for all the heads of their group, and threads take ranges of them.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/attention_blocks.h"
#include "geartrain/kit/attention.h"

namespace geartrain::cpu {
namespace {

class FewQueriesStep : public AttentionBlocks {
 public:
  FewQueriesStep(sdk::Node node, ForwardOperands read, const Device& device)
      : AttentionBlocks(node, read.operands, device),
        prologues_(std::move(read.prologues)),
        out_(std::move(read.out)),
        spans_(mask_, causal_, keys_, device),
        attend_(device.attend),
        join_(JoinKernelFor(device.isa)),
        narrow_(node.result().dtype() == GT_BF16 ? device.conversions.narrow : nullptr),
        groups_(k_.view.sizes[0] * k_.view.sizes[1]),
        members_(heads_ / k_.view.sizes[1]),
        group_rows_(members_ * queries_),
        width_(v_.view.sizes[3]),
        task_floats_(RoundUp(group_rows_ * (KeyRange::kValues + width_), 16)),
        thread_floats_(group_rows_ *
                       (KeyRange::Padded(k_.view.sizes[3]) + KeyRange::Padded(width_))),
        threads_(device.ThreadsForElements(k_.view.element_count() / 2)) {}

  sdk::Status Run(const void* const* given, void* const* results, void* workspace) const override {
    auto* const spans = static_cast<KeySpan*>(workspace);
    auto* next = static_cast<std::byte*>(workspace) + spans_.table_bytes();
    const void* const* operands = prologues_.Run(given, next);
    next += prologues_.workspace_bytes();
    float* const scratch = TakeFloats(next, threads_ * thread_floats_);
    float* const partials = TakeFloats(next, 0);

    spans_.Scan(operands, spans);
    int64_t longest = 0;
    for (int64_t group = 0; group < groups_; ++group)
      longest = std::max(longest, SpanOf(spans, group).count());
    const int64_t ranges = RangesFor(longest);
    ParallelFor(
        longest < kFewestKeys ? 1 : threads_, groups_ * ranges, [&](int64_t task, int thread) {
          const KeySpan all = SpanOf(spans, task / ranges);
          const auto bound = [&](int64_t range) {
            return all.first + std::min(all.count(), RoundUp(all.count() * range / ranges, 8));
          };
          KeyRange range =
              RangeOf(operands, task / ranges, {bound(task % ranges), bound(task % ranges + 1)});
          range.following = all.end - bound(task % ranges + 1);
          range.scratch = scratch + thread * thread_floats_;
          range.partials = partials + task * task_floats_;
          attend_(range);
        });
    for (int64_t group = 0; group < groups_; ++group)
      Join(group, partials + group * ranges * task_floats_, ranges, scratch, results[0]);
    return {};
  }
  const char* kernel() const override { return "few_queries_attention"; }
  size_t workspace_bytes() const override {
    return prologues_.workspace_bytes() + spans_.table_bytes() +
           AlignedBytes(threads_ * thread_floats_) +
           AlignedBytes(groups_ * (MostLongRanges() + threads_) * task_floats_);
  }
  double flops() const override { return ForwardFlops() + prologues_.flops(); }
  sdk::Work Skipped(const void* workspace) const noexcept override {
    const auto* spans = static_cast<const KeySpan*>(workspace);
    int64_t rows = 0;
    for (int64_t group = 0; group < groups_; ++group) rows += SpanOf(spans, group).count();
    return LeftAfter(rows * group_rows_, rows);
  }

 private:
  // In a range that is only there to give threads equal shares.
  static constexpr int64_t kFewestKeys = 16;
  // A few tasks for each thread let one help another, where they are long enough to repay a start.
  static constexpr int64_t kTasksPerThread = 6;
  static constexpr int64_t kLongRange = 512;

  int64_t MostLongRanges() const { return CeilDiv(kTasksPerThread * threads_, groups_); }
  int64_t RangesFor(int64_t keys) const {
    int64_t ranges = std::min(CeilDiv(keys, kLongRange), MostLongRanges());
    while (groups_ * ranges % threads_ != 0 && (ranges + 1) * kFewestKeys <= keys) ++ranges;
    return ranges;
  }

  // Groups are counted through the whole batch.
  int64_t BatchOf(int64_t group) const { return group / k_.view.sizes[1]; }
  int64_t FirstHeadOf(int64_t group) const { return group % k_.view.sizes[1] * members_; }
  KeySpan SpanOf(const KeySpan* spans, int64_t group) const {
    return spans_.Of(spans, BatchOf(group), FirstHeadOf(group), members_, 0, queries_);
  }

  KeyRange RangeOf(const void* const* operands, int64_t group, KeySpan keys) const {
    const int64_t batch = BatchOf(group);
    const int64_t first_head = FirstHeadOf(group);
    const auto matrix = [&](const Access& x) {
      return KeyRange::Matrix{RowsOf(x, operands, batch, GroupOf(first_head), keys.first).data,
                              x.dtype == GT_BF16, x.view.strides[2], x.view.sizes[3]};
    };
    KeyRange range = {
        .scale = scale_, .keys = matrix(k_), .values = matrix(v_), .count = keys.count()};
    for (int64_t head = first_head; head < first_head + members_; ++head) {
      for (int64_t query = 0; query < queries_; ++query) {
        KeyRange::Row& row = range.row[range.rows++];
        row.query = static_cast<const float*>(RowsOf(q_, operands, batch, head, query).data);
        row.visible =
            (causal_ ? std::clamp(query + 1, keys.first, keys.end) : keys.end) - keys.first;
        if (!mask_) continue;
        const void* mask = RowsOf(*mask_, operands, batch, head, query).data;
        if (mask_->dtype == GT_BOOL) {
          row.keep = static_cast<const uint8_t*>(mask) + keys.first;
        } else {
          row.added = static_cast<const float*>(mask) + keys.first;
        }
      }
    }
    return range;
  }

  void Join(int64_t group, const float* partials, int64_t ranges, float* spare,
            void* result) const {
    const int64_t first_head = FirstHeadOf(group);
    for (int64_t head = first_head; head < first_head + members_; ++head) {
      for (int64_t query = 0; query < queries_; ++query, partials += KeyRange::kValues + width_) {
        const int64_t position = RowPosition(out_, BatchOf(group), head, query);
        join_(partials, ranges, task_floats_, width_,
              narrow_ != nullptr ? spare : static_cast<float*>(result) + position);
        if (narrow_ == nullptr) continue;
        const Tile wide = {spare, 0, 1};
        narrow_(&wide, {static_cast<uint16_t*>(result) + position, 0, 1}, 1, width_);
      }
    }
  }

  Prologues prologues_;
  StridedView out_;
  MaskSpans spans_;
  KeyRangeKernel attend_;
  JoinKernel join_;
  TileKernel narrow_;  // Null for a float32 result.
  int64_t groups_;
  int64_t members_;
  int64_t group_rows_;
  int64_t width_;
  int64_t task_floats_;
  int64_t thread_floats_;
  int threads_;
};

// The kernel takes float32 queries and masks. What is broadcast is widened once.
bool WidenAhead(Access& x, Prologues& prologues, const Device& device) {
  if (x.dtype != GT_BF16) return true;
  Access distinct = x;
  for (int axis = 0; axis < 3; ++axis) {
    if (x.view.strides[axis] == 0) distinct.view.sizes[axis] = 1;
  }
  std::optional<Access> wide =
      prologues.Add({{distinct}, {{"convert", {{Term::kLeaf, 0}}, GT_BF16, GT_F32}}},
                    distinct.view.sizes, device);
  if (!wide) return false;
  wide->view = wide->view.BroadcastTo(x.view.sizes);
  x = *std::move(wide);
  return true;
}

}  // namespace

std::unique_ptr<Step> PlanFewQueries(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const sdk::Ints q = node.operand(0).sizes();
  const sdk::Ints k = node.operand(1).sizes();
  // Otherwise it pays to pack the keys.
  if (q[1] / k[1] * q[2] > KeyRange::kMostRows || k[2] < 4 * q[2]) return nullptr;
  std::optional<ForwardOperands> read = ForwardOperands::Of(region, device);
  if (!read || !HasConsecutiveRows(read->operands[1].view) ||
      !HasConsecutiveRows(read->operands[2].view) ||
      !WidenAhead(read->operands[0], read->prologues, device) ||
      (HasMask(node) && !WidenAhead(read->operands.back(), read->prologues, device)))
    return nullptr;
  return std::make_unique<FewQueriesStep>(node, *std::move(read), device);
}

}  // namespace geartrain::cpu
