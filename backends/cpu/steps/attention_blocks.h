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

#include "backends/cpu/steps/panels.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/region.h"

namespace geartrain::cpu {

// The offset of one head's row in a view of [batch, heads, rows, features].
inline int64_t RowPosition(const StridedView& view, int64_t batch, int64_t head, int64_t row) {
  return view.offset + batch * view.strides[0] + head * view.strides[1] + row * view.strides[2];
}

inline bool HasConsecutiveRows(const StridedView& view) {
  return view.sizes[3] == 1 || view.strides[3] == 1;
}

// Hands out the parts of a workspace.
inline float* TakeFloats(std::byte*& next, int64_t count) {
  return reinterpret_cast<float*>(std::exchange(next, next + AlignedBytes(count)));
}

class AttentionBlocks : public Step {
 public:
  // Those of the anchor, with the mask and seeds broadcast. Empty where the kernels cannot read
  // them.
  static std::optional<std::vector<Access>> ReadOperands(const Region& region,
                                                         gt_dtype dtype = GT_F32);

 protected:
  static constexpr int64_t kMaxBlockRows = 48;
  using RowOffsets = std::array<int64_t, kMaxBlockRows>;

  struct Block {
    int64_t batch;
    int64_t head;
    int64_t first_query;
    int64_t rows;
    int64_t unmasked_keys = INT64_MAX;  // The mask hides all that follow these.
  };

  AttentionBlocks(sdk::Node node, const std::vector<Access>& operands, const Device& device);

  RowOffsets OffsetsOf(int64_t stride) const;
  int64_t GroupOf(int64_t head) const { return head / (heads_ / k_.view.sizes[1]); }
  // How many of the keys some query of the block sees.
  int64_t KeysOf(const Block& block) const {
    return std::min({keys_, block.unmasked_keys, causal_ ? block.first_query + block.rows : keys_});
  }
  // What a bool mask leaves of the keys, so that the unused end of a cache or a padded sequence
  // costs nothing.
  int64_t UnmaskedKeys(const Block& block, const void* const* operands) const;
  // The rows of one head from `row` on.
  static Tile RowsOf(const Access& x, const void* const* operands, int64_t batch, int64_t head,
                     int64_t row = 0);
  static Tile Transposed(Tile x) { return {x.data, x.col_stride, x.row_stride}; }

  // Packs `depth` rows, which become those from `first_row` on.
  void Pack(const PanelLayout& layout, Tile matrix, int64_t depth, float* packed,
            int64_t first_row = 0) const;
  // Multiplies by the panels that hold the first `cols` columns.
  void Multiply(GemmBlock product, const PanelLayout& layout, const float* packed,
                int64_t cols) const;
  // Writes the block's weights, and for each row the factor that normalizes them.
  void Weigh(const Block& block, const void* const* operands, const float* packed_keys,
             float* weights, float* factors) const;
  // Turns one row's scores into weights, and gives that factor. `mask` is bool or float32.
  float WeighRow(const Block& block, int64_t row, const void* mask, float* scores) const;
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
  bool causal_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  PanelLayout key_panels_;
  GemmKernels gemm_;
  RowKernels rows_;
  int64_t score_stride_;
  int64_t block_rows_;
  RowOffsets query_offsets_;
  RowOffsets score_offsets_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_ATTENTION_BLOCKS_H_
