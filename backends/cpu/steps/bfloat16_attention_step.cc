// Attention on bfloat16. Where the processor multiplies that, the weights are rounded for their
// product with the values, as in PyTorch. Elsewhere the operands are widened a few rows at a time,
// so that no more of a cache is touched than the mask shows.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/attention_blocks.h"
#include "backends/cpu/steps/attention_views.h"

namespace geartrain::cpu {
namespace {

class Bfloat16AttentionStep : public AttentionBlocks {
 public:
  Bfloat16AttentionStep(sdk::Node node, const std::vector<Access>& operands, StridedView out,
                        const Device& device)
      : AttentionBlocks(node, operands, device),
        out_(std::move(out)),
        conversions_(device.conversions),
        pairs_(gemm_.multiply_pairs != nullptr),
        depth_(k_.view.sizes[3]),
        width_(v_.view.sizes[3]),
        key_layout_(PackedRows(depth_), keys_, 1, gemm_),
        value_layout_(PackedRows(keys_), width_, 1, gemm_),
        left_offsets_(pairs_ ? query_offsets_ : OffsetsOf(depth_)),
        threads_(device.ThreadsForFlops(2 * Bfloat16AttentionStep::flops())) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    for (int thread = 0; thread < threads_; ++thread) *ScratchOf(workspace, thread).packed = {};
    const int64_t blocks = CeilDiv(queries_, block_rows_);
    ParallelFor(threads_, q_.view.sizes[0] * heads_ * blocks, [&](int64_t task, int thread) {
      const int64_t first = task % blocks * block_rows_;
      Block block = {task / blocks / heads_, task / blocks % heads_, first,
                     std::min(block_rows_, queries_ - first)};
      if (mask_ && mask_->dtype == GT_BOOL) block.unmasked_keys = UnmaskedKeys(block, operands);
      RunBlock(block, operands, static_cast<uint16_t*>(results[0]), ScratchOf(workspace, thread));
    });
    return {};
  }
  const char* kernel() const override { return pairs_ ? "bfloat16_attention" : "attention"; }
  size_t workspace_bytes() const override { return threads_ * ScratchBytes(); }
  double flops() const override {
    return 2.0 * static_cast<double>(q_.view.element_count() + out_.element_count()) *
           static_cast<double>(keys_);
  }

 private:
  // Whose keys and values a thread has packed, and how many. Its next block usually needs the same.
  struct Packed {
    int64_t group = -1;
    int64_t keys = 0;
  };

  struct Scratch {
    Packed* packed;
    float* keys;
    float* values;
    float* weights;
    float* rounded_weights;
    // For one thing at a time: widened rows, a row of the mask, or the block's sums.
    float* spare;
  };

  int64_t PackedRows(int64_t rows) const { return pairs_ ? CeilDiv(rows, 2) : rows; }
  Storage storage() const { return pairs_ ? Storage::kPairs : Storage::kFloat; }

  // In floats, for the members of Scratch.
  std::array<int64_t, 6> ScratchSizes() const {
    return {sizeof(Packed) / sizeof(float),
            key_layout_.size(),
            value_layout_.size(),
            block_rows_ * score_stride_,
            pairs_ ? block_rows_ * score_stride_ / 2 : 0,
            std::max(keys_, std::max(block_rows_, gemm_.panel_width) * std::max(depth_, width_))};
  }

  int64_t ScratchBytes() const {
    int64_t bytes = 0;
    for (const int64_t floats : ScratchSizes()) bytes += AlignedBytes(floats);
    return bytes;
  }

  Scratch ScratchOf(void* workspace, int thread) const {
    std::byte* next = static_cast<std::byte*>(workspace) + thread * ScratchBytes();
    const std::array<int64_t, 6> sizes = ScratchSizes();
    return {reinterpret_cast<Packed*>(TakeFloats(next, sizes[0])),
            TakeFloats(next, sizes[1]),
            TakeFloats(next, sizes[2]),
            TakeFloats(next, sizes[3]),
            TakeFloats(next, sizes[4]),
            TakeFloats(next, sizes[5])};
  }

  Tile Widened(const Tile& narrow, int64_t rows, int64_t cols, float* place) const {
    const Tile wide = {place, cols, 1};
    conversions_.widen(&narrow, wide, rows, cols);
    return wide;
  }

  // Packs the keys of one panel, and their values.
  void PackKeyPanel(Tile keys, Tile values, int64_t key_panel, const Scratch& scratch) const {
    const int64_t first = key_layout_.first_col(key_panel);
    const int64_t count = key_layout_.cols(key_panel);
    float* packed_keys = scratch.keys + key_layout_.offset(key_panel);
    if (!pairs_) {
      gemm_.pack_panel(Transposed(Widened(keys, count, depth_, scratch.spare)), depth_, count,
                       packed_keys);
      Pack(value_layout_, Widened(values, count, width_, scratch.spare), count, scratch.values,
           first);
      return;
    }
    gemm_.pack_pairs(Transposed(keys), depth_, count, packed_keys);
    auto* const corner = static_cast<uint16_t*>(values.data);
    for (int64_t panel = 0; panel < value_layout_.panels(); ++panel) {
      values.data = corner + value_layout_.first_col(panel) * values.col_stride;
      gemm_.pack_pairs(
          values, count, value_layout_.cols(panel),
          scratch.values + value_layout_.offset(panel) + first / 2 * value_layout_.width(panel));
    }
  }

  void PackMissing(const Block& block, const void* const* operands, const Scratch& scratch) const {
    const int64_t group = GroupOf(block.head);
    Packed& packed = *scratch.packed;
    if (const int64_t number = block.batch * heads_ + group; packed.group != number)
      packed = {number};
    while (packed.keys < KeysOf(block)) {
      const int64_t panel = key_layout_.PanelOf(packed.keys);
      PackKeyPanel(RowsOf(k_, operands, block.batch, group, packed.keys),
                   RowsOf(v_, operands, block.batch, group, packed.keys), panel, scratch);
      packed.keys += key_layout_.cols(panel);
    }
  }

  // Null where there is none.
  const void* MaskOfRow(const Block& block, int64_t row, const void* const* operands,
                        float* spare) const {
    if (!mask_) return nullptr;
    const Tile mask = RowsOf(*mask_, operands, block.batch, block.head, block.first_query + row);
    return mask_->dtype == GT_BOOL ? mask.data : Widened(mask, 1, KeysOf(block), spare).data;
  }

  void RunBlock(const Block& block, const void* const* operands, uint16_t* result,
                const Scratch& scratch) const {
    PackMissing(block, operands, scratch);
    const int64_t keys = KeysOf(block);
    Tile queries = RowsOf(q_, operands, block.batch, block.head, block.first_query);
    if (!pairs_) queries = Widened(queries, block.rows, depth_, scratch.spare);
    Multiply({.rows = block.rows,
              .a = queries.data,
              .row_offsets = left_offsets_.data(),
              .run_length = depth_,
              .storage = storage(),
              .c = scratch.weights,
              .c_stride = score_stride_},
             key_layout_, scratch.keys, keys);

    std::array<float, kMaxBlockRows> factors;
    for (int64_t row = 0; row < block.rows; ++row) {
      factors[row] = WeighRow(block, row, MaskOfRow(block, row, operands, scratch.spare),
                              scratch.weights + score_offsets_[row]);
    }
    if (pairs_) {
      const Tile weights = {scratch.weights, score_stride_, 1};
      conversions_.narrow(&weights, {scratch.rounded_weights, score_stride_, 1}, block.rows, keys);
    }

    Multiply({.rows = block.rows,
              .a = pairs_ ? scratch.rounded_weights : scratch.weights,
              .row_offsets = score_offsets_.data(),
              .run_length = keys,
              .storage = storage(),
              .c = scratch.spare,
              .c_stride = width_},
             value_layout_, scratch.values, width_);
    for (int64_t row = 0; row < block.rows; ++row) {
      float* sums = scratch.spare + row * width_;
      rows_.scale(sums, factors[row], width_, sums);
    }
    const Tile sums = {scratch.spare, width_, 1};
    uint16_t* out = result + RowPosition(out_, block.batch, block.head, block.first_query);
    conversions_.narrow(&sums, {out, out_.strides[2], out_.strides[3]}, block.rows, width_);
  }

  StridedView out_;
  ConversionKernels conversions_;
  bool pairs_;
  int64_t depth_;
  int64_t width_;
  PanelLayout key_layout_;
  PanelLayout value_layout_;
  RowOffsets left_offsets_;  // Of the queries as they are multiplied.
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanBfloat16Attention(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands =
      AttentionBlocks::ReadOperands(region, GT_BF16);
  std::optional<StridedView> out = AttentionOutput(region);
  if (!operands || !out || !HasConsecutiveRows(*out)) return nullptr;
  return std::make_unique<Bfloat16AttentionStep>(region.anchor(), *operands, *std::move(out),
                                                 device);
}

}  // namespace geartrain::cpu
