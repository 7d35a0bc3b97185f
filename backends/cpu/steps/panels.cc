#include "backends/cpu/steps/panels.h"

#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "backends/cpu/fused/tile_program.h"
#include "backends/cpu/host/thread_pool.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

int64_t PackedDepth(const StridedView& view, int64_t paired_run) {
  const int64_t depth = view.element_count() / view.sizes.back();
  return paired_run > 0 ? depth / paired_run * CeilDiv(paired_run, 2) : depth;
}

}  // namespace

PanelLayout::PanelLayout(int64_t depth, int64_t cols, int threads, const GemmKernels& kernels)
    : depth_(depth),
      cols_(cols),
      lanes_(kernels.lanes),
      vectors_(CeilDiv(cols, lanes_)),
      panels_(CeilDiv(cols, kernels.panel_width)) {
  // Panels of under three quarters of the full width would cost more than the even share gains.
  const int64_t even = RoundUp(panels_, threads);
  if (4 * vectors_ * lanes_ >= 3 * even * kernels.panel_width) panels_ = even;
  even_width_ = vectors_ % panels_ == 0 ? vectors_ / panels_ * lanes_ : 0;
}

// Holds a copy of the description, since packed weights outlive the step that asked for them.
class Panels::Packing : public sdk::Packing {
 public:
  explicit Packing(Panels panels) : panels_(std::move(panels)) {}

  std::string key() const override {
    const StridedView& view = panels_.source_.view;
    // Only runs of odd length leave a trace.
    const int64_t odd_run = panels_.paired_run_ % 2 * panels_.paired_run_;
    return absl::StrCat(
        "cpu panels ", panels_.element_bytes(), " ", odd_run, " ", panels_.kernels_.lanes, " ",
        panels_.layout_.panels(), " ", view.offset, " [", absl::StrJoin(view.sizes, ","), "] [",
        absl::StrJoin(view.strides, ","), "] [", absl::StrJoin(panels_.matrix_offsets_, ","), "]");
  }
  size_t packed_bytes() const override { return panels_.packed_bytes(); }
  void Pack(const void* original, void* packed) const override {
    panels_.tally_->Add(panels_.packed_bytes());
    if (panels_.needs_widening())
      return panels_.PackNarrow(static_cast<const uint16_t*>(original),
                                static_cast<uint16_t*>(packed));
    panels_.Pack(original, static_cast<float*>(packed));
  }
  // Views repeat elements only by broadcasting. Without it, the count tells whether all are there.
  bool reversible() const override {
    const StridedView view = panels_.source_.view.Collapsed();
    return std::ranges::count(view.strides, 0) == 0 &&
           view.element_count() * std::ssize(panels_.matrix_offsets_) ==
               panels_.source_.operand_elements;
  }
  void Unpack(const void* packed, void* original) const override {
    if (panels_.storage() != Storage::kFloat)
      return panels_.Unpack(static_cast<const uint16_t*>(packed), static_cast<uint16_t*>(original));
    panels_.Unpack(static_cast<const float*>(packed), static_cast<float*>(original));
  }

 private:
  Panels panels_;
};

Panels::Panels(const Access& matrix, std::vector<int64_t> matrix_offsets, const Device& device,
               int64_t paired_run)
    : source_(matrix),
      matrix_offsets_(std::move(matrix_offsets)),
      piece_offsets_(matrix.view.Axes(0, matrix.view.rank() - 2).Positions()),
      paired_run_(paired_run),
      layout_(PackedDepth(matrix.view, paired_run), matrix.view.sizes.back(), device.threads,
              device.gemm),
      kernels_(device.gemm),
      threads_(device.ThreadsForElements(std::ssize(matrix_offsets_) * layout_.size())),
      tally_(device.weights.get()) {}

absl::Status Panels::Prepare(sdk::Context context) {
  if (!source_.packable) return absl::OkStatus();
  return ToAbsl(context.Pack(source_.operand, std::make_unique<Packing>(*this), &prepacked_));
}

const void* Panels::Get(const void* const* operands, std::byte* workspace) const {
  if (prepacked_ != nullptr) return prepacked_;
  auto* packed = reinterpret_cast<float*>(workspace);
  Pack(operands[source_.operand], packed);
  return packed;
}

void Panels::Pack(const void* original, float* packed) const {
  const int64_t panels = layout_.panels();
  // Pairs may span two pieces.
  const int64_t pieces =
      layout_.depth() % std::ssize(piece_offsets_) == 0 ? std::ssize(piece_offsets_) : 1;
  const int64_t piece_depth = layout_.depth() / pieces;
  // A filter's taps share cache lines, so all of them are taken for a few rows at a time.
  const int64_t rows = pieces > 1 ? 16 : piece_depth;
  ParallelFor(threads_, std::ssize(matrix_offsets_) * panels, [&](int64_t task, int /*thread*/) {
    const int64_t panel = task % panels;
    float* to = packed + task / panels * layout_.size() + layout_.offset(panel);
    for (int64_t first = 0; first < piece_depth; first += rows) {
      for (int64_t row = first; row < layout_.depth(); row += piece_depth) {
        PackRows(original, task / panels, panel, row, std::min(rows, piece_depth - first),
                 to + row * layout_.width(panel));
      }
    }
  });
}

int64_t Panels::RowOffset(int64_t k) const {
  const StridedView& view = source_.view;
  const int64_t piece_depth = view.sizes[view.rank() - 2];
  return piece_offsets_[k / piece_depth] + k % piece_depth * view.strides[view.rank() - 2];
}

void Panels::PackRows(const void* original, int64_t matrix, int64_t panel, int64_t first_row,
                      int64_t depth, float* packed) const {
  const StridedView& view = source_.view;
  const int64_t piece_depth = view.sizes[view.rank() - 2];
  const int64_t corner =
      view.offset + matrix_offsets_[matrix] + layout_.first_col(panel) * view.strides.back();
  if (paired_run_ > 0) return PackPairs(original, corner, panel, first_row, depth, packed);
  for (int64_t row = first_row; row < first_row + depth;) {
    const int64_t rows = std::min(piece_depth - row % piece_depth, first_row + depth - row);
    kernels_.pack_panel(TileAt(source_, original, corner + RowOffset(row)), rows,
                        layout_.cols(panel), packed);
    packed += rows * layout_.width(panel);
    row += rows;
  }
}

GemmBlock::Rows Panels::SourceOfPart(const void* const* operands, int64_t matrix, int64_t panel,
                                     int64_t first_row, int64_t depth) const {
  if (source_.dtype != GT_F32 || piece_offsets_.size() > 1) return {};
  constexpr int64_t kBytes = sizeof(float);
  const int64_t col_stride = source_.view.strides.back();
  const int64_t row_stride = source_.view.strides[source_.view.rank() - 2];
  const float* corner = source_.Floats(operands) + matrix_offsets_[matrix] +
                        layout_.first_col(panel) * col_stride + RowOffset(first_row);
  if (col_stride == 1) return {corner, depth, layout_.cols(panel) * kBytes, row_stride * kBytes};
  return {corner, layout_.cols(panel), depth * kBytes, col_stride * kBytes};
}

void Panels::PackPairs(const void* original, int64_t corner, int64_t panel, int64_t first_row,
                       int64_t depth, float* packed) const {
  const int64_t piece_depth = source_.view.sizes[source_.view.rank() - 2];
  const int64_t run_rows = CeilDiv(paired_run_, 2);
  for (int64_t row = first_row; row < first_row + depth;) {
    const int64_t in_run = 2 * (row % run_rows);
    const int64_t k = row / run_rows * paired_run_ + in_run;
    const int64_t wanted = std::min(paired_run_ - in_run, 2 * (first_row + depth - row));
    const int64_t in_piece = piece_depth - k % piece_depth;
    Tile numbers = TileAt(source_, original, corner + RowOffset(k));
    int64_t count = wanted <= in_piece ? wanted : in_piece / 2 * 2;
    if (count == 0) {
      // The pair's second half starts the next piece.
      numbers.row_stride = RowOffset(k + 1) - RowOffset(k);
      count = 2;
    }
    kernels_.pack_pairs(numbers, count, layout_.cols(panel), packed);
    packed += CeilDiv(count, 2) * layout_.width(panel);
    row += CeilDiv(count, 2);
  }
}

void Panels::PackNarrow(const uint16_t* original, uint16_t* packed) const {
  const StridedView& view = source_.view;
  const std::vector<int64_t> rows = view.Axes(0, view.rank() - 1).Positions();
  const int64_t col_stride = view.strides.back();
  const int64_t panels = layout_.panels();
  ParallelFor(threads_, std::ssize(matrix_offsets_) * panels, [&](int64_t task, int /*thread*/) {
    const int64_t panel = task % panels;
    const int64_t cols = layout_.cols(panel);
    const int64_t width = layout_.width(panel);
    const uint16_t* corner = original + view.offset + matrix_offsets_[task / panels] +
                             layout_.first_col(panel) * col_stride;
    uint16_t* to = packed + task / panels * layout_.size() + layout_.offset(panel);
    for (const int64_t row : rows) {
      for (int64_t col = 0; col < width; ++col)
        *to++ = col < cols ? corner[row + col * col_stride] : 0;
    }
  });
}

template <typename T>
void Panels::Unpack(const T* packed, T* original) const {
  const StridedView& view = source_.view;
  const std::vector<int64_t> rows = view.Axes(0, view.rank() - 1).Positions();
  const int64_t col_stride = view.strides.back();
  for (const int64_t matrix : matrix_offsets_) {
    for (int64_t panel = 0; panel < layout_.panels(); ++panel) {
      T* corner = original + view.offset + matrix + layout_.first_col(panel) * col_stride;
      const int64_t cols = layout_.cols(panel);
      for (int64_t k = 0; k < std::ssize(rows); ++k) {
        const T* from = packed + PlaceOf(k, panel);
        for (int64_t col = 0; col < cols; ++col)
          corner[rows[k] + col * col_stride] = from[col * column_step()];
      }
    }
    packed += layout_.size() * column_step();
  }
}

}  // namespace geartrain::cpu
