// Sums and means of an expression, which is computed a tile at a time and never reaches memory.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/tile_program.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/expression.h"

namespace geartrain::cpu {
namespace {

// So many tiles are added in their own type before their sum joins the total in float64.
constexpr int64_t kTilesPerFlush = 32;
// Sums are cut into at least this many tasks whatever the threads, so their bits never change.
constexpr int64_t kTasks = 32;

// The operand is [outer, summed, inner]. Tiles lie across the summed axis and the inner one, or,
// where that is 1, across the outer axis and the summed one.
template <typename T>
class SumStep : public Step {
 public:
  SumStep(std::vector<Access> leaves, TileProgram program, double count, const Device& device)
      : leaves_(std::move(leaves)),
        program_(std::move(program)),
        kernels_(device.rows),
        wide_sum_(*FindCombiner(device.isa, "sum", GT_F64)),
        count_(count) {
    const sdk::Ints& sizes = leaves_[0].view.sizes;
    along_rows_ = sizes.size() == 2;
    outer_ = sizes[0];
    summed_ = sizes[1];
    inner_ = along_rows_ ? 1 : sizes[2];
    const int64_t cols = std::min(sizes.back(), kTile);
    const int64_t rows = std::min(sizes[sizes.size() - 2], kTile / cols);
    outer_tile_ = along_rows_ ? rows : 1;
    summed_tile_ = along_rows_ ? cols : rows;
    inner_tile_ = along_rows_ ? 1 : cols;
    blocks_ = CeilDiv(outer_, outer_tile_) * CeilDiv(inner_, inner_tile_);
    parts_ = std::min(CeilDiv(kTasks, blocks_), CeilDiv(summed_, summed_tile_ * kTilesPerFlush));
    threads_ = device.ThreadsForElements(outer_ * summed_ * inner_);
  }

  absl::Status Prepare(sdk::Context /*context*/) override {
    if (!along_rows_) row_offsets_ = StridedView{{summed_tile_}, {inner_tile_}}.Positions();
    return absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* totals = static_cast<double*>(workspace);
    const int64_t count = outer_ * inner_;
    std::fill_n(totals, parts_ * count, 0.0);
    std::byte* scratch = static_cast<std::byte*>(workspace) + TotalsBytes();
    ParallelRanges(threads_, blocks_ * parts_, [&](int64_t first, int64_t last, int thread) {
      for (int64_t task = first; task < last; ++task)
        RunTask(task, operands, totals, scratch + thread * ScratchBytes());
    });
    for (int64_t i = 0; i < count; ++i) {
      double total = 0;
      for (int64_t part = 0; part < parts_; ++part) total += totals[part * count + i];
      static_cast<T*>(results[0])[i] = static_cast<T>(total / count_);
    }
    return {};
  }
  const char* kernel() const override { return "sum"; }
  size_t workspace_bytes() const override { return TotalsBytes() + threads_ * ScratchBytes(); }
  double flops() const override { return static_cast<double>(outer_ * summed_ * inner_); }

 private:
  static constexpr int64_t kTile = TileProgram::kMaxElements * sizeof(float) / sizeof(T);
  // A tile of sums, and one row of them.
  static constexpr int64_t kSumsBytes = 2 * kTile * sizeof(T);

  int64_t TotalsBytes() const { return AlignedBytes(2 * parts_ * outer_ * inner_); }
  int64_t ScratchBytes() const { return kSumsBytes + program_.scratch_bytes(); }

  void RunTask(int64_t task, const void* const* operands, double* totals,
               std::byte* scratch) const {
    const int64_t part = task / blocks_;
    const int64_t inner_blocks = CeilDiv(inner_, inner_tile_);
    const int64_t outer = task % blocks_ / inner_blocks * outer_tile_;
    const int64_t inner = task % inner_blocks * inner_tile_;
    const int64_t kept =
        along_rows_ ? std::min(outer_tile_, outer_ - outer) : std::min(inner_tile_, inner_ - inner);
    totals += (part * outer_ + outer) * inner_ + inner;
    auto* sums = reinterpret_cast<T*>(scratch);
    const Tile result = {sums, along_rows_ ? summed_tile_ : inner_tile_, 1};
    const int64_t tiles = CeilDiv(summed_, summed_tile_);
    const int64_t end = tiles * (part + 1) / parts_;
    for (int64_t tile = tiles * part / parts_; tile < end;) {
      std::fill_n(sums, outer_tile_ * summed_tile_ * inner_tile_, T{0});
      for (const int64_t flush = std::min(end, tile + kTilesPerFlush); tile < flush; ++tile) {
        const int64_t start = tile * summed_tile_;
        std::array<Tile, TileProgram::kMaxLeaves> arguments;
        std::ranges::transform(leaves_, arguments.begin(), [&](const Access& leaf) {
          const sdk::Ints& strides = leaf.view.strides;
          return TileAt(
              leaf, operands[leaf.operand],
              leaf.view.offset + outer * strides[0] + start * strides[1] + inner * strides.back());
        });
        const int64_t length = std::min(summed_tile_, summed_ - start);
        program_.Run(arguments.data(), &result, along_rows_ ? kept : length,
                     along_rows_ ? length : kept, scratch + kSumsBytes);
      }
      Flush(sums, kept, totals);
    }
  }

  void Flush(float* sums, int64_t kept, double* totals) const {
    float* row = sums + kTile;
    if (!along_rows_)
      kernels_.reduce_rows(Reduction::kSum, sums, row_offsets_.data(), summed_tile_, kept, row);
    for (int64_t i = 0; i < kept; ++i) {
      totals[i] += along_rows_ ? kernels_.sum(sums + i * summed_tile_, summed_tile_) : row[i];
    }
  }

  void Flush(double* sums, int64_t kept, double* totals) const {
    double* row = sums + kTile;
    if (along_rows_) {
      wide_sum_.reduce_rows({sums, summed_tile_, 1}, kept, summed_tile_, row);
    } else {
      wide_sum_.reduce_columns({sums, inner_tile_, 1}, summed_tile_, kept, row);
    }
    for (int64_t i = 0; i < kept; ++i) totals[i] += row[i];
  }

  std::vector<Access> leaves_;
  TileProgram program_;
  RowKernels kernels_;
  const Combiner& wide_sum_;
  double count_;  // What a sum is divided by.
  bool along_rows_;
  int64_t outer_, summed_, inner_;
  int64_t outer_tile_, summed_tile_, inner_tile_;
  int64_t blocks_;  // Of results.
  int64_t parts_;   // Of the summed axis.
  int threads_;
  std::vector<int64_t> row_offsets_;
};

// [outer, summed] or [outer, summed, inner]. Empty unless the summed axes lie together.
std::optional<sdk::Ints> MergedSizes(sdk::Node reduce) {
  const sdk::Ints sizes = reduce.operand(0).sizes();
  sdk::Ints merged = {1, 1, 1};
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    const bool summed = reduce.result().dim(axis) != sizes[axis];
    if (summed && merged[2] > 1) return std::nullopt;
    merged[summed ? 1 : merged[1] > 1 ? 2 : 0] *= sizes[axis];
  }
  if (merged[2] == 1) merged.pop_back();
  return merged;
}

}  // namespace

std::unique_ptr<Step> PlanSum(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const bool is_mean = node.GetString("kind") == "mean";
  const gt_dtype dtype = node.result().dtype();
  if ((dtype != GT_F32 && dtype != GT_F64) || (!is_mean && node.GetString("kind") != "sum"))
    return nullptr;
  const std::optional<sdk::Ints> sizes = MergedSizes(node);
  if (!sizes) return nullptr;
  std::optional<Expression> expression = Expression::OfAnchorOperand(region);
  if (!expression) return nullptr;
  // Each tile is added to what the output already holds.
  std::vector<Operation>& operations = expression->operations;
  const bool multiplies =
      dtype == GT_F32 && operations.size() > 1 && operations.end()[-2].op == "mul" &&
      operations.back().args[0] == Term{Term::kOperation, operations.size() - 2};
  if (multiplies) operations.pop_back();
  Operation& last = operations.back();
  last.op = multiplies ? "add_product" : "add";
  last.args.insert(last.args.begin(), {Term::kAnchor});
  for (Access& leaf : expression->leaves) {
    std::optional<StridedView> view = leaf.view.Reshaped(*sizes);
    if (!view) return nullptr;
    leaf.view = *std::move(view);
  }
  std::optional<TileProgram> program = TileProgram::Compile(*expression, device);
  if (!program || program->may_fail()) return nullptr;
  const double count = is_mean ? static_cast<double>((*sizes)[1]) : 1;
  if (dtype == GT_F64) {
    return std::make_unique<SumStep<double>>(std::move(expression->leaves), *std::move(program),
                                             count, device);
  }
  return std::make_unique<SumStep<float>>(std::move(expression->leaves), *std::move(program), count,
                                          device);
}

}  // namespace geartrain::cpu
