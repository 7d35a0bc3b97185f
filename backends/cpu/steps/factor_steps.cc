// Factorizations of a batch of matrices, and what applies them.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <numeric>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/factorizations.h"
#include "backends/cpu/steps/lines.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

Matrix PaddedLike(sdk::Value x) {
  const int64_t cols = x.dim(-1).raw();
  return {nullptr, x.dim(-2).raw(), cols, cols < 32 ? cols : OddLines(cols, sizeof(double))};
}

template <typename T>
class FactorStep : public Step {
 public:
  FactorStep(sdk::Node node, std::vector<Access> operands, const Device& device)
      : kind_(KindOf(node)),
        upper_(kind_ == Kind::kSolve && node.GetFlag("upper")),
        unit_(kind_ == Kind::kSolve && node.GetFlag("unit")),
        inverse_(kind_ == Kind::kReflect && node.GetFlag("inverse")),
        scales_(kind_ == Kind::kQr        ? node.result(1).dim(-1).raw()
                : kind_ == Kind::kReflect ? node.operand(1).dim(-1).raw()
                                          : 0),
        operands_(std::move(operands)),
        a_(PaddedLike(node.operand(0))),
        result_(PaddedLike(node.result())),
        count_(node.operand(0).element_count() / (a_.rows * a_.cols)),
        threads_(device.ThreadsForFlops(8 * FactorStep::flops())),
        workers_(count_ >= threads_ ? threads_ : 1),
        factorizer_(WideKernelsFor(device.isa, GT_F64),
                    workers_ > 1 ? Factorizer::kInsideTask : threads_,
                    sizeof(T) == sizeof(double) ? 0 : 0x1p-40) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    ParallelRanges(workers_, count_, [&](int64_t first, int64_t last, int thread) {
      double* room = static_cast<double*>(workspace) + thread * RoomOfAWorker();
      for (int64_t index = first; index < last; ++index) RunOne(index, operands, results, room);
    });
    return {};
  }
  const char* kernel() const override { return "factorization"; }
  size_t workspace_bytes() const override { return workers_ * RoomOfAWorker() * sizeof(double); }
  double flops() const override {
    constexpr double kShares[] = {2.0 / 3, 1.0 / 3, 1, 4.0 / 3, 2, 20};
    return kShares[static_cast<int>(kind_)] *
           static_cast<double>(count_ * result_.rows * result_.cols) *
           static_cast<double>(std::min(a_.rows, a_.cols));
  }

 private:
  enum class Kind : uint8_t { kLu, kCholesky, kSolve, kQr, kReflect, kExponential };

  static Kind KindOf(sdk::Node node) {
    constexpr std::string_view kOps[] = {"lu", "cholesky", "triangular_solve",
                                         "qr", "reflect",  "matrix_exp"};
    return static_cast<Kind>(std::ranges::find(kOps, node.op()) - std::begin(kOps));
  }

  bool has_b() const { return operands_.size() > 1; }

  // For A, for B, for the scales, and for what the Factorizer needs beside them.
  int64_t RoomOfAWorker() const {
    const int64_t spare = kind_ == Kind::kExponential ? Factorizer::kSpareMatrices * a_.row_stride
                          : scales_ > 0               ? Factorizer::kReflectors
                                                      : 1;
    return RoundUp(a_.rows * (a_.row_stride + (has_b() ? result_.row_stride : 0) + spare) + scales_,
                   8);
  }

  template <typename Copy>
  void ForEachRow(const Matrix& matrix, const Copy& copy) const {
    const auto rows = [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row) copy(row);
    };
    constexpr int64_t kFewestShared = 1 << 15;
    if (workers_ > 1 || matrix.rows * matrix.cols < kFewestShared) return rows(0, matrix.rows, 0);
    ParallelRanges(threads_, matrix.rows, rows);
  }

  void RunOne(int64_t index, const void* const* operands, void* const* results,
              double* room) const {
    const auto load = [&](const Access& x, Matrix matrix, double* place) {
      matrix.data = place;
      const T* from =
          reinterpret_cast<const T*>(StartOf(x, operands)) + index * matrix.rows * matrix.cols;
      ForEachRow(matrix, [&](int64_t row) {
        std::copy_n(from + row * matrix.cols, matrix.cols, &matrix(row, 0));
      });
      return matrix;
    };
    const Matrix a = load(operands_[0], a_, room);
    room += a.rows * a.row_stride;
    const Matrix result = has_b() ? load(operands_.back(), result_, room) : a;
    if (has_b()) room += result.rows * result.row_stride;
    switch (kind_) {
      case Kind::kLu:
        factorizer_.Lu(a, static_cast<int64_t*>(results[1]) + index * std::min(a.rows, a.cols));
        break;
      case Kind::kCholesky:
        factorizer_.Cholesky(a, room);
        break;
      case Kind::kSolve:
        factorizer_.Solve(a, upper_, unit_, result);
        break;
      case Kind::kQr:
        factorizer_.Qr(a, room, room + scales_);
        std::copy_n(room, scales_, static_cast<T*>(results[1]) + index * scales_);
        break;
      case Kind::kReflect:
        load(operands_[1], {nullptr, 1, scales_, scales_}, room);
        factorizer_.Reflect(a, {room, room + scales_}, inverse_, result, room + scales_);
        break;
      case Kind::kExponential:
        factorizer_.Exponentiate(a, room);
        break;
    }
    T* to = static_cast<T*>(results[0]) + index * result.rows * result.cols;
    ForEachRow(result, [&](int64_t row) {
      std::copy_n(&result(row, 0), result.cols, to + row * result.cols);
    });
  }

  Kind kind_;
  bool upper_;
  bool unit_;
  bool inverse_;
  int64_t scales_;
  std::vector<Access> operands_;
  // These have no data.
  Matrix a_;
  Matrix result_;
  int64_t count_;
  int threads_;
  // How many matrices are worked on at once. All threads share a single one.
  int workers_;
  Factorizer factorizer_;
};

class SwapRowsStep : public Step {
 public:
  SwapRowsStep(sdk::Node node, std::vector<Access> operands, const Device& device)
      : operands_(std::move(operands)),
        inverse_(node.GetFlag("inverse")),
        rows_(node.result().dim(-2).raw()),
        cols_(node.result().dim(-1).raw()),
        swaps_(node.operand(1).dim(-1).raw()),
        count_(node.result().element_count() / (rows_ * cols_)),
        threads_(device.ThreadsForElements(node.result().element_count())) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const auto* pivots = reinterpret_cast<const int64_t*>(StartOf(operands_[1], operands));
    auto* sources = static_cast<int64_t*>(workspace);
    std::iota(sources, sources + count_ * rows_, 0);
    for (int64_t matrix = 0; matrix < count_; ++matrix) {
      for (int64_t i = 0; i < swaps_; ++i) {
        const int64_t k = inverse_ ? swaps_ - 1 - i : i;
        const int64_t pivot = pivots[matrix * swaps_ + k];
        if (pivot < 0 || pivot >= rows_) {
          return {GT_INVALID_ARGUMENT,
                  absl::StrCat("pivot ", k, " is out of range for ", rows_, " rows")};
        }
        std::swap(sources[matrix * rows_ + k], sources[matrix * rows_ + pivot]);
      }
    }
    const gt_dtype dtype = operands_[0].dtype;
    ParallelRanges(threads_, count_ * rows_, [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row) {
        std::memcpy(Advance(results[0], row * cols_, dtype),
                    Advance(StartOf(operands_[0], operands), sources[row] * cols_, dtype),
                    cols_ * gt_dtype_size(dtype));
      }
    });
    return {};
  }
  const char* kernel() const override { return "swap_rows"; }
  size_t workspace_bytes() const override { return count_ * rows_ * sizeof(int64_t); }

 private:
  std::vector<Access> operands_;
  bool inverse_;
  int64_t rows_;
  int64_t cols_;
  int64_t swaps_;
  int64_t count_;
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanFactorization(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  if (!operands) return nullptr;
  if (node.Is("swap_rows"))
    return std::make_unique<SwapRowsStep>(node, *std::move(operands), device);
  if (node.operand(0).dtype() == GT_F32)
    return std::make_unique<FactorStep<float>>(node, *std::move(operands), device);
  if (node.operand(0).dtype() == GT_F64)
    return std::make_unique<FactorStep<double>>(node, *std::move(operands), device);
  return nullptr;
}

}  // namespace geartrain::cpu
