#include "backends/cpu/fused/loop.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

// A tile spans the last two axes. Where they hold only a few elements, as in a pixel shuffle, the
// nearest axis that is long enough gives the rows instead.
void LengthenTiles(const std::vector<StridedView*>& views) {
  constexpr int64_t kFewElements = 128;
  const sdk::Ints& sizes = views[0]->sizes;
  const size_t rows = sizes.size() - 2;
  size_t longest = rows;
  for (size_t axis = rows; axis-- > 0 && sizes[longest] * sizes.back() < kFewElements;) {
    if (sizes[axis] > sizes[longest]) longest = axis;
  }
  for (StridedView* view : views) {
    std::swap(view->sizes[rows], view->sizes[longest]);
    std::swap(view->strides[rows], view->strides[longest]);
  }
}

}  // namespace

std::optional<Loop> Loop::Plan(Expression expression, StridedView target, const Device& device) {
  std::vector<StridedView*> views = {&target};
  for (Access& leaf : expression.leaves) views.push_back(&leaf.view);
  if (!AlignViews(views)) return std::nullopt;
  bool transposing = false;
  for (StridedView* view : views) {
    while (view->rank() < 2) {
      view->sizes.insert(view->sizes.begin(), 1);
      view->strides.insert(view->strides.begin(), 1);
    }
    transposing = transposing || view->strides.back() > 1;
  }
  LengthenTiles(views);
  std::optional<TileProgram> program = TileProgram::Compile(expression, device);
  if (!program) return std::nullopt;

  Loop loop;
  loop.program_ = *std::move(program);
  const int64_t elements = loop.program_.best_elements();
  const int64_t rows = target.sizes[target.rank() - 2];
  const int64_t cols = target.sizes.back();
  // A transposed leaf has a cache line per column, which the following rows should use up.
  constexpr int64_t kTransposedCols = 32;
  const int64_t widest = transposing ? std::max(kTransposedCols, elements / rows) : elements;
  loop.tile_cols_ = std::min(cols, widest);
  loop.tile_rows_ = std::min(rows, elements / loop.tile_cols_);
  loop.row_tiles_ = CeilDiv(rows, loop.tile_rows_);
  loop.col_tiles_ = CeilDiv(cols, loop.tile_cols_);
  loop.tiles_ = target.element_count() / (rows * cols) * loop.row_tiles_ * loop.col_tiles_;
  loop.threads_ = device.ThreadsForElements(target.element_count() *
                                            static_cast<int64_t>(expression.operations.size()));
  loop.accesses_ = std::move(expression.leaves);
  loop.leaves_ = loop.accesses_.size();
  const size_t first_result = expression.operations.size() - expression.results;
  for (size_t i = 0; i < expression.results; ++i)
    loop.accesses_.push_back({i, expression.operations[first_result + i].result_dtype, target});
  return loop;
}

void Loop::Run(const void* const* operands, void* const* results, std::byte* workspace) const {
  ParallelRanges(threads_, tiles_, [&](int64_t first, int64_t last, int thread) {
    for (int64_t tile = first; tile < last; ++tile) {
      RunTile(tile, operands, results, workspace + thread * program_.scratch_bytes());
    }
  });
}

void Loop::RunTile(int64_t tile, const void* const* operands, void* const* results,
                   std::byte* scratch) const {
  const sdk::Ints& sizes = accesses_.back().view.sizes;
  const size_t rank = sizes.size();
  // An axis of an aligned view has at least two elements, so 64 axes are enough.
  std::array<int64_t, 64> corner;
  corner[rank - 1] = tile % col_tiles_ * tile_cols_;
  tile /= col_tiles_;
  corner[rank - 2] = tile % row_tiles_ * tile_rows_;
  tile /= row_tiles_;
  for (size_t axis = rank - 2; axis-- > 0;) {
    corner[axis] = tile % sizes[axis];
    tile /= sizes[axis];
  }

  std::array<Tile, TileProgram::kMaxLeaves + TileProgram::kMaxResults> tiles;
  for (size_t index = 0; index < accesses_.size(); ++index) {
    const Access& access = accesses_[index];
    int64_t position = access.view.offset;
    for (size_t axis = 0; axis < rank; ++axis) position += corner[axis] * access.view.strides[axis];
    tiles[index] = TileAt(
        access, index < leaves_ ? operands[access.operand] : results[access.operand], position);
  }
  program_.Run(tiles.data(), &tiles[leaves_],
               std::min(tile_rows_, sizes[rank - 2] - corner[rank - 2]),
               std::min(tile_cols_, sizes[rank - 1] - corner[rank - 1]), scratch);
}

}  // namespace geartrain::cpu
