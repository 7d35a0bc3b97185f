// Factorizations, triangular solves and the exponential, in float64. Each cuts its problem up so
// that nearly all of its work is in matrix products.
#ifndef BACKENDS_CPU_STEPS_FACTORIZATIONS_H_
#define BACKENDS_CPU_STEPS_FACTORIZATIONS_H_

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "backends/cpu/kernels/typed.h"

namespace geartrain::cpu {

struct Matrix {
  double& operator()(int64_t row, int64_t col) const {
    return data[row * row_stride + col * col_stride];
  }
  Matrix Rows(int64_t first, int64_t last) const {
    return {data + first * row_stride, last - first, cols, row_stride, col_stride};
  }
  Matrix Cols(int64_t first, int64_t last) const {
    return Transposed().Rows(first, last).Transposed();
  }
  Matrix Transposed() const { return {data, cols, rows, col_stride, row_stride}; }
  Matrix UpsideDown() const { return {&(*this)(rows - 1, 0), rows, cols, -row_stride, col_stride}; }

  double* data;
  int64_t rows;
  int64_t cols;
  int64_t row_stride;
  int64_t col_stride = 1;
};

// Works in place, on matrices whose rows are contiguous. docs/ir.md says what the results are.
class Factorizer {
 public:
  // In place of a number of threads, where the caller is a task of the pool itself.
  static constexpr int kInsideTask = 0;
  // So many reflectors are applied at once.
  static constexpr int64_t kReflectors = 32;
  static constexpr int64_t kSpareMatrices = 5;

  // A pivot that is `noise` times the terms that cancelled in it, or less, is taken to be 0.
  Factorizer(const WideKernels& kernels, int threads, double noise)
      : kernels_(kernels), threads_(threads), noise_(noise) {}

  void Lu(const Matrix& a, int64_t* pivots) const;
  // `diagonal` is room for one number for each row.
  void Cholesky(const Matrix& a, double* diagonal) const;
  void Solve(const Matrix& a, bool upper, bool unit, const Matrix& b) const;
  // For these two, `spare` is room for kReflectors columns of `a`.
  void Qr(const Matrix& a, double* scales, double* spare) const;
  void Reflect(const Matrix& reflectors, std::span<const double> scales, bool inverse,
               const Matrix& b, double* spare) const;
  // `spare` is room for kSpareMatrices like `a`.
  void Exponentiate(const Matrix& a, double* spare) const;

 private:
  void ForEach(int64_t tasks, double flops, absl::FunctionRef<void(int64_t)> task) const;
  void SubtractProduct(const Matrix& a, const Matrix& b, const Matrix& c) const;
  void Substitute(const Matrix& lower, bool unit, const Matrix& b) const;
  int64_t ChoosePivot(const Matrix& a, int64_t k) const;
  // These take the columns from `first` to `last`, from which all earlier ones have been taken off.
  void Eliminate(const Matrix& a, int64_t first, int64_t last, int64_t* pivots) const;
  bool FactorPositive(const Matrix& a, int64_t first, int64_t last, const double* diagonal) const;

  double Dot(const double* a, const double* b, int64_t count) const;
  // The QR of a few columns, which lie as rows.
  void FindReflectors(const Matrix& columns, double* scales) const;
  // Each row is a reflector, with its leading zeros and its one written out.
  void ApplyReflectors(const Matrix& rows, const double* scales, bool inverse,
                       const Matrix& b) const;

  WideKernels kernels_;
  int threads_;
  double noise_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_FACTORIZATIONS_H_
