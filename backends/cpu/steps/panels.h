// The right-hand matrices of products, cut into the panels that the GEMM kernel reads.
#ifndef BACKENDS_CPU_STEPS_PANELS_H_
#define BACKENDS_CPU_STEPS_PANELS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "backends/cpu/device.h"
#include "backends/cpu/fused/epilogue.h"
#include "geartrain/kit/region.h"
#include "geartrain/sdk/context.h"

namespace geartrain::cpu {

// Cuts a [depth, cols] matrix into panels of nearly equal width, each stored row by row. It does
// not depend on the left-hand matrix, so one packing serves every plan.
class PanelLayout {
 public:
  // Wide matrices get a number of panels that `threads` can share evenly.
  PanelLayout(int64_t depth, int64_t cols, int threads, const GemmKernels& kernels);

  int64_t depth() const { return depth_; }
  int64_t cols() const { return cols_; }
  int64_t panels() const { return panels_; }
  int64_t first_col(int64_t panel) const {
    return even_width_ > 0 ? panel * even_width_ : panel * vectors_ / panels_ * lanes_;
  }
  // With and without the padding to whole vectors.
  int64_t width(int64_t panel) const { return first_col(panel + 1) - first_col(panel); }
  int64_t cols(int64_t panel) const { return std::min(width(panel), cols_ - first_col(panel)); }
  int64_t PanelOf(int64_t col) const { return ((col / lanes_ + 1) * panels_ - 1) / vectors_; }
  // These count elements.
  int64_t offset(int64_t panel) const { return first_col(panel) * depth_; }
  int64_t size() const { return offset(panels_); }

 private:
  int64_t depth_;
  int64_t cols_;
  int64_t lanes_;
  int64_t vectors_;
  int64_t panels_;
  int64_t even_width_;  // 0 unless all panels have one width, which spares a division.
};

// A step's operand in panel form: packed once if it is a constant, and otherwise on every run.
class Panels {
 public:
  // The view of `matrix` has the axes [depth..., col]. It is repeated at each of `matrix_offsets`,
  // which are distinct. With a `paired_run`, a bfloat16 matrix is packed in pairs, for a left-hand
  // matrix whose runs have that length. The layout's rows are then pairs too.
  Panels(const Access& matrix, std::vector<int64_t> matrix_offsets, const Device& device,
         int64_t paired_run = 0);

  const PanelLayout& layout() const { return layout_; }
  size_t operand() const { return source_.operand; }
  // A narrow matrix stays so. Unless it is in pairs, it must be a constant.
  Storage storage() const { return paired_run_ > 0 ? Storage::kPairs : StorageOf(source_.dtype); }
  bool needs_widening() const { return source_.dtype != GT_F32 && paired_run_ == 0; }
  int64_t element_bytes() const { return needs_widening() ? 2 : 4; }
  // Whether it changes from run to run, and any part of it is quick to pack.
  bool suits_parts() const {
    const sdk::Ints& strides = source_.view.strides;
    return !source_.packable && (strides.back() == 1 || strides[strides.size() - 2] == 1);
  }
  int64_t workspace_bytes() const { return source_.packable ? 0 : packed_bytes(); }

  absl::Status Prepare(sdk::Context context);
  // Null unless it is a constant, and has been prepared.
  const void* prepacked() const { return prepacked_; }
  bool streams() const { return prepacked_ != nullptr && tally_->streams(); }
  // Matrix i starts at i * layout().size().
  const void* Get(const void* const* operands, std::byte* workspace) const;
  // In place of Get: packs `depth` rows of one panel.
  void PackPart(const void* const* operands, int64_t matrix, int64_t panel, int64_t first_row,
                int64_t depth, float* packed) const {
    PackRows(operands[source_.operand], matrix, panel, first_row, depth, packed);
  }
  // What that will read. Empty where it is not one strided matrix of float32.
  GemmBlock::Rows SourceOfPart(const void* const* operands, int64_t matrix, int64_t panel,
                               int64_t first_row, int64_t depth) const;
  // Where row `k` of a panel starts in a packed matrix, and how far apart its numbers lie. Both
  // count numbers of the matrix's own type.
  int64_t PlaceOf(int64_t k, int64_t panel) const {
    const int64_t width = layout_.width(panel);
    if (paired_run_ == 0) return layout_.offset(panel) + k * width;
    const int64_t padded = k + k / paired_run_ * (paired_run_ % 2);
    return 2 * (layout_.offset(panel) + padded / 2 * width) + padded % 2;
  }
  int64_t column_step() const { return paired_run_ > 0 ? 2 : 1; }

 private:
  class Packing;

  int64_t packed_bytes() const {
    return RoundUp(std::ssize(matrix_offsets_) * layout_.size() * element_bytes(), 64);
  }
  // Where row `k` of the matrix starts, from its corner.
  int64_t RowOffset(int64_t k) const;
  void Pack(const void* original, float* packed) const;
  void PackRows(const void* original, int64_t matrix, int64_t panel, int64_t first_row,
                int64_t depth, float* packed) const;
  void PackPairs(const void* original, int64_t corner, int64_t panel, int64_t first_row,
                 int64_t depth, float* packed) const;
  void PackNarrow(const uint16_t* original, uint16_t* packed) const;
  template <typename T>
  void Unpack(const T* packed, T* original) const;

  Access source_;
  std::vector<int64_t> matrix_offsets_;
  // The depth is a list of pieces, each a plain strided matrix: the taps of a filter.
  std::vector<int64_t> piece_offsets_;
  int64_t paired_run_;
  PanelLayout layout_;
  GemmKernels kernels_;
  int threads_;
  WeightTally* tally_;
  const void* prepacked_ = nullptr;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_PANELS_H_
