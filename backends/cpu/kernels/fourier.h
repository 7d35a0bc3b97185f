// The kernels of Fourier transforms, for float32 or float64. A *bundle* holds one transform in each
// lane: for each sample, a vector of real parts and then one of imaginary parts.
#ifndef BACKENDS_CPU_KERNELS_FOURIER_H_
#define BACKENDS_CPU_KERNELS_FOURIER_H_

#include <cstdint>
#include <span>

#include "backends/cpu/kernels/kernels.h"

namespace geartrain::cpu {

inline constexpr int kLargestRadix = 61;

// Consecutive complex numbers, with their parts apart.
template <typename T>
struct Split {
  T* real = nullptr;
  T* imaginary = nullptr;
};

template <typename T>
struct FourierKernels {
  int64_t lanes;
  // The forward transform of a bundle, whose length is the product of the radices: 2, 4 and odd
  // numbers. `roots` has the real and imaginary part of each power of exp(-2 pi i / length). Gives
  // `bundle` or `spare`, whichever then holds the result.
  T* (*transform)(std::span<const int> radices, const T* roots, T* bundle, T* spare);
  // Multiplies a bundle by another.
  void (*twist)(const T* factors, int64_t length, T* bundle);
  // `out` may be `a`.
  void (*multiply)(Split<const T> a, Split<const T> b, int64_t count, Split<T> out);
  // Between the spectrum of a real signal and that of its samples taken in pairs. For k from
  // `first` up to `end`, with B the conjugate of x[half - k]: out[k] = scale (x[k] + B + turns[k]
  // (x[k] - B)).
  void (*untangle)(Split<const T> x, Split<const T> turns, T scale, int64_t half, int64_t first,
                   int64_t end, Split<T> out);
};

template <typename T>
FourierKernels<T> FourierKernelsFor(Isa isa);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_KERNELS_FOURIER_H_
