// Stockham's form of the fast Fourier transform, which needs no reordering.
#include <cstdint>
#include <span>
#include <utility>

#include "backends/cpu/kernels/fourier.h"
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/fourier.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
struct Fourier {
  using Vector = hn::Vec<Tag<T>>;
  static constexpr Tag<T> d = {};
  static constexpr int64_t kPitch = 2 * kLanesOf<T>;

  struct Sample {
    Vector real;
    Vector imaginary;
  };

  static HWY_INLINE Sample Read(const T* from) {
    return {hn::LoadU(d, from), hn::LoadU(d, from + kLanesOf<T>)};
  }
  static HWY_INLINE void Write(const Sample& z, T* to) {
    hn::StoreU(z.real, d, to);
    hn::StoreU(z.imaginary, d, to + kLanesOf<T>);
  }
  static HWY_INLINE Sample Plus(const Sample& a, const Sample& b) {
    return {hn::Add(a.real, b.real), hn::Add(a.imaginary, b.imaginary)};
  }
  static HWY_INLINE Sample Minus(const Sample& a, const Sample& b) {
    return {hn::Sub(a.real, b.real), hn::Sub(a.imaginary, b.imaginary)};
  }
  // a + i b, and a - i b.
  static HWY_INLINE Sample PlusTurned(const Sample& a, const Sample& b) {
    return {hn::Sub(a.real, b.imaginary), hn::Add(a.imaginary, b.real)};
  }
  static HWY_INLINE Sample MinusTurned(const Sample& a, const Sample& b) {
    return {hn::Add(a.real, b.imaginary), hn::Sub(a.imaginary, b.real)};
  }
  static HWY_INLINE Sample Times(const Sample& a, const Sample& b) {
    return {hn::NegMulAdd(a.imaginary, b.imaginary, hn::Mul(a.real, b.real)),
            hn::MulAdd(a.imaginary, b.real, hn::Mul(a.real, b.imaginary))};
  }
  static HWY_INLINE Sample PlusScaled(const Sample& sum, const Sample& z, T factor) {
    return {hn::MulAdd(z.real, hn::Set(d, factor), sum.real),
            hn::MulAdd(z.imaginary, hn::Set(d, factor), sum.imaginary)};
  }

  // The transform of `radix` samples, in place. Its roots are every `step`-th of the table. An odd
  // radix takes samples j and -j together, which halves its products.
  template <int kRadix>
  static HWY_INLINE void Butterfly(int radix, const T* roots, int64_t step, Sample* z) {
    if constexpr (kRadix == 2) {
      const Sample gap = Minus(z[0], z[1]);
      z[0] = Plus(z[0], z[1]);
      z[1] = gap;
    } else if constexpr (kRadix == 4) {
      const Sample sums[] = {Plus(z[0], z[2]), Plus(z[1], z[3])};
      const Sample gaps[] = {Minus(z[0], z[2]), Minus(z[1], z[3])};
      z[0] = Plus(sums[0], sums[1]);
      z[1] = MinusTurned(gaps[0], gaps[1]);
      z[2] = Minus(sums[0], sums[1]);
      z[3] = PlusTurned(gaps[0], gaps[1]);
    } else {
      Sample sums[kRadix / 2 + 1];
      Sample gaps[kRadix / 2 + 1];
      const Sample first = z[0];
      for (int j = 1; j <= radix / 2; ++j) {
        sums[j] = Plus(z[j], z[radix - j]);
        gaps[j] = Minus(z[j], z[radix - j]);
        z[0] = Plus(z[0], sums[j]);
      }
      for (int k = 1; k <= radix / 2; ++k) {
        Sample even = first;
        Sample odd = {hn::Zero(d), hn::Zero(d)};
        for (int j = 1, power = k; j <= radix / 2;
             ++j, power += power + k < radix ? k : k - radix) {
          even = PlusScaled(even, sums[j], roots[2 * power * step]);
          odd = PlusScaled(odd, gaps[j], roots[2 * power * step + 1]);
        }
        z[k] = PlusTurned(even, odd);
        z[radix - k] = MinusTurned(even, odd);
      }
    }
  }

  // `done` is the product of the earlier radices, and `rest` that of the later ones.
  template <int kRadix>
  static void Stage(int any_radix, int64_t done, int64_t rest, const T* roots, const T* x, T* y) {
    const int radix = kRadix == kLargestRadix ? any_radix : kRadix;
    for (int64_t p = 0; p < rest; ++p) {
      for (int64_t q = 0; q < done; ++q) {
        Sample z[kRadix];
        _Pragma("GCC unroll 5") for (int j = 0; j < radix; ++j) {
          z[j] = Read(x + (q + done * (p + j * rest)) * kPitch);
        }
        Butterfly<kRadix>(radix, roots, done * rest, z);
        _Pragma("GCC unroll 5") for (int k = 0; k < radix; ++k) {
          const T* root = roots + 2 * p * k * done;
          Write(p == 0 || k == 0 ? z[k] : Times(z[k], {hn::Set(d, root[0]), hn::Set(d, root[1])}),
                y + (q + done * (radix * p + k)) * kPitch);
        }
      }
    }
  }

  static T* Transform(std::span<const int> radices, const T* roots, T* bundle, T* spare) {
    int64_t done = 1;
    int64_t rest = 1;
    for (const int radix : radices) rest *= radix;
    for (const int radix : radices) {
      const auto stage = radix == 2   ? &Stage<2>
                         : radix == 3 ? &Stage<3>
                         : radix == 4 ? &Stage<4>
                         : radix == 5 ? &Stage<5>
                                      : &Stage<kLargestRadix>;
      rest /= radix;
      stage(radix, done, rest, roots, bundle, spare);
      done *= radix;
      std::swap(bundle, spare);
    }
    return bundle;
  }

  static void Twist(const T* factors, int64_t length, T* bundle) {
    for (int64_t i = 0; i < length * kPitch; i += kPitch)
      Write(Times(Read(bundle + i), Read(factors + i)), bundle + i);
  }

  static void Multiply(Split<const T> a, Split<const T> b, int64_t count, Split<T> out) {
    GT_INDEPENDENT for (int64_t i = 0; i < count; ++i) {
      const T real = a.real[i] * b.real[i] - a.imaginary[i] * b.imaginary[i];
      out.imaginary[i] = a.real[i] * b.imaginary[i] + a.imaginary[i] * b.real[i];
      out.real[i] = real;
    }
  }

  static void Untangle(Split<const T> x, Split<const T> turns, T scale, int64_t half, int64_t first,
                       int64_t end, Split<T> out) {
    GT_INDEPENDENT for (int64_t k = first; k < end; ++k) {
      const T gap_real = x.real[k] - x.real[half - k];
      const T gap_imaginary = x.imaginary[k] + x.imaginary[half - k];
      out.real[k] = scale * (x.real[k] + x.real[half - k] + turns.real[k] * gap_real -
                             turns.imaginary[k] * gap_imaginary);
      out.imaginary[k] = scale * (x.imaginary[k] - x.imaginary[half - k] +
                                  turns.real[k] * gap_imaginary + turns.imaginary[k] * gap_real);
    }
  }

  static FourierKernels<T> Table() {
    return {kLanesOf<T>, &Transform, &Twist, &Multiply, &Untangle};
  }
};

}  // namespace

FourierKernels<float> FourierOfFloats() { return Fourier<float>::Table(); }
FourierKernels<double> FourierOfDoubles() { return Fourier<double>::Table(); }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
template <>
FourierKernels<float> FourierKernelsFor(Isa isa) {
  return GT_VARIANT_FOR_ISA(isa, FourierOfFloats)();
}
template <>
FourierKernels<double> FourierKernelsFor(Isa isa) {
  return GT_VARIANT_FOR_ISA(isa, FourierOfDoubles)();
}
}  // namespace geartrain::cpu
#endif
