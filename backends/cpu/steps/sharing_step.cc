#include "backends/cpu/steps/sharing_step.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

constexpr int64_t kBlockSumsBytes =
    SharingStep::kBlockRows * SharingStep::kBlockCols * sizeof(float);

}  // namespace

// The scratch holds the rows, their offsets, and then each thread's sums and scratch.
class SharingStep::Meeting {
 public:
  Meeting(std::span<const gt_step_call> calls, std::byte* scratch)
      : calls_(calls), first_(StepOf(calls[0])), lined_up_(scratch) {
    const Sharing& sharing = first_.sharing_;
    for (const gt_step_call& call : calls_) {
      const SharingStep& step = StepOf(call);
      rows_ += step.sharing_.rows;
      thread_bytes_ = std::max(thread_bytes_, step.ThreadBytes());
    }
    offsets_ = reinterpret_cast<int64_t*>(scratch + RoundUp(rows_ * sharing.row_bytes, 64));
    for (int64_t row = 0; row < rows_; ++row)
      offsets_[row] = row * (sharing.row_bytes / sharing.offset_bytes);
    threads_scratch_ = reinterpret_cast<std::byte*>(offsets_ + RoundUp(rows_, 8));
  }

  static const SharingStep& StepOf(const gt_step_call& call) {
    return static_cast<const SharingStep&>(*static_cast<const sdk::Step*>(call.state));
  }

  void Run() const {
    LineUp();
    const Sharing& sharing = first_.sharing_;
    const int threads = ThreadsFor(sharing.weight_bytes);
    const int64_t panels = sharing.layout->panels();
    const int64_t groups =
        std::min(panels, RoundUp(CeilDiv(panels, first_.panels_per_block_), threads));
    const int64_t row_blocks = CeilDiv(rows_, kBlockRows);
    ParallelFor(threads, row_blocks * groups, [&](int64_t task, int thread) {
      const int64_t row_block = task / groups;
      const int64_t group = task % groups;
      RunBlock(rows_ * row_block / row_blocks, rows_ * (row_block + 1) / row_blocks,
               panels * group / groups, panels * (group + 1) / groups,
               threads_scratch_ + thread * thread_bytes_);
    });
  }

 private:
  int ThreadsFor(int64_t bytes) const {
    constexpr int64_t kBytesForThread = 16 << 10;
    return static_cast<int>(std::clamp<int64_t>(bytes / kBytesForThread, 1, first_.most_threads_));
  }

  void LineUp() const {
    const int64_t row_bytes = first_.sharing_.row_bytes;
    ParallelFor(ThreadsFor(4 * rows_ * row_bytes), std::ssize(calls_),
                [&](int64_t i, int /*thread*/) {
                  int64_t row = 0;
                  for (const gt_step_call& call : calls_.first(i))
                    row += StepOf(call).sharing_.rows;
                  StepOf(calls_[i]).LineUp(calls_[i].operands, calls_[i].workspace,
                                           lined_up_ + row * row_bytes);
                });
  }

  void RunBlock(int64_t first_row, int64_t last_row, int64_t first_panel, int64_t last_panel,
                std::byte* scratch) const {
    auto* sums = reinterpret_cast<float*>(scratch);
    scratch += kBlockSumsBytes;
    first_.Multiply({lined_up_, offsets_ + first_row, last_row - first_row, first_panel, last_panel,
                     sums, kBlockCols, scratch});
    const PanelLayout& layout = *first_.sharing_.layout;
    const int64_t col = layout.first_col(first_panel);
    const int64_t cols = std::min(layout.first_col(last_panel), layout.cols()) - col;
    int64_t start = 0;
    for (const gt_step_call& call : calls_) {
      const SharingStep& step = StepOf(call);
      const int64_t top = std::max(start, first_row);
      const int64_t bottom = std::min(start + step.sharing_.rows, last_row);
      if (top < bottom) {
        step.Finish(call, {sums + (top - first_row) * kBlockCols, kBlockCols, 1}, top - start,
                    bottom - top, col, cols, scratch);
      }
      start += step.sharing_.rows;
    }
  }

  std::span<const gt_step_call> calls_;
  const SharingStep& first_;
  std::byte* lined_up_;
  int64_t rows_ = 0;
  int64_t thread_bytes_ = 0;
  int64_t* offsets_;
  std::byte* threads_scratch_;
};

void SharingStep::Offer(const Sharing& sharing) {
  sharing_ = sharing;
  if (sharing.rows > kMostRows) return;
  add_ = elementwise_.find("add");
  max_ = elementwise_.find("max");
  min_ = elementwise_.find("min");
}

int64_t SharingStep::ThreadBytes() const {
  return kBlockSumsBytes +
         RoundUp(std::max(sharing_.scratch_bytes, sharing_.epilogue->scratch_bytes()), 64);
}

sdk::SharedWeights SharingStep::shared_weights() const {
  if (sharing_.weights == nullptr || sharing_.rows > kMostRows) return {};
  const int64_t together_bytes = RoundUp(sharing_.rows * sharing_.row_bytes, 64) +
                                 AlignedBytes(2 * sharing_.rows) + most_threads_ * ThreadBytes();
  return {sharing_.weights, static_cast<size_t>(sharing_.weight_bytes),
          static_cast<size_t>(together_bytes)};
}

sdk::Status SharingStep::RunTogether(const gt_step_call* calls, size_t count, void* scratch) const {
  for (std::span left(calls, count); !left.empty();) {
    const auto& form = Meeting::StepOf(left[0]).sharing_.form;
    const auto unlike = std::ranges::find_if(left, [&](const gt_step_call& call) {
      return Meeting::StepOf(call).sharing_.form != form;
    });
    Meeting({left.begin(), unlike}, static_cast<std::byte*>(scratch)).Run();
    left = {unlike, left.end()};
  }
  return {};
}

void SharingStep::Finish(const gt_step_call& call, const Tile& sums, int64_t row, int64_t rows,
                         int64_t col, int64_t cols, std::byte* scratch) const {
  const Epilogue& epilogue = *sharing_.epilogue;
  const int64_t out_cols = sharing_.layout->cols();
  const Tile target =
      epilogue.sums_lie_apart()
          ? sums
          : Tile{static_cast<float*>(call.results[0]) + row * out_cols + col, out_cols, 1};
  const auto row_of = [](const Tile& tile, int64_t i) {
    return static_cast<float*>(tile.data) + i * tile.row_stride;
  };
  Tile so_far = sums;
  const auto add = [&](const float* terms, int64_t row_stride) {
    if (terms == nullptr) return;
    const Tile arguments[] = {so_far, {const_cast<float*>(terms), row_stride, 1}};
    add_(arguments, target, rows, cols);
    so_far = target;
  };
  add(epilogue.Bias(call.operands, col), 0);
  add(epilogue.Addend(call.operands, row, col), epilogue.addend_stride());
  for (int64_t i = 0; i < rows && so_far.data != target.data; ++i)
    std::memcpy(row_of(target, i), row_of(so_far, i), cols * sizeof(float));
  if (const Clamp& clamp = epilogue.clamp(); clamp.enabled) {
    for (const auto& [op, limit] : {std::pair{max_, clamp.low}, std::pair{min_, clamp.high}}) {
      const Tile arguments[] = {target, {const_cast<float*>(&limit), 0, 0}};
      op(arguments, target, rows, cols);
    }
  }
  epilogue.Finish(call.operands, target, call.results[0], row, rows, col, cols, scratch);
}

}  // namespace geartrain::cpu
