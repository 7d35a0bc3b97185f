// Attention, a block of queries at a time, so that scores never leave the cache.
//
// Where all is bfloat16 and the processor multiplies that, the weights are rounded for their
// product with the values, as in PyTorch. Otherwise narrow operands are widened a few rows at a
// time, so that no more of a cache is touched than the mask shows.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/attention_blocks.h"

namespace geartrain::cpu {
namespace {

class AttentionStep : public AttentionBlocks {
 public:
  AttentionStep(sdk::Node node, ForwardOperands read, const Device& device)
      : AttentionBlocks(node, read.operands, device),
        prologues_(std::move(read.prologues)),
        out_(std::move(read.out)),
        spans_(fill_ ? std::nullopt : mask_, causal_, keys_, device),
        conversions_(device.conversions),
        narrow_(q_.dtype == GT_BF16),
        pairs_(narrow_ && gemm_.multiply_pairs != nullptr),
        depth_(k_.view.sizes[3]),
        width_(v_.view.sizes[3]),
        key_layout_(PackedRows(depth_), keys_, 1, gemm_),
        value_layout_(PackedRows(keys_), width_, 1, gemm_),
        left_offsets_(narrow_ && !pairs_ ? OffsetsOf(depth_) : query_offsets_),
        threads_(device.ThreadsForFlops(2 * ForwardFlops())) {}

  sdk::Status Run(const void* const* given, void* const* results, void* workspace) const override {
    auto* const spans = static_cast<KeySpan*>(workspace);
    auto* next = static_cast<std::byte*>(workspace) + spans_.table_bytes();
    const void* const* operands = prologues_.Run(given, next);
    next += prologues_.workspace_bytes();
    spans_.Scan(operands, spans);
    for (int thread = 0; thread < threads_; ++thread) *ScratchOf(next, thread).packed = {};
    const int64_t blocks = CeilDiv(queries_, block_rows_);
    ParallelFor(threads_, q_.view.sizes[0] * heads_ * blocks, [&](int64_t task, int thread) {
      const int64_t first = task % blocks * block_rows_;
      Block block = {task / blocks / heads_, task / blocks % heads_, first,
                     std::min(block_rows_, queries_ - first)};
      block.keys = spans_.Of(spans, block.batch, block.head, 1, first, block.rows);
      if (pairs_) block.keys.first -= block.keys.first % 2;
      RunBlock(block, operands, results[0], ScratchOf(next, thread));
    });
    return {};
  }
  const char* kernel() const override { return pairs_ ? "bfloat16_attention" : "attention"; }
  size_t workspace_bytes() const override {
    return prologues_.workspace_bytes() + spans_.table_bytes() + threads_ * ScratchBytes();
  }
  double flops() const override { return ForwardFlops() + prologues_.flops(); }
  sdk::Work Skipped(const void* workspace) const noexcept override {
    const auto* spans = static_cast<const KeySpan*>(workspace);
    const int64_t members = heads_ / k_.view.sizes[1];
    int64_t pairs = 0;
    int64_t rows = 0;
    for (int64_t batch = 0; batch < q_.view.sizes[0]; ++batch) {
      for (int64_t head = 0; head < heads_; ++head) {
        if (head % members == 0)
          rows += spans_.Of(spans, batch, head, members, 0, queries_).count();
        for (int64_t first = 0; first < queries_; first += block_rows_) {
          const int64_t count = std::min(block_rows_, queries_ - first);
          pairs += count * spans_.Of(spans, batch, head, 1, first, count).count();
        }
      }
    }
    return LeftAfter(pairs, rows);
  }

 private:
  // Whose keys and values a thread has packed, and which. Its next block usually needs the same.
  struct Packed {
    int64_t group = -1;
    KeySpan keys;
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
    const bool widens = k_.dtype == GT_BF16 || v_.dtype == GT_BF16;
    const int64_t rows = std::max(block_rows_, gemm_.panel_width) * std::max(depth_, width_);
    return {sizeof(Packed) / sizeof(float),
            key_layout_.size(),
            value_layout_.size(),
            block_rows_ * score_stride_,
            pairs_ ? block_rows_ * score_stride_ / 2 : 0,
            widens ? std::max(keys_, rows) : 0};
  }

  int64_t ScratchBytes() const {
    int64_t bytes = 0;
    for (const int64_t floats : ScratchSizes()) bytes += AlignedBytes(floats);
    return bytes;
  }

  Scratch ScratchOf(std::byte* next, int thread) const {
    next += thread * ScratchBytes();
    const std::array<int64_t, 6> sizes = ScratchSizes();
    return {reinterpret_cast<Packed*>(TakeFloats(next, sizes[0])),
            TakeFloats(next, sizes[1]),
            TakeFloats(next, sizes[2]),
            TakeFloats(next, sizes[3]),
            TakeFloats(next, sizes[4]),
            TakeFloats(next, sizes[5])};
  }

  // Rows of `x` in float32. Narrow ones are widened into `place`.
  Tile AsFloats(const Access& x, const Tile& stored, int64_t rows, float* place) const {
    if (x.dtype == GT_F32) return stored;
    const Tile wide = {place, x.view.sizes[3], 1};
    conversions_.widen(&stored, wide, rows, x.view.sizes[3]);
    return wide;
  }

  // Packs the keys of one panel, and their values.
  void PackKeyPanel(Tile keys, Tile values, int64_t key_panel, const Scratch& scratch) const {
    const int64_t first = key_layout_.first_col(key_panel);
    const int64_t count = key_layout_.cols(key_panel);
    float* packed_keys = scratch.keys + key_layout_.offset(key_panel);
    if (!pairs_) {
      gemm_.pack_panel(Transposed(AsFloats(k_, keys, count, scratch.spare)), depth_, count,
                       packed_keys);
      Pack(value_layout_, AsFloats(v_, values, count, scratch.spare), count, scratch.values, first);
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
    const int64_t number = block.batch * heads_ + group;
    const int64_t start = key_layout_.first_col(key_layout_.PanelOf(block.keys.first));
    Packed& packed = *scratch.packed;
    if (packed.group != number || start < packed.keys.first || start > packed.keys.end)
      packed = {number, {start, start}};
    for (int64_t& next = packed.keys.end; next < block.keys.end;) {
      const int64_t panel = key_layout_.PanelOf(next);
      PackKeyPanel(RowsOf(k_, operands, block.batch, group, next),
                   RowsOf(v_, operands, block.batch, group, next), panel, scratch);
      next += key_layout_.cols(panel);
    }
  }

  // Null where there is none.
  const void* MaskOfRow(const Block& block, int64_t row, const void* const* operands,
                        float* spare) const {
    if (!mask_) return nullptr;
    Tile mask = RowsOf(*mask_, operands, block.batch, block.head, block.first_query + row);
    if (mask_->dtype != GT_BF16) return mask.data;
    mask.data = static_cast<uint16_t*>(mask.data) + block.keys.first;
    conversions_.widen(&mask, {spare + block.keys.first, 0, 1}, 1, block.keys.count());
    return spare;
  }

  // Writes the block's weights, and for each row the factor that normalizes them.
  void Weigh(const Block& block, const void* const* operands, const Scratch& scratch,
             float* factors) const {
    Tile queries = RowsOf(q_, operands, block.batch, block.head, block.first_query);
    if (!pairs_) queries = AsFloats(q_, queries, block.rows, scratch.spare);
    Multiply({.rows = block.rows,
              .a = queries.data,
              .row_offsets = left_offsets_.data(),
              .run_length = depth_,
              .storage = storage(),
              .c = scratch.weights,
              .c_stride = score_stride_},
             key_layout_, scratch.keys, block.keys.end, block.keys.first);
    for (int64_t row = 0; row < block.rows; ++row) {
      float* scores = scratch.weights + score_offsets_[row];
      factors[row] = WeighRow(block, row, MaskOfRow(block, row, operands, scratch.spare), scores);
      Drop(block, row, operands, scores);
    }
  }

  void RunBlock(const Block& block, const void* const* operands, void* result,
                const Scratch& scratch) const {
    PackMissing(block, operands, scratch);
    std::array<float, kMaxBlockRows> factors;
    Weigh(block, operands, scratch, factors.data());
    const Tile weights = {scratch.weights + block.keys.first, score_stride_, 1};
    if (pairs_) {
      conversions_.narrow(&weights, {scratch.rounded_weights, score_stride_, 1}, block.rows,
                          block.keys.count());
    }

    const int64_t position = RowPosition(out_, block.batch, block.head, block.first_query);
    float* const sums = narrow_ ? scratch.spare : static_cast<float*>(result) + position;
    const int64_t stride = narrow_ ? width_ : out_.strides[2];
    Multiply({.rows = block.rows,
              .a = pairs_ ? scratch.rounded_weights : weights.data,
              .row_offsets = score_offsets_.data(),
              .run_length = block.keys.count(),
              .storage = storage(),
              .c = sums,
              .c_stride = stride},
             value_layout_, scratch.values, width_, 0, PackedRows(block.keys.first));
    for (int64_t row = 0; row < block.rows; ++row)
      rows_.scale(sums + row * stride, factors[row], width_, sums + row * stride);
    if (!narrow_) return;
    const Tile wide = {sums, stride, 1};
    conversions_.narrow(
        &wide, {static_cast<uint16_t*>(result) + position, out_.strides[2], out_.strides[3]},
        block.rows, width_);
  }

  Prologues prologues_;
  StridedView out_;
  MaskSpans spans_;
  ConversionKernels conversions_;
  bool narrow_;  // Whether the queries and the result are bfloat16, and so all else.
  bool pairs_;
  int64_t depth_;
  int64_t width_;
  PanelLayout key_layout_;
  PanelLayout value_layout_;
  RowOffsets left_offsets_;  // Of the queries as they are multiplied.
  int threads_;
};

std::unique_ptr<Step> PlanBlocks(const Region& region, gt_dtype dtype, const Device& device) {
  if (region.anchor().result().dtype() != dtype) return nullptr;
  std::optional<ForwardOperands> read = ForwardOperands::Of(region, device);
  if (!read) return nullptr;
  return std::make_unique<AttentionStep>(region.anchor(), *std::move(read), device);
}

}  // namespace

std::unique_ptr<Step> PlanAttention(const Region& region, const Device& device) {
  return PlanBlocks(region, GT_F32, device);
}

std::unique_ptr<Step> PlanBfloat16Attention(const Region& region, const Device& device) {
  return PlanBlocks(region, GT_BF16, device);
}

}  // namespace geartrain::cpu
