// The complex Fourier transform of a batch of rows, of any length.
#ifndef BACKENDS_CPU_STEPS_TRANSFORM_H_
#define BACKENDS_CPU_STEPS_TRANSFORM_H_

#include <complex>
#include <cstdint>
#include <memory>
#include <numbers>
#include <vector>

#include "backends/cpu/device.h"
#include "backends/cpu/kernels/fourier.h"

namespace geartrain::cpu {

// Rows of complex numbers. Null imaginary parts read as zeros.
template <typename T>
struct Signal {
  // The inverse transform is the forward one between swapped parts.
  Signal Swapped() const { return {imaginary, real, row_stride, step}; }
  Split<T> Row(int64_t row) const {
    return {real + row * row_stride, imaginary + row * row_stride};
  }
  Split<const T> ConstRow(int64_t row) const { return {Row(row).real, Row(row).imaginary}; }

  T* real = nullptr;
  T* imaginary = nullptr;
  int64_t row_stride = 0;
  int64_t step = 1;
};

// Takes room for packed rows from a workspace.
template <typename T>
Signal<T> TakeSignal(T*& room, int64_t rows, int64_t length) {
  T* const start = room;
  room += 2 * RoundUp(rows * length, 16);
  return {start, start + RoundUp(rows * length, 16), length};
}

// exp(-2 pi i power / length)
inline std::complex<double> RootOfUnity(int64_t power, int64_t length) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(power % length) /
                             static_cast<double>(length));
}

// A short length is one pass over bundles of rows. A long one is seen as a matrix, with a pass over
// its columns and one over its rows. One with a large prime factor becomes a convolution of another
// length, by Bluestein's method.
template <typename T>
class Transform {
 public:
  Transform(int64_t rows, int64_t length, const Device& device);

  // Computes the tables.
  void Prepare();
  // In elements.
  int64_t room() const;
  void Run(const Signal<T>& x, const Signal<T>& y, T* room) const;

 private:
  // Transforms the columns of each of some matrices.
  struct Pass {
    int64_t length;
    int64_t columns;
    std::vector<int> radices;
    std::vector<T> roots;
    // A bundle of factors for each bundle of columns, if the pass has any.
    std::vector<T> twists;
  };
  struct Strides {
    int64_t matrix;
    int64_t sample;
    int64_t column;
  };

  int64_t RoomOfAThread() const;
  void PrepareConvolution();
  void RunPass(const Pass& pass, int64_t matrices, const Signal<T>& x, Strides from,
               const Signal<T>& y, Strides to, T* room) const;
  void Convolve(const Signal<T>& x, const Signal<T>& y, T* room) const;

  Device device_;
  FourierKernels<T> kernels_;
  TileKernel copy_;
  int64_t rows_;
  int64_t length_;
  int threads_;
  std::vector<Pass> passes_;
  // For the convolution. Each table has its real parts, and then its imaginary ones.
  std::unique_ptr<Transform> padded_;
  std::vector<T> chirp_;
  std::vector<T> filter_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_TRANSFORM_H_
