// The Factorizer's QR, by Householder reflections.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "backends/cpu/device.h"
#include "backends/cpu/steps/factorizations.h"

namespace geartrain::cpu {
namespace {

void Copy(const Matrix& from, const Matrix& to) {
  for (int64_t i = 0; i < from.rows; ++i) {
    for (int64_t j = 0; j < from.cols; ++j) to(i, j) = from(i, j);
  }
}

// Gives the columns of `panel` as contiguous rows.
Matrix ColumnsOf(const Matrix& panel, double* room) {
  const Matrix columns = {room, panel.cols, panel.rows, panel.rows};
  Copy(panel, columns.Transposed());
  return columns;
}

// A reflector with a scale of 0 does nothing, whatever it holds.
void WriteOutReflectors(const Matrix& rows, const double* scales) {
  for (int64_t k = 0; k < rows.rows; ++k) {
    std::fill_n(&rows(k, 0), scales[k] == 0 ? rows.cols : k, 0);
    rows(k, k) = 1;
  }
}

void SubtractMultiple(double factor, const double* x, int64_t count, double* y) {
  for (int64_t i = 0; i < count; ++i) y[i] -= factor * x[i];
}

}  // namespace

double Factorizer::Dot(const double* a, const double* b, int64_t count) const {
  double sum = 0;
  kernels_.dot(a, b, count, &sum);
  return sum;
}

void Factorizer::FindReflectors(const Matrix& columns, double* scales) const {
  for (int64_t k = 0; k < columns.rows; ++k) {
    double& head = columns(k, k);
    double* tail = &head + 1;
    const int64_t length = columns.cols - k - 1;
    double below = std::sqrt(Dot(tail, tail, length));
    // The squares may have overflowed or vanished.
    if (below < 1e-140 || below > 1e140) {
      below = 0;
      for (int64_t i = 0; i < length; ++i) below = std::hypot(below, tail[i]);
    }
    scales[k] = 0;
    if (below == 0) continue;
    const double diagonal = -std::copysign(std::hypot(head, below), head);
    const double divisor = head - diagonal;
    scales[k] = -divisor / diagonal;
    for (int64_t i = 0; i < length; ++i) tail[i] /= divisor;
    head = diagonal;
    for (int64_t j = k + 1; j < columns.rows; ++j) {
      double* other = &columns(j, k);
      const double along = scales[k] * (other[0] + Dot(tail, other + 1, length));
      other[0] -= along;
      SubtractMultiple(along, tail, length, other + 1);
    }
  }
}

// What each reflector takes off B follows from its product with B as it was, and from its products
// with the reflectors that came before.
void Factorizer::ApplyReflectors(const Matrix& rows, const double* scales, bool inverse,
                                 const Matrix& b) const {
  constexpr int64_t kStrip = 64;
  if (b.cols == 0) return;
  const int64_t count = rows.rows;
  std::array<std::array<double, kReflectors>, kReflectors> overlaps;
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = 0; j < i; ++j)
      overlaps[i][j] = overlaps[j][i] = Dot(&rows(i, 0), &rows(j, 0), rows.cols);
  }
  const Factorizer serial(kernels_, kInsideTask, noise_);
  const auto in_turn = [&](int64_t turn) { return inverse ? turn : count - 1 - turn; };
  const double flops = 4 * static_cast<double>(count * b.rows) * static_cast<double>(b.cols);
  ForEach(CeilDiv(b.cols, kStrip), flops, [&](int64_t task) {
    const Matrix strip = b.Cols(task * kStrip, std::min(b.cols, (task + 1) * kStrip));
    std::array<double, kReflectors * kStrip> room;
    const Matrix shares = {room.data(), count, strip.cols, strip.cols};
    std::fill_n(room.data(), count * strip.cols, 0);
    serial.SubtractProduct(rows, strip, shares);
    for (int64_t turn = 0; turn < count; ++turn) {
      const int64_t i = in_turn(turn);
      double* share = &shares(i, 0);
      for (int64_t earlier = 0; earlier < turn; ++earlier) {
        const int64_t j = in_turn(earlier);
        SubtractMultiple(-overlaps[i][j], &shares(j, 0), strip.cols, share);
      }
      for (int64_t col = 0; col < strip.cols; ++col)
        share[col] = scales[i] == 0 ? 0 : -scales[i] * share[col];
    }
    serial.SubtractProduct(rows.Transposed(), shares, strip);
  });
}

void Factorizer::Qr(const Matrix& a, double* scales, double* spare) const {
  const int64_t rank = std::min(a.rows, a.cols);
  for (int64_t first = 0; first < rank; first += kReflectors) {
    const int64_t last = std::min(rank, first + kReflectors);
    const Matrix rest = a.Rows(first, a.rows);
    const Matrix columns = ColumnsOf(rest.Cols(first, last), spare);
    FindReflectors(columns, scales + first);
    Copy(columns.Transposed(), rest.Cols(first, last));
    WriteOutReflectors(columns, scales + first);
    ApplyReflectors(columns, scales + first, /*inverse=*/true, rest.Cols(last, a.cols));
  }
}

void Factorizer::Reflect(const Matrix& reflectors, std::span<const double> scales, bool inverse,
                         const Matrix& b, double* spare) const {
  const int64_t panels = CeilDiv(std::ssize(scales), kReflectors);
  for (int64_t turn = 0; turn < panels; ++turn) {
    const int64_t first = (inverse ? turn : panels - 1 - turn) * kReflectors;
    const int64_t last = std::min<int64_t>(std::ssize(scales), first + kReflectors);
    const Matrix rows = ColumnsOf(reflectors.Rows(first, b.rows).Cols(first, last), spare);
    WriteOutReflectors(rows, &scales[first]);
    ApplyReflectors(rows, &scales[first], inverse, b.Rows(first, b.rows));
  }
}

}  // namespace geartrain::cpu
