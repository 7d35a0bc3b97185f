#include "backends/cpu/steps/attention_blocks.h"

#include <cmath>

#include "backends/cpu/fused/tile_program.h"
#include "geartrain/kit/attention.h"
#include "geartrain/kit/random.h"

namespace geartrain::cpu {

AttentionBlocks::AttentionBlocks(sdk::Node node, const std::vector<Access>& operands,
                                 const Device& device)
    : q_(operands[0]),
      k_(operands[1]),
      v_(operands[2]),
      scale_(static_cast<float>(node.GetFloat("scale"))),
      dropout_(DropoutOf(node)),
      fill_(IsAttention(node) ? std::nullopt : std::optional<float>(node.GetFloat("fill"))),
      causal_(!fill_ && node.GetFlag("causal")),
      heads_(q_.view.sizes[1]),
      queries_(q_.view.sizes[2]),
      keys_(k_.view.sizes[2]),
      gemm_(device.gemm),
      rows_(device.rows),
      select_(device.elementwise.find("select")),
      score_stride_(OddLines(keys_)) {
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

double AttentionBlocks::ForwardFlops() const {
  const int64_t rows = q_.view.sizes[0] * heads_ * queries_;
  return 2.0 * static_cast<double>(rows * (k_.view.sizes[3] + v_.view.sizes[3])) *
         static_cast<double>(keys_);
}

sdk::Work AttentionBlocks::LeftAfter(int64_t pairs, int64_t rows) const {
  const auto width = static_cast<double>(k_.view.sizes[3] + v_.view.sizes[3]);
  const int64_t unread = k_.view.sizes[0] * k_.view.sizes[1] * keys_ - rows;
  return {ForwardFlops() - 2 * width * static_cast<double>(pairs),
          width * static_cast<double>(unread) * static_cast<double>(gt_dtype_size(k_.dtype))};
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
                               int64_t end_col, int64_t first_col, int64_t first_row) const {
  static constexpr int64_t kOneRun = 0;
  product.run_offsets = &kOneRun;
  float* const corner = product.c;
  for (int64_t panel = layout.PanelOf(first_col);
       panel < layout.panels() && layout.first_col(panel) < end_col; ++panel) {
    product.cols = layout.cols(panel);
    product.b = packed + layout.offset(panel) + first_row * layout.width(panel);
    product.c = corner + layout.first_col(panel);
    gemm_.For(product.storage)(product);
  }
}

float AttentionBlocks::WeighRow(const Block& block, int64_t row, const void* mask,
                                float* scores) const {
  if (fill_) return WeighPlainRow(mask, scores);
  const auto [first, end] = block.keys;
  const int64_t visible = causal_ ? std::clamp(block.first_query + row + 1, first, end) : end;
  std::fill(scores + visible, scores + end, 0.0f);
  const bool keeps = mask_ && mask_->dtype == GT_BOOL;
  return rows_.attention_weights(
      scores + first, scale_, mask_ && !keeps ? static_cast<const float*>(mask) + first : nullptr,
      keeps ? static_cast<const uint8_t*>(mask) + first : nullptr, visible - first);
}

float AttentionBlocks::WeighPlainRow(const void* mask, float* scores) const {
  const bool fills = mask_ && mask_->dtype == GT_BOOL;
  if (fills) {
    float fill = fill_.value_or(0);
    const Tile arguments[] = {{const_cast<void*>(mask), 0, 1}, {scores, 0, 1}, {&fill, 0, 0}};
    rows_.scale(scores, scale_, keys_, scores);
    select_(arguments, arguments[1], 1, keys_);
  }
  const float factor =
      rows_.attention_weights(scores, fills ? 1 : scale_,
                              fills ? nullptr : static_cast<const float*>(mask), nullptr, keys_);
  // As written, the weights sum to 1 before they meet the values, whose sum so cannot overflow.
  rows_.scale(scores, factor, keys_, scores);
  return factor == 0 ? NAN : 1;
}

void AttentionBlocks::Drop(const Block& block, int64_t row, const void* const* operands,
                           float* numbers) const {
  if (!seeds_) return;
  const int64_t query = block.first_query + row;
  const int64_t seed =
      *static_cast<const int64_t*>(RowsOf(*seeds_, operands, block.batch, block.head, query).data);
  const float factors[] = {static_cast<float>(1 / (1 - dropout_)), 0};
  const auto probability = static_cast<float>(dropout_);
  for (int64_t key = block.keys.first; key < block.keys.end; ++key)
    numbers[key] *= factors[RandomFraction(seed, key) < probability ? 1 : 0];
}

}  // namespace geartrain::cpu
