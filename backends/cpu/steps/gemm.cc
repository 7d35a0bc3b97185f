#include "backends/cpu/steps/gemm.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {

namespace {

constexpr int64_t kFlushDepth = 8192;
// The most in one of a SharedBlock's parts of B, which then stays in L1.
constexpr int64_t kSharedPartFloats = 6144;

// Holds what one task has summed so far in double precision, so that its part of C starts afresh.
struct Totals {
  void Take() {
    ForEach([this](float& sum, double& total) {
      total = (started ? total : 0) + std::exchange(sum, 0.0f);
    });
    started = true;
  }

  void GiveBack() const {
    if (started) ForEach([](float& sum, double& total) { sum = static_cast<float>(total + sum); });
  }

  template <typename Visit>
  void ForEach(const Visit& visit) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t col = 0; col < cols; ++col)
        visit(c[row * c_stride + col], totals[row * cols + col]);
    }
  }

  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t cols;
  double* totals;
  bool started = false;
};

}  // namespace

bool CanMultiply(const Access& a, const Access& b, const Device& device) {
  if (a.dtype == GT_F32) return b.dtype == GT_F32 || (sdk::IsHalf(b.dtype) && b.packable);
  return a.dtype == GT_BF16 && b.dtype == GT_BF16 && device.gemm.multiply_pairs != nullptr;
}

struct Gemm::Call {
  const std::byte* a;
  const std::byte* b;
  const void* const* operands;
  void* out;
};

Gemm::Gemm(GemmGeometry geometry, Panels b, Epilogue epilogue, const Device& device)
    : geometry_(std::move(geometry)),
      b_(std::move(b)),
      epilogue_(std::move(epilogue)),
      kernels_(device.gemm),
      rows_(geometry_.rows.element_count()) {
  // With few rows the time goes into reading B, as if a whole tile were computed.
  const double rows = static_cast<double>(rows_);
  threads_ = device.ThreadsForFlops(flops() / rows * std::max(rows, 2.0 * kernels_.tile_rows));
  ChooseBlocking(device);
  PlanTotals();
  PlanSums();
  PlanCopies();
}

double Gemm::flops() const {
  return 2.0 * static_cast<double>(std::ssize(geometry_.products) * rows_) *
         static_cast<double>(geometry_.runs.element_count() * geometry_.run_length *
                             b_.layout().cols());
}

// The shares of L2 were measured on whole models, on an Ice Lake Xeon with 1.25 MiB per core. The
// optimum is broad: other values moved the totals by a few percent.
void Gemm::ChooseBlocking(const Device& device) {
  const PanelLayout& layout = b_.layout();
  const int64_t l2_floats = device.l2_bytes / int64_t{sizeof(float)};
  const int64_t tile = kernels_.tile_rows;

  b_is_near_ = geometry_.b_recurs && rows_ <= tile &&
               layout.size() * b_.element_bytes() <= threads_ * device.l2_bytes * 3 / 4;

  // A block of one panel and the next, which is being fetched, share L2 with the rows of A. Few
  // rows wait on memory, and gain from a block that starts as soon as a little has arrived.
  constexpr int64_t kStreamingDepth = 128;
  // A single tile is through a block of a narrow panel in the time that it takes to start one.
  constexpr int64_t kSingleTileElements = kStreamingDepth * 64;
  const int64_t max_depth = b_is_near_      ? kFlushDepth
                            : rows_ <= tile ? kSingleTileElements / kernels_.panel_width
                            : rows_ <= 4 * tile
                                ? kStreamingDepth
                                : std::max(kStreamingDepth, l2_floats / 8 / kernels_.panel_width);
  const int64_t runs = geometry_.runs.element_count();
  const int64_t length = CeilDiv(geometry_.run_length, TermsPerRow());
  const int64_t runs_per_block =
      CeilDiv(runs, CeilDiv(runs, std::max<int64_t>(1, max_depth / length)));
  const int64_t piece = CeilDiv(length, CeilDiv(length, max_depth));
  for (int64_t run = 0; run < runs; run += runs_per_block) {
    for (int64_t start = 0; start < length; start += piece) {
      depth_blocks_.push_back({run, std::min(runs_per_block, runs - run), start,
                               std::min(piece, length - start), run * length + start});
    }
  }

  // Where all of B stays in L2, short blocks of rows let A and C stream through. Otherwise each
  // block of rows fetches B again, so they are as tall as L2 allows.
  const bool b_stays = layout.size() <= l2_floats / 3;
  const int64_t max_rows =
      b_stays ? 16 * tile : std::max(tile, l2_floats / 4 / (runs_per_block * piece));
  row_blocks_ = CeilDiv(rows_, max_rows);

  // A large B that changes, as a weight does in training, would cross the memory bus three times if
  // it were packed whole. Each block of rows packs it anew, so there may be only a few.
  const int64_t tall_blocks = CeilDiv(rows_, 96 * tile);
  if (b_.suits_parts() && !b_stays && tall_blocks <= 2) {
    packs_parts_ = true;
    row_blocks_ = tall_blocks;
  }
  // Widening in registers is repeated for each tile of rows.
  const bool widens = b_.needs_widening() && (rows_ > 4 * tile || geometry_.step != 1);
  if (packs_parts_ || widens)
    part_bytes_ = AlignedBytes(runs_per_block * piece * kernels_.panel_width);

  // Threads that split the rows each read all of B, and those that split the panels all of A.
  if (threads_ == 1 || std::ssize(geometry_.products) >= int64_t{4} * threads_) return;
  const bool a_is_larger = rows_ > layout.cols() && !packs_parts_;
  if (a_is_larger || layout.panels() < threads_) {
    row_blocks_ = std::min(RoundUp(row_blocks_, threads_), CeilDiv(rows_, tile));
  }
  if (!a_is_larger || row_blocks_ < threads_) {
    // A transposed A is copied, which each task should repay with many panels.
    const bool a_stays =
        geometry_.step == 1 && CeilDiv(rows_, row_blocks_) * layout.depth() <= l2_floats / 2;
    panel_groups_ = a_stays ? layout.panels() : std::min<int64_t>(layout.panels(), threads_);
    // A single tile is through one panel in little more than it takes to start a task.
    constexpr int64_t kLeastTaskElements = 1 << 15;
    if (ReadsInOrder()) {
      panel_groups_ =
          std::min(panel_groups_, RoundUp(CeilDiv(layout.size(), kLeastTaskElements), threads_));
    }
  }
  // A few tasks that the threads cannot share evenly would leave some of them idle.
  for (; !packs_parts_; ++row_blocks_) {
    const int64_t tasks = std::ssize(geometry_.products) * row_blocks_ * panel_groups_;
    const int64_t fewest_rows = (tasks < threads_ ? 2 : 4) * tile;
    if (10 * tasks >= 9 * RoundUp(tasks, threads_) || rows_ < (row_blocks_ + 1) * fewest_rows)
      break;
  }
}

// Each panel is then finished before the next starts.
bool Gemm::ReadsInOrder() const {
  return rows_ <= kernels_.tile_rows && !packs_parts_ && !epilogue_.sums_lie_apart() &&
         b_.layout().depth() <= kFlushDepth;
}

int64_t Gemm::TaskRows() const {
  const int64_t tile = kernels_.tile_rows;
  return std::min(rows_, CeilDiv(CeilDiv(rows_, tile), row_blocks_) * tile);
}

int64_t Gemm::TaskCols() const {
  const PanelLayout& layout = b_.layout();
  return std::min(layout.cols(), CeilDiv(layout.panels(), panel_groups_) * kernels_.panel_width);
}

// The kernel adds a chain of terms at a time to C, whose own error would grow with their number.
void Gemm::PlanTotals() {
  int64_t flushed = 0;
  for (DepthBlock& depth : depth_blocks_) {
    depth.flushes = depth.first_k - flushed >= kFlushDepth;
    if (depth.flushes) flushed = depth.first_k;
  }
  if (flushed > 0) totals_bytes_ = AlignedBytes(2 * TaskRows() * TaskCols());
}

// With one block of depth, a panel is finished before the next starts, and all use the same place.
void Gemm::PlanSums() {
  if (!epilogue_.sums_lie_apart()) return;
  sums_stride_ = depth_blocks_.size() > 1 ? TaskCols() : std::min(TaskCols(), kernels_.panel_width);
  sums_bytes_ = AlignedBytes(TaskRows() * sums_stride_);
}

// Read in place, a transposed A gives each step a new cache line, and wide rows put those lines
// into few sets of the cache. A copy pays once several panels read it.
void Gemm::PlanCopies() {
  if (geometry_.step == 1 || geometry_.runs.element_count() > 1 || TaskCols() < 128 ||
      rows_ <= kernels_.tile_rows || geometry_.rows.Collapsed().strides != sdk::Ints{1})
    return;
  const int64_t width = RoundUp(depth_blocks_[0].run_length, kernels_.lanes);
  copy_bytes_ = AlignedBytes(TaskRows() * width) + AlignedBytes(2 * TaskRows());
}

void Gemm::CopyRows(const void* corner, std::byte* copy, GemmBlock& block) const {
  auto* offsets = reinterpret_cast<int64_t*>(copy);
  auto* rows = reinterpret_cast<float*>(copy + AlignedBytes(2 * TaskRows()));
  kernels_.pack_panel({const_cast<void*>(corner), 1, geometry_.step}, block.rows, block.run_length,
                      rows);
  const int64_t width = RoundUp(block.run_length, kernels_.lanes);
  for (int64_t row = 0; row < block.rows; ++row) offsets[row] = row * width - run_offsets_[0];
  block.a = rows;
  block.row_offsets = offsets;
  block.a_step = 1;
}

absl::Status Gemm::Prepare(sdk::Context context) {
  StridedView rows = geometry_.rows.Collapsed();
  if (rows.rank() == 1) {
    row_stride_ = rows.strides[0];
    rows.sizes[0] = TaskRows();
  }
  row_offsets_ = OffsetTable(rows);
  run_offsets_ = geometry_.runs.Positions();
  if (const std::optional<StridedView>& out = geometry_.out_rows)
    out_lines_ = OffsetTable(out->Axes(0, out->rank() - 1));
  return b_.Prepare(context);
}

void Gemm::Run(const void* a, const void* const* operands, void* out, std::byte* workspace) const {
  const Call call = {
      static_cast<const std::byte*>(a),
      packs_parts_ ? nullptr : static_cast<const std::byte*>(b_.Get(operands, workspace)), operands,
      out};
  std::byte* scratch = workspace + SharedBytes();
  ParallelFor(
      threads_, std::ssize(geometry_.products) * row_blocks_ * panel_groups_,
      [&](int64_t task, int thread) { RunTask(call, task, scratch + thread * ScratchBytes()); });
}

void Gemm::RunTask(const Call& call, int64_t task, std::byte* scratch) const {
  const PanelLayout& layout = b_.layout();
  const int64_t group = task % panel_groups_;
  const int64_t first_panel = layout.panels() * group / panel_groups_;
  const int64_t last_panel = layout.panels() * (group + 1) / panel_groups_;
  const int64_t row_block = task / panel_groups_ % row_blocks_;
  const int64_t tiles = CeilDiv(rows_, kernels_.tile_rows);
  const int64_t first_row = tiles * row_block / row_blocks_ * kernels_.tile_rows;
  const int64_t last_row =
      std::min(rows_, tiles * (row_block + 1) / row_blocks_ * kernels_.tile_rows);
  if (first_row == last_row) return;
  const GemmGeometry::Product& product = geometry_.products[task / panel_groups_ / row_blocks_];
  const auto part_of_b = [&](int64_t panel, const DepthBlock& depth) {
    return call.b + b_.element_bytes() * (product.matrix * layout.size() + layout.offset(panel) +
                                          depth.first_k * layout.width(panel));
  };
  const int64_t out_row = product.out_row + first_row;

  GemmBlock block;
  block.rows = last_row - first_row;
  block.row_offsets = row_offsets_.data() + (row_stride_ ? 0 : first_row);
  const int64_t terms = TermsPerRow();
  const int64_t a_bytes = int64_t{sizeof(float)} / terms;
  const std::byte* a = call.a + (product.a_offset + first_row * row_stride_.value_or(0)) * a_bytes;
  if (part_bytes_ == 0 || multiplies_pairs()) block.storage = b_.storage();
  block.whole_depth = layout.depth();
  block.a_step = geometry_.step;
  block.streams = b_.streams() && !b_is_near_;
  block.c_stride = epilogue_.sums_lie_apart() ? sums_stride_ : geometry_.out_cols;
  block.addend_stride = epilogue_.addend_stride();
  const int64_t first_col = layout.first_col(first_panel);
  float* const sums =
      epilogue_.sums_lie_apart()
          ? reinterpret_cast<float*>(scratch + part_bytes_ + epilogue_.scratch_bytes())
          : static_cast<float*>(call.out) + out_row * block.c_stride + product.out_col + first_col;
  const bool panels_share_sums = epilogue_.sums_lie_apart() && depth_blocks_.size() == 1;
  Totals totals = {sums, block.c_stride, block.rows,
                   std::min(layout.first_col(last_panel), layout.cols()) - first_col,
                   reinterpret_cast<double*>(scratch + ScratchBytes() - totals_bytes_)};
  const bool has_start = starting_sums() != nullptr;
  const float* start = epilogue_.Addend(call.operands, out_row, product.out_col + first_col);
  for (int64_t row = 0; has_start && start != sums && row < block.rows; ++row)
    std::copy_n(start + row * block.addend_stride, totals.cols, sums + row * block.c_stride);
  const auto multiply = [&](int64_t panel, const DepthBlock& depth, int64_t next_panel,
                            const DepthBlock& next_depth) {
    const bool last = &depth == &depth_blocks_.back();
    const std::byte* const runs = a + depth.start_in_run * terms * geometry_.step * a_bytes;
    block.run_offsets = run_offsets_.data() + depth.first_run;
    block.runs = depth.runs;
    block.run_length =
        std::min(depth.run_length * terms, geometry_.run_length - depth.start_in_run * terms);
    if (copy_bytes_ == 0) {
      block.a = runs;
    } else if (panel == first_panel) {
      CopyRows(runs + (row_offsets_[0] + run_offsets_[0]) * a_bytes,
               scratch + ScratchBytes() - totals_bytes_ - copy_bytes_, block);
    }
    block.accumulate = has_start || depth.first_k > 0;
    const int64_t out_col = product.out_col + layout.first_col(panel);
    block.cols = layout.cols(panel);
    block.c = sums + (panels_share_sums ? 0 : layout.first_col(panel) - first_col);
    block.clamp = last ? epilogue_.clamp() : Clamp();
    block.bias = last ? epilogue_.Bias(call.operands, out_col) : nullptr;
    block.addend = last && !has_start ? epilogue_.Addend(call.operands, out_row, out_col) : nullptr;

    auto* part = reinterpret_cast<float*>(scratch);
    const int64_t length = depth.runs * depth.run_length;
    block.b = part;
    if (packs_parts_) {
      b_.PackPart(call.operands, product.matrix, panel, depth.first_k, length, part);
      block.upcoming_rows =
          b_.SourceOfPart(call.operands, product.matrix, next_panel, next_depth.first_k,
                          next_depth.runs * next_depth.run_length);
    } else {
      if (part_bytes_ > 0) {
        kernels_.widen(b_.storage(), part_of_b(panel, depth), length * layout.width(panel), part);
      } else {
        block.b = part_of_b(panel, depth);
      }
    }
    if (!packs_parts_ && !b_is_near_) {
      block.upcoming = part_of_b(next_panel, next_depth);
      block.upcoming_bytes =
          next_depth.runs * next_depth.run_length * layout.width(next_panel) * b_.element_bytes();
    }
    kernels_.For(block.storage)(block);
  };
  const auto finish = [&](float* corner, int64_t col, int64_t cols) {
    for (int64_t row = first_row; row < last_row;) {
      int64_t place = product.out_row + row;
      int64_t count = last_row - row;
      if (const std::optional<StridedView>& out = geometry_.out_rows) {
        const int64_t along = row % out->sizes.back();
        place = out->offset + out_lines_[row / out->sizes.back()] + along * out->strides.back();
        count = std::min(count, out->sizes.back() - along);
      }
      epilogue_.Finish(call.operands,
                       {corner + (row - first_row) * block.c_stride, block.c_stride, 1}, call.out,
                       place, count, product.out_col + col, cols, scratch + part_bytes_);
      row += count;
    }
  };
  // After this task's last block, the thread most likely goes on to the next group of panels.
  const auto after = [&](int64_t panel) { return panel + 1 < layout.panels() ? panel + 1 : 0; };

  if (ReadsInOrder()) {
    for (int64_t panel = first_panel; panel < last_panel; ++panel) {
      for (size_t i = 1; i < depth_blocks_.size(); ++i)
        multiply(panel, depth_blocks_[i - 1], panel, depth_blocks_[i]);
      multiply(panel, depth_blocks_.back(), after(panel), depth_blocks_[0]);
    }
    return finish(sums, first_col, totals.cols);
  }
  for (const DepthBlock& depth : depth_blocks_) {
    const bool last = &depth == &depth_blocks_.back();
    if (depth.flushes) totals.Take();
    if (last) totals.GiveBack();
    for (int64_t panel = first_panel; panel < last_panel; ++panel) {
      if (panel + 1 < last_panel) {
        multiply(panel, depth, panel + 1, depth);
      } else {
        multiply(panel, depth, last ? after(panel) : first_panel,
                 last ? depth_blocks_[0] : *(&depth + 1));
      }
      if (last) finish(block.c, layout.first_col(panel), block.cols);
    }
  }
}

bool Gemm::has_plain_rows() const {
  return geometry_.products.size() == 1 && run_offsets_.size() == 1 && geometry_.step == 1;
}

int64_t Gemm::lined_up_row_bytes() const {
  return OddLines(geometry_.run_length * 4 / TermsPerRow(), 1);
}

int64_t Gemm::shared_scratch_bytes() const {
  const bool has_totals = b_.layout().depth() > kFlushDepth;
  return AlignedBytes(kSharedPartFloats +
                      (has_totals ? 2 * SharingStep::kBlockRows * SharingStep::kBlockCols : 0));
}

void Gemm::LineUp(const void* a, std::byte* rows) const {
  const int64_t a_bytes = int64_t{sizeof(float)} / TermsPerRow();
  const int64_t row_bytes = lined_up_row_bytes();
  for (int64_t row = 0; row < rows_; ++row) {
    const int64_t start = geometry_.products[0].a_offset + run_offsets_[0] +
                          (row_stride_ ? row_offsets_[0] + row * *row_stride_ : row_offsets_[row]);
    std::memcpy(rows + row * row_bytes, static_cast<const std::byte*>(a) + start * a_bytes,
                geometry_.run_length * a_bytes);
  }
}

void Gemm::Multiply(const SharedBlock& shared) const {
  static constexpr int64_t kOneRun = 0;
  const PanelLayout& layout = b_.layout();
  const int64_t terms = TermsPerRow();
  const int64_t piece =
      CeilDiv(layout.depth(), CeilDiv(layout.depth(), kSharedPartFloats / kernels_.panel_width));
  const bool widens = b_.needs_widening() && shared.rows > 4 * kernels_.tile_rows;
  auto* part = reinterpret_cast<float*>(shared.scratch);
  GemmBlock block = {.rows = shared.rows,
                     .row_offsets = shared.row_offsets,
                     .run_offsets = &kOneRun,
                     .whole_depth = layout.depth(),
                     .storage = widens ? Storage::kFloat : b_.storage(),
                     .c = shared.sums,
                     .c_stride = shared.sums_stride,
                     .streams = b_.streams()};
  // B is read in the order in which it lies.
  const auto* b = static_cast<const std::byte*>(b_.prepacked()) +
                  layout.offset(shared.first_panel) * b_.element_bytes();
  for (int64_t panel = shared.first_panel; panel < shared.last_panel; ++panel) {
    const int64_t width = layout.width(panel);
    block.cols = layout.cols(panel);
    Totals totals = {block.c, block.c_stride, block.rows, block.cols,
                     reinterpret_cast<double*>(part + kSharedPartFloats)};
    for (int64_t k = 0, flushed = 0; k < layout.depth(); k += piece) {
      const int64_t length = std::min(piece, layout.depth() - k);
      if (k - flushed >= kFlushDepth) {
        totals.Take();
        flushed = k;
      }
      block.a = shared.a + k * sizeof(float);
      block.run_length = std::min(length * terms, geometry_.run_length - k * terms);
      block.accumulate = k > 0;
      block.b = widens ? part : static_cast<const void*>(b);
      if (widens) kernels_.widen(b_.storage(), b, length * width, part);
      block.upcoming_bytes = length * width * b_.element_bytes();
      block.upcoming = b += block.upcoming_bytes;
      kernels_.For(block.storage)(block);
    }
    totals.GiveBack();
    block.c += block.cols;
  }
}

}  // namespace geartrain::cpu
