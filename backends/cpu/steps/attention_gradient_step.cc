// The gradients of attention. The weights are computed again, a block of queries at a time.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/attention_blocks.h"
#include "geartrain/kit/attention.h"

namespace geartrain::cpu {
namespace {

// A task is one group of heads, whose keys and values no other task adds to.
class AttentionGradientStep : public AttentionBlocks {
 public:
  AttentionGradientStep(sdk::Node node, const std::vector<Access>& operands, const Device& device)
      : AttentionBlocks(node, operands, device),
        gradient_(operands[kGradientOperand]),
        depth_(k_.view.sizes[3]),
        width_(v_.view.sizes[3]),
        key_panels_(depth_, keys_, 1, gemm_),
        value_panels_(width_, keys_, 1, gemm_),
        key_rows_(keys_, depth_, 1, gemm_),
        query_rows_(block_rows_, depth_, 1, gemm_),
        gradient_rows_(block_rows_, width_, 1, gemm_),
        gradient_offsets_(OffsetsOf(gradient_.view.strides[2])),
        threads_(device.ThreadsForFlops(AttentionGradientStep::flops())) {}

  absl::Status Prepare(sdk::Context /*context*/) override {
    key_offsets_ = StridedView::Packed({keys_}).Positions();
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    ParallelFor(threads_, k_.view.sizes[0] * k_.view.sizes[1], [&](int64_t task, int thread) {
      RunGroup(task, operands, results,
               static_cast<std::byte*>(workspace) + thread * ScratchBytes());
    });
    return {};
  }
  const char* kernel() const override { return "attention_gradient"; }
  size_t workspace_bytes() const override { return threads_ * ScratchBytes(); }
  double flops() const override {
    return 2.0 *
           static_cast<double>(3 * q_.view.element_count() + 2 * gradient_.view.element_count()) *
           static_cast<double>(keys_);
  }
  sdk::Work Skipped(const void* /*workspace*/) const noexcept override {
    int64_t hidden = 0;
    for (int64_t first = 0; causal_ && first < queries_; first += block_rows_) {
      const int64_t rows = std::min(block_rows_, queries_ - first);
      hidden += rows * std::max<int64_t>(keys_ - first - rows, 0);
    }
    return {flops() * static_cast<double>(hidden) / static_cast<double>(queries_ * keys_)};
  }

 private:
  struct Group {
    // Packed for the scores, for the weights' gradient and for the queries' gradient.
    float* keys;
    float* values;
    float* key_rows;
    // For one block.
    float* packed_rows;
    float* weights;
    float* of_scores;
    // In the results.
    float* of_keys;
    float* of_values;
  };

  std::array<int64_t, 6> ScratchSizes() const {
    return {key_panels_.size(),
            value_panels_.size(),
            key_rows_.size(),
            std::max(query_rows_.size(), gradient_rows_.size()),
            block_rows_ * score_stride_,
            block_rows_ * score_stride_};
  }

  int64_t ScratchBytes() const {
    int64_t bytes = 0;
    for (const int64_t floats : ScratchSizes()) bytes += AlignedBytes(floats);
    return bytes;
  }

  void RunGroup(int64_t task, const void* const* operands, void* const* results,
                std::byte* next) const {
    const std::array<int64_t, 6> sizes = ScratchSizes();
    const Group group = {TakeFloats(next, sizes[0]),
                         TakeFloats(next, sizes[1]),
                         TakeFloats(next, sizes[2]),
                         TakeFloats(next, sizes[3]),
                         TakeFloats(next, sizes[4]),
                         TakeFloats(next, sizes[5]),
                         static_cast<float*>(results[1]) + task * keys_ * depth_,
                         static_cast<float*>(results[2]) + task * keys_ * width_};
    const int64_t groups = k_.view.sizes[1];
    const int64_t batch = task / groups;
    const Tile keys = RowsOf(k_, operands, batch, task % groups);
    Pack(key_panels_, Transposed(keys), depth_, group.keys);
    Pack(key_rows_, keys, keys_, group.key_rows);
    Pack(value_panels_, Transposed(RowsOf(v_, operands, batch, task % groups)), width_,
         group.values);
    std::fill_n(group.of_keys, keys_ * depth_, 0.0f);
    std::fill_n(group.of_values, keys_ * width_, 0.0f);
    const int64_t members = heads_ / groups;
    for (int64_t head = task * members; head < (task + 1) * members; ++head) {
      for (int64_t first = 0; first < queries_; first += block_rows_) {
        const int64_t rows = std::min(block_rows_, queries_ - first);
        const KeySpan seen = {0, causal_ ? std::min(keys_, first + rows) : keys_};
        RunBlock({batch, head % heads_, first, rows, seen}, operands, group,
                 static_cast<float*>(results[0]) + (head * queries_ + first) * depth_);
      }
    }
  }

  void RunBlock(const Block& block, const void* const* operands, const Group& group,
                float* of_queries) const {
    const int64_t keys = block.keys.end;
    const Tile queries = RowsOf(q_, operands, block.batch, block.head, block.first_query);
    Multiply({.rows = block.rows,
              .a = queries.data,
              .row_offsets = query_offsets_.data(),
              .run_length = depth_,
              .c = group.weights,
              .c_stride = score_stride_},
             key_panels_, group.keys, keys);
    const Tile gradient = RowsOf(gradient_, operands, block.batch, block.head, block.first_query);
    Multiply({.rows = block.rows,
              .a = static_cast<const float*>(gradient.data),
              .row_offsets = gradient_offsets_.data(),
              .run_length = width_,
              .c = group.of_scores,
              .c_stride = score_stride_},
             value_panels_, group.values, keys);
    for (int64_t row = 0; row < block.rows; ++row) {
      float* weights = group.weights + score_offsets_[row];
      float* of_scores = group.of_scores + score_offsets_[row];
      const void* mask =
          mask_ ? RowsOf(*mask_, operands, block.batch, block.head, block.first_query + row).data
                : nullptr;
      rows_.scale(weights, WeighRow(block, row, mask, weights), keys, weights);
      Drop(block, row, operands, of_scores);
      rows_.softmax_gradient(weights, scale_, keys, of_scores);
      Drop(block, row, operands, weights);
    }
    Multiply({.rows = block.rows,
              .a = group.of_scores,
              .row_offsets = score_offsets_.data(),
              .run_length = keys,
              .c = of_queries,
              .c_stride = depth_},
             key_rows_, group.key_rows, depth_);
    AddOverQueries(block, group.of_scores, queries, query_rows_, group.packed_rows, group.of_keys);
    AddOverQueries(block, group.weights, gradient, gradient_rows_, group.packed_rows,
                   group.of_values);
  }

  // Adds the transposed shares, which are [query, key], times the block's rows.
  void AddOverQueries(const Block& block, const float* shares, Tile rows, const PanelLayout& layout,
                      float* packed, float* sums) const {
    Pack(layout, rows, block.rows, packed);
    Multiply({.rows = block.keys.end,
              .a = shares,
              .row_offsets = key_offsets_.data(),
              .run_length = block.rows,
              .a_step = score_stride_,
              .c = sums,
              .c_stride = layout.cols(),
              .accumulate = true},
             layout, packed, layout.cols());
  }

  Access gradient_;
  int64_t depth_;
  int64_t width_;
  PanelLayout key_panels_;
  PanelLayout value_panels_;
  PanelLayout key_rows_;
  PanelLayout query_rows_;
  PanelLayout gradient_rows_;
  RowOffsets gradient_offsets_;
  std::vector<int64_t> key_offsets_;
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanAttentionGradient(const Region& region, const Device& device) {
  std::optional<std::vector<Access>> operands = region.AnchorOperands();
  if (!operands || region.anchor().result().dtype() != GT_F32 ||
      !ArrangeAttentionOperands(region.anchor(), *operands) ||
      !HasConsecutiveRows((*operands)[kGradientOperand].view))
    return nullptr;
  return std::make_unique<AttentionGradientStep>(region.anchor(), *operands, device);
}

}  // namespace geartrain::cpu
