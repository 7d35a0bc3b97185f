#include "backends/cpu/steps/factorizations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "backends/cpu/device.h"
#include "backends/cpu/host/thread_pool.h"

namespace geartrain::cpu {
namespace {

// So many rows or columns are taken in plain loops. They fill one cache line.
constexpr int64_t kLeaf = 8;

int64_t Middle(int64_t first, int64_t last) { return first + RoundUp((last - first) / 2, kLeaf); }

double FlopsOf(int64_t rows, int64_t depth, int64_t cols) {
  return 2 * static_cast<double>(rows * depth) * static_cast<double>(cols);
}

}  // namespace

void Factorizer::ForEach(int64_t tasks, double flops, absl::FunctionRef<void(int64_t)> task) const {
  if (threads_ == kInsideTask) {
    for (int64_t index = 0; index < tasks; ++index) task(index);
    return;
  }
  ParallelFor(ThreadsForFlops(flops, threads_), tasks,
              [&](int64_t index, int /*thread*/) { task(index); });
}

void Factorizer::SubtractProduct(const Matrix& a, const Matrix& b, const Matrix& c) const {
  constexpr int64_t kMostRows = 240;
  constexpr int64_t kMostDepth = 128;
  constexpr int64_t kWidestPanel = 32;
  constexpr int64_t kPanelsInTask = 4;
  const int64_t width = std::min(kernels_.panel_width, kWidestPanel);
  const int64_t groups = CeilDiv(c.cols, kPanelsInTask * width);
  ForEach(CeilDiv(c.rows, kMostRows) * groups, FlopsOf(c.rows, a.cols, c.cols), [&](int64_t task) {
    const int64_t first_row = task / groups * kMostRows;
    const int64_t first_col = task % groups * kPanelsInTask * width;
    const int64_t last_col = std::min(c.cols, first_col + kPanelsInTask * width);
    std::array<int64_t, kMostRows> row_offsets;
    std::array<int64_t, kMostDepth> depth_offsets;
    alignas(64) std::array<double, kMostDepth * kWidestPanel> panel;
    WideBlock block = {.rows = std::min(kMostRows, c.rows - first_row),
                       .row_offsets = row_offsets.data(),
                       .depth_offsets = depth_offsets.data(),
                       .b = panel.data(),
                       .c_stride = c.row_stride,
                       .accumulate = true};
    for (int64_t i = 0; i < block.rows; ++i) row_offsets[i] = i * a.row_stride;
    for (int64_t k = 0; k < std::min(kMostDepth, a.cols); ++k) depth_offsets[k] = k * a.col_stride;
    for (int64_t first_k = 0; first_k < a.cols; first_k += kMostDepth) {
      block.depth = std::min(kMostDepth, a.cols - first_k);
      block.a = &a(first_row, first_k);
      for (int64_t col = first_col; col < last_col; col += width) {
        block.cols = std::min(width, last_col - col);
        block.b_stride = RoundUp(block.cols, kernels_.lanes);
        block.c = &c(first_row, col);
        for (int64_t k = 0; k < block.depth; ++k) {
          double* row = &panel[k * block.b_stride];
          const double* from = &b(first_k + k, col);
          if (b.col_stride == 1) {
            std::transform(from, from + block.cols, row, std::negate());
          } else {
            for (int64_t j = 0; j < block.cols; ++j) row[j] = -from[j * b.col_stride];
          }
          std::fill(row + block.cols, row + block.b_stride, 0);
        }
        kernels_.multiply(block);
      }
    }
  });
}

void Factorizer::Substitute(const Matrix& lower, bool unit, const Matrix& b) const {
  if (b.rows > kLeaf) {
    const int64_t middle = Middle(0, b.rows);
    const Matrix below = lower.Rows(middle, b.rows);
    Substitute(lower, unit, b.Rows(0, middle));
    SubtractProduct(below.Cols(0, middle), b.Rows(0, middle), b.Rows(middle, b.rows));
    return Substitute(below.Cols(middle, b.rows), unit, b.Rows(middle, b.rows));
  }
  for (int64_t i = 0; i < b.rows; ++i) {
    double* row = &b(i, 0);
    for (int64_t k = 0; k < i; ++k) {
      const double factor = lower(i, k);
      const double* solved = &b(k, 0);
      for (int64_t j = 0; j < b.cols; ++j) row[j] -= factor * solved[j];
    }
    if (unit) continue;
    const double divisor = lower(i, i);
    for (int64_t j = 0; j < b.cols; ++j) row[j] /= divisor;
  }
}

// The columns of B do not depend on each other, so each thread takes some from start to end.
void Factorizer::Solve(const Matrix& a, bool upper, bool unit, const Matrix& b) const {
  if (upper) {
    const Matrix reversed = a.UpsideDown().Transposed().UpsideDown().Transposed();
    return Solve(reversed, false, unit, b.UpsideDown());
  }
  constexpr int64_t kWidestStrip = 128;
  const int64_t strip =
      std::min(kWidestStrip, RoundUp(CeilDiv(b.cols, std::max(threads_, 1)), kernels_.panel_width));
  if (b.cols <= strip) return Substitute(a, unit, b);
  const Factorizer serial(kernels_, kInsideTask, noise_);
  ForEach(CeilDiv(b.cols, strip), FlopsOf(b.rows, b.rows, b.cols), [&](int64_t task) {
    serial.Substitute(a, unit, b.Cols(task * strip, std::min(b.cols, (task + 1) * strip)));
  });
}

int64_t Factorizer::ChoosePivot(const Matrix& a, int64_t k) const {
  while (true) {
    int64_t row = k;
    double size = std::abs(a(k, k));
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (std::abs(a(i, k)) > size) size = std::abs(a(row = i, k));
    }
    if (noise_ == 0 || size == 0) return row;
    double cancelled = 0;
    for (int64_t j = 0; j < k; ++j) cancelled += std::abs(a(row, j) * a(j, k));
    const bool is_noise = size < noise_ * cancelled;
    if (!is_noise) return row;
    a(row, k) = 0;
  }
}

void Factorizer::Eliminate(const Matrix& a, int64_t first, int64_t last, int64_t* pivots) const {
  if (last - first > kLeaf) {
    const int64_t middle = Middle(first, last);
    const Matrix left = a.Cols(first, middle);
    const Matrix right = a.Cols(middle, last);
    Eliminate(a, first, middle, pivots);
    Solve(left.Rows(first, middle), false, true, right.Rows(first, middle));
    SubtractProduct(left.Rows(middle, a.rows), right.Rows(first, middle),
                    right.Rows(middle, a.rows));
    return Eliminate(a, middle, last, pivots);
  }
  for (int64_t k = first; k < last; ++k) {
    double* top = &a(k, 0);
    pivots[k] = ChoosePivot(a, k);
    if (pivots[k] != k) std::swap_ranges(top, top + a.cols, &a(pivots[k], 0));
    const double divisor = top[k] != 0 ? top[k] : 1;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      double* row = &a(i, 0);
      const double factor = row[k] /= divisor;
      for (int64_t j = k + 1; j < last; ++j) row[j] -= factor * top[j];
    }
  }
}

void Factorizer::Lu(const Matrix& a, int64_t* pivots) const {
  const int64_t rank = std::min(a.rows, a.cols);
  Eliminate(a, 0, rank, pivots);
  if (a.cols > rank) Solve(a, false, true, a.Cols(rank, a.cols));
}

bool Factorizer::FactorPositive(const Matrix& a, int64_t first, int64_t last,
                                const double* diagonal) const {
  if (last - first > kLeaf) {
    const int64_t middle = Middle(first, last);
    if (!FactorPositive(a, first, middle, diagonal)) return false;
    // In strips, so that little is computed above the diagonal.
    constexpr int64_t kStrip = 128;
    const Matrix left = a.Cols(first, middle);
    for (int64_t col = middle; col < last; col += kStrip) {
      const int64_t end = std::min(last, col + kStrip);
      SubtractProduct(left.Rows(col, a.rows), left.Rows(col, end).Transposed(),
                      a.Rows(col, a.rows).Cols(col, end));
    }
    return FactorPositive(a, middle, last, diagonal);
  }
  for (int64_t k = first; k < last; ++k) {
    double* top = &a(k, 0);
    const auto rest = [&](const double* row) {
      double sum = row[k];
      for (int64_t j = first; j < k; ++j) sum -= row[j] * top[j];
      return sum;
    };
    top[k] = rest(top);
    if (std::abs(top[k]) < noise_ * diagonal[k]) top[k] = 0;
    if (std::isnan(top[k]) || top[k] <= 0) return false;
    top[k] = std::sqrt(top[k]);
    for (int64_t i = k + 1; i < a.rows; ++i) a(i, k) = rest(&a(i, 0)) / top[k];
  }
  return true;
}

void Factorizer::Cholesky(const Matrix& a, double* diagonal) const {
  for (int64_t k = 0; k < a.rows; ++k) diagonal[k] = a(k, k);
  FactorPositive(a, 0, a.rows, diagonal);
  for (int64_t k = 0; k < a.rows; ++k) std::fill(&a(k, 0) + k + 1, &a(k, 0) + a.cols, 0);
}

// Scaling and squaring. With a norm below a half, 16 terms of the series leave less than 2^-60.
// They are taken four at a time, as a polynomial in the fourth power.
void Factorizer::Exponentiate(const Matrix& a, double* spare) const {
  const auto fill = [&](const Matrix& x, const auto& element) {
    for (int64_t i = 0; i < a.rows; ++i) {
      for (int64_t j = 0; j < a.cols; ++j) x(i, j) = element(i, j);
    }
  };
  const auto zero = [](int64_t /*i*/, int64_t /*j*/) { return 0; };
  double norm = 0;
  for (int64_t i = 0; i < a.rows; ++i) {
    double sum = 0;
    for (int64_t j = 0; j < a.cols; ++j) sum += std::abs(a(i, j));
    if (std::isnan(sum) || sum > norm) norm = sum;
  }
  if (a.rows == 1) return fill(a, [&](int64_t, int64_t) { return std::exp(a(0, 0)); });
  if (!std::isfinite(norm)) return fill(a, [](int64_t, int64_t) { return NAN; });

  std::array<Matrix, kSpareMatrices> held;
  for (Matrix& x : held)
    x = {std::exchange(spare, spare + a.rows * a.row_stride), a.rows, a.cols, a.row_stride};
  auto& [square, cube, fourth, sum, next] = held;
  const int squarings = norm < 0.5 ? 0 : std::ilogb(norm) + 2;
  const double scale = std::ldexp(1, -squarings);
  fill(a, [&](int64_t i, int64_t j) { return a(i, j) * scale; });
  // Products are subtracted, so these are -A^2, A^3 and -A^4.
  for (int power = 0; power < 3; ++power) {
    fill(held[power], zero);
    SubtractProduct(power == 0 ? a : held[power - 1], a, held[power]);
  }
  for (int first = 12; first >= 0; first -= 4) {
    std::array<double, 4> factors;
    for (int k = 0; k < 4; ++k) factors[k] = 1 / std::tgamma(first + k + 1);
    fill(next, [&](int64_t i, int64_t j) {
      return factors[3] * cube(i, j) - factors[2] * square(i, j) + factors[1] * a(i, j) +
             (i == j ? factors[0] : 0);
    });
    if (first < 12) SubtractProduct(fourth, sum, next);
    std::swap(sum, next);
  }
  for (int i = 0; i < squarings; ++i) {
    fill(next, zero);
    SubtractProduct(sum, sum, next);
    std::swap(sum, next);
  }
  // A square forgets the sign of the one before.
  fill(a, [&](int64_t i, int64_t j) { return squarings > 0 ? 0 - sum(i, j) : sum(i, j); });
}

}  // namespace geartrain::cpu
