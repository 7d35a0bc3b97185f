// What attention and its gradient share: the weights of one block of queries, which never leave the
// cache.
#ifndef BACKENDS_CPU_STEPS_ATTENTION_BLOCKS_H_
#define BACKENDS_CPU_STEPS_ATTENTION_BLOCKS_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/steps/attention_operands.h"
#include "backends/cpu/steps/attention_spans.h"
#include "backends/cpu/steps/panels.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/region.h"

namespace geartrain::cpu {

// Hands out the parts of a workspace.
inline float* TakeFloats(std::byte*& next, int64_t count) {
  return reinterpret_cast<float*>(std::exchange(next, next + AlignedBytes(count)));
}

class AttentionBlocks : public Step {
 protected:
  static constexpr int64_t kMaxBlockRows = 48;
  using RowOffsets = std::array<int64_t, kMaxBlockRows>;

  struct Block {
    int64_t batch;
    int64_t head;
    int64_t first_query;
    int64_t rows;
    KeySpan keys;  // No others matter to these queries.
  };

  AttentionBlocks(sdk::Node node, const std::vector<Access>& operands, const Device& device);

  RowOffsets OffsetsOf(int64_t stride) const;
  int64_t GroupOf(int64_t head) const { return head / (heads_ / k_.view.sizes[1]); }
  // Of the two products of the forward pass, where no key is skipped.
  double ForwardFlops() const;
  // What is left of that work, and of the keys and values, after these pairs of a query and a key
  // and these rows of both.
  sdk::Work LeftAfter(int64_t pairs, int64_t rows) const;
  // The rows of one head from `row` on.
  static Tile RowsOf(const Access& x, const void* const* operands, int64_t batch, int64_t head,
                     int64_t row = 0);
  static Tile Transposed(Tile x) { return {x.data, x.col_stride, x.row_stride}; }

  // Packs `depth` rows, which become those from `first_row` on.
  void Pack(const PanelLayout& layout, Tile matrix, int64_t depth, float* packed,
            int64_t first_row = 0) const;
  // Multiplies by the panels that hold the columns from `first_col` up to `end_col`, and by their
  // rows from `first_row` on.
  void Multiply(GemmBlock product, const PanelLayout& layout, const float* packed, int64_t end_col,
                int64_t first_col = 0, int64_t first_row = 0) const;
  // Turns one row's scores into weights, and gives the factor that normalizes them. `mask` is bool
  // or float32. It and the scores start at key 0.
  float WeighRow(const Block& block, int64_t row, const void* mask, float* scores) const;
  float WeighPlainRow(const void* mask, float* scores) const;
  // Multiplies the numbers of one row of the block by 0 where dropout takes the key, and scales up
  // the others.
  void Drop(const Block& block, int64_t row, const void* const* operands, float* numbers) const;

  Access q_;
  Access k_;
  Access v_;
  std::optional<Access> mask_;
  std::optional<Access> seeds_;  // Only with dropout.
  float scale_;
  double dropout_;
  std::optional<float> fill_;  // Only for `plain_attention`.
  bool causal_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  GemmKernels gemm_;
  RowKernels rows_;
  TileKernel select_;
  int64_t score_stride_;
  int64_t block_rows_;
  RowOffsets query_offsets_;
  RowOffsets score_offsets_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_ATTENTION_BLOCKS_H_
