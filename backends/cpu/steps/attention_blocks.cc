#include "backends/cpu/steps/attention_blocks.h"

#include "backends/cpu/fused/tile_program.h"
#include "backends/cpu/steps/attention_views.h"
#include "geartrain/kit/attention.h"
#include "geartrain/kit/random.h"

namespace geartrain::cpu {

std::optional<std::vector<Access>> AttentionBlocks::ReadOperands(const Region& region,
                                                                 gt_dtype dtype) {
  const sdk::Node node = region.anchor();
  std::optional<std::vector<Access>> operands = region.AnchorOperands();
  if (!operands || node.result().dtype() != dtype || !HasConsecutiveRows((*operands)[0].view))
    return std::nullopt;
  sdk::Ints scores = node.operand(0).sizes();
  scores[3] = (*operands)[1].view.sizes[2];
  if (!node.Is("attention")) {
    StridedView& seeds = (*operands)[kSeedsOperand].view;
    seeds = seeds.BroadcastTo(scores);
  }
  if (!HasMask(node)) return operands;
  Access& mask = operands->back();
  mask.view = mask.view.BroadcastTo(scores);
  return HasConsecutiveRows(mask.view) ? operands : std::nullopt;
}

AttentionBlocks::AttentionBlocks(sdk::Node node, const std::vector<Access>& operands,
                                 const Device& device)
    : q_(operands[0]),
      k_(operands[1]),
      v_(operands[2]),
      scale_(static_cast<float>(node.GetFloat("scale"))),
      dropout_(DropoutOf(node)),
      causal_(node.GetFlag("causal")),
      heads_(q_.view.sizes[1]),
      queries_(q_.view.sizes[2]),
      keys_(k_.view.sizes[2]),
      key_panels_(k_.view.sizes[3], keys_, 1, device.gemm),
      gemm_(device.gemm),
      rows_(device.rows),
      // An odd number of cache lines keeps the rows of a tile in different cache sets.
      score_stride_((CeilDiv(keys_, 16) | 1) * 16) {
  if (HasMask(node)) mask_ = operands.back();
  if (dropout_ > 0) seeds_ = operands[kSeedsOperand];
  const int64_t fitting = device.l2_bytes / 4 / AlignedBytes(score_stride_);
  block_rows_ = std::min(queries_, std::clamp(fitting / gemm_.tile_rows * gemm_.tile_rows,
                                              gemm_.tile_rows, kMaxBlockRows));
  query_offsets_ = OffsetsOf(q_.view.strides[2]);
  score_offsets_ = OffsetsOf(score_stride_);
}

AttentionBlocks::RowOffsets AttentionBlocks::OffsetsOf(int64_t stride) const {
  RowOffsets offsets = {};
  for (int64_t row = 0; row < block_rows_; ++row) offsets[row] = row * stride;
  return offsets;
}

int64_t AttentionBlocks::UnmaskedKeys(const Block& block, const void* const* operands) const {
  int64_t count = 1;
  for (int64_t row = block.rows - 1; row >= 0 && count < keys_; --row) {
    const auto* keep = static_cast<const uint8_t*>(
        RowsOf(*mask_, operands, block.batch, block.head, block.first_query + row).data);
    count = ShownKeys(keep, count, keys_);
  }
  return count;
}

Tile AttentionBlocks::RowsOf(const Access& x, const void* const* operands, int64_t batch,
                             int64_t head, int64_t row) {
  return TileAt(x, operands[x.operand], RowPosition(x.view, batch, head, row));
}

void AttentionBlocks::Pack(const PanelLayout& layout, Tile matrix, int64_t depth, float* packed,
                           int64_t first_row) const {
  auto* const corner = static_cast<float*>(matrix.data);
  for (int64_t panel = 0; panel < layout.panels(); ++panel) {
    matrix.data = corner + layout.first_col(panel) * matrix.col_stride;
    gemm_.pack_panel(matrix, depth, layout.cols(panel),
                     packed + layout.offset(panel) + first_row * layout.width(panel));
  }
}

void AttentionBlocks::Multiply(GemmBlock product, const PanelLayout& layout, const float* packed,
                               int64_t cols) const {
  static constexpr int64_t kOneRun = 0;
  product.run_offsets = &kOneRun;
  float* const corner = product.c;
  for (int64_t panel = 0; panel < layout.panels() && layout.first_col(panel) < cols; ++panel) {
    product.cols = layout.cols(panel);
    product.b = packed + layout.offset(panel);
    product.c = corner + layout.first_col(panel);
    gemm_.For(product.storage)(product);
  }
}

void AttentionBlocks::Weigh(const Block& block, const void* const* operands,
                            const float* packed_keys, float* weights, float* factors) const {
  const int64_t keys = KeysOf(block);
  const Tile queries = RowsOf(q_, operands, block.batch, block.head, block.first_query);
  Multiply({.rows = block.rows,
            .a = queries.data,
            .row_offsets = query_offsets_.data(),
            .run_length = key_panels_.depth(),
            .c = weights,
            .c_stride = score_stride_},
           key_panels_, packed_keys, keys);
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t query = block.first_query + row;
    const void* mask =
        mask_ ? RowsOf(*mask_, operands, block.batch, block.head, query).data : nullptr;
    factors[row] = WeighRow(block, row, mask, weights + score_offsets_[row]);
  }
}

float AttentionBlocks::WeighRow(const Block& block, int64_t row, const void* mask,
                                float* scores) const {
  const int64_t keys = KeysOf(block);
  const int64_t visible = causal_ ? std::min(keys, block.first_query + row + 1) : keys;
  std::fill(scores + visible, scores + keys, 0.0f);
  const bool boolean = mask_ && mask_->dtype == GT_BOOL;
  return rows_.attention_weights(scores, scale_,
                                 boolean ? nullptr : static_cast<const float*>(mask),
                                 boolean ? static_cast<const uint8_t*>(mask) : nullptr, visible);
}

void AttentionBlocks::Drop(const Block& block, int64_t row, const void* const* operands,
                           float* numbers) const {
  if (!seeds_) return;
  const int64_t query = block.first_query + row;
  const int64_t seed =
      *static_cast<const int64_t*>(RowsOf(*seeds_, operands, block.batch, block.head, query).data);
  const float factors[] = {static_cast<float>(1 / (1 - dropout_)), 0};
  const auto probability = static_cast<float>(dropout_);
  for (int64_t key = 0, keys = KeysOf(block); key < keys; ++key)
    numbers[key] *= factors[RandomFraction(seed, key) < probability ? 1 : 0];
}

}  // namespace geartrain::cpu
