// Vector exp, tanh, erf and the activations built on them. The polynomials are weighted minimax
// fits; kernels_test.cc checks the error bounds stated here. Highway's own versions leave
// infinities and NaN undefined, and lack erf.
#if defined(BACKENDS_CPU_KERNELS_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKENDS_CPU_KERNELS_MATH_INL_H_
#undef BACKENDS_CPU_KERNELS_MATH_INL_H_
#else
#define BACKENDS_CPU_KERNELS_MATH_INL_H_
#endif

#include <numbers>

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {

// Coefficients come lowest power first.
template <typename... Rest>
HWY_INLINE V Polynomial(V x, float lowest, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(lowest);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(lowest));
  }
}

// Adding this rounds a small float to an integer, and leaves that integer plus the exponent bias in
// the low bits of the sum.
inline constexpr float kRoundingShift = 0x1.8p23f + 127;

// 2^n, given n + kRoundingShift for an integer n in [-127, 127]. The lowest gives zero, and 128
// gives infinity.
HWY_INLINE V PowerOfTwo(V shifted) {
  const hn::RebindToUnsigned<Floats> bits;
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted)));
}

// exp(x) / 2^n in place, for the integer n nearest to x / ln 2. Several vectors take each step in
// turn, since a processor's window is too short to overlap their chains by itself.
template <int kCount>
HWY_INLINE void ExpOfRemainders(V (&x)[kCount], const V (&n)[kCount]) {
  V r[kCount];
  // ln 2 is split so that n times its first part is exact.
  GT_UNROLL for (int i = 0; i < kCount; ++i) r[i] = hn::NegMulAdd(n[i], Splat(0.693359375f), x[i]);
  GT_UNROLL for (int i = 0; i < kCount; ++i) {
    r[i] = hn::NegMulAdd(n[i], Splat(-2.12194440e-4f), r[i]);
    x[i] = Splat(0.00139504728f);
  }
  constexpr float kLower[] = {0.00836888098f, 0.0416662062f, 0.166665189f, 0.50000001f, 1.0f, 1.0f};
  GT_UNROLL for (const float coefficient : kLower) {
    GT_UNROLL for (int i = 0; i < kCount; ++i) x[i] = hn::MulAdd(x[i], r[i], Splat(coefficient));
  }
}

HWY_INLINE V ExpOfRemainder(V x, V n) {
  V one[] = {x};
  ExpOfRemainders(one, {n});
  return one[0];
}

// exp(x) in place, for x up to 88, with a relative error under 2e-7. Results below 1e-37 become
// zero, because denormal numbers would slow down whatever reads them.
template <int kCount>
HWY_INLINE void ExpFlushedEach(V (&x)[kCount]) {
  V n[kCount];
  V powers[kCount];
  GT_UNROLL for (int i = 0; i < kCount; ++i) {
    const auto vanishes = hn::Lt(x[i], Splat(-85.0f));
    x[i] = hn::IfThenZeroElse(vanishes, x[i]);
    const V shifted = hn::MulAdd(x[i], Splat(std::numbers::log2e_v<float>), Splat(kRoundingShift));
    n[i] = hn::Sub(shifted, Splat(kRoundingShift));
    powers[i] = hn::IfThenZeroElse(vanishes, PowerOfTwo(shifted));
  }
  ExpOfRemainders(x, n);
  GT_UNROLL for (int i = 0; i < kCount; ++i) x[i] = hn::Mul(x[i], powers[i]);
}

HWY_INLINE V ExpFlushed(V x) {
  V one[] = {x};
  ExpFlushedEach(one);
  return one[0];
}

// exp(x) everywhere, with a relative error under 2e-7 where the result is normal.
HWY_INLINE V Exp(V x) {
  const auto vanishes = hn::Lt(x, Splat(-104.0f));
  x = hn::IfThenZeroElse(vanishes, AtMost(x, Splat(89.0f)));
  const V shift = Splat(kRoundingShift);
  const V n = hn::Sub(hn::MulAdd(x, Splat(std::numbers::log2e_v<float>), shift), shift);
  // Two factors reach the denormals and overflow, which one cannot.
  const V first = hn::MulAdd(n, Splat(0.5f), shift);
  const V second = hn::Add(hn::Sub(n, hn::Sub(first, shift)), shift);
  const V scaled = hn::Mul(hn::Mul(ExpOfRemainder(x, n), PowerOfTwo(first)), PowerOfTwo(second));
  return hn::IfThenZeroElse(vanishes, scaled);
}

// x / (1 + exp(-gate)). Both are halved, so that one power of two covers all finite exponentials.
HWY_INLINE V Gated(V x, V gate) {
  const V exponent = Clamped(hn::Neg(gate), -80.0f, 89.4f);
  const V shift = Splat(kRoundingShift - 1);
  const V shifted = hn::MulAdd(exponent, Splat(std::numbers::log2e_v<float>), shift);
  const V fraction = ExpOfRemainder(exponent, hn::Sub(shifted, shift));
  const V half = Splat(0.5f);
  return hn::Div(hn::Mul(x, half), hn::MulAdd(fraction, PowerOfTwo(shifted), half));
}

// The relative error is under 4e-7.
HWY_INLINE V Tanh(V x) {
  const V size = AtMost(hn::Abs(x), Splat(10.0f));
  const V square = hn::Mul(size, size);
  const V near_zero = hn::Mul(size, Polynomial(square, 1.0f, -0.333332839f, 0.133314917f,
                                               -0.053743535f, 0.0206507145f, -0.00571719416f));
  const V one = Splat(1.0f);
  const V far = hn::Sub(one, hn::Div(Splat(2.0f), hn::Add(ExpFlushed(hn::Add(size, size)), one)));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, Splat(0.625f)), near_zero, far), x);
}

// The normal distribution's mass above t, for t >= 0. The absolute error is under 2e-7.
HWY_INLINE V NormalTail(V t) {
  const V limit = Splat(6.0f);
  const V log2 = Polynomial(AtMost(t, limit), -0.999999824f, -1.15111471f, -0.459123827f,
                            -0.0527678579f, 0.00747133585f, -0.000453074212f, -5.68505084e-05f,
                            1.30304898e-05f, -7.37761149e-07f);
  const V shifted = hn::Add(log2, Splat(kRoundingShift));
  const V r = hn::Sub(log2, hn::Sub(shifted, Splat(kRoundingShift)));
  const V fraction =
      Polynomial(r, 1.0f, 0.693146978f, 0.240222421f, 0.055507336f, 0.00967151151f, 0.00132647666f);
  return hn::IfThenZeroElse(hn::Gt(t, limit), hn::Mul(fraction, PowerOfTwo(shifted)));
}

// The relative error is under 5e-7.
HWY_INLINE V Erf(V x) {
  const V size = hn::Abs(x);
  const V near_zero = hn::Mul(size, Polynomial(hn::Mul(x, x), 1.12837917f, -0.376126093f,
                                               0.11282838f, -0.0267581558f, 0.00471992817f));
  const V tail = NormalTail(hn::Mul(size, Splat(std::numbers::sqrt2_v<float>)));
  const V far = hn::NegMulAdd(Splat(2.0f), tail, Splat(1.0f));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, Splat(0.5f)), near_zero, far), x);
}

// Both forms are within 3e-7 |x| of their definitions.
HWY_INLINE V Gelu(V x) {
  const V tail = NormalTail(hn::Abs(x));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, Zeros()), tail, hn::Sub(Splat(1.0f), tail)));
}
HWY_INLINE V GeluTanh(V x) {
  // (1 + tanh u) / 2 is sigmoid(2u).
  constexpr float kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return Gated(x, hn::Mul(x, Polynomial(hn::Mul(x, x), kSlope, kSlope * 0.044715f)));
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
