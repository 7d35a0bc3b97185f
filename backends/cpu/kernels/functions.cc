// Elementwise functions of float32 and float64. Highway's formulas hold over a range, and the C
// library computes the few elements outside it.
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <string_view>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/functions.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

template <typename T>
struct Functions {
  using D = Tag<T>;
  using Vector = hn::Vec<D>;
  using Mask = hn::Mask<D>;
  using Limits = std::numeric_limits<T>;
  static constexpr D d = {};
  static constexpr bool kIsFloat32 = sizeof(T) == 4;
  static constexpr T kLargestExponent = kIsFloat32 ? 88 : 706;

  // Values, and the lanes in which they hold.
  struct Partial {
    Vector values;
    Mask holds;
  };

  static HWY_INLINE Vector Of(double number) { return hn::Set(d, static_cast<T>(number)); }
  static HWY_INLINE Mask Within(Vector x, double size) { return hn::Le(hn::Abs(x), Of(size)); }

  template <Vector (*kFunction)(Vector)>
  static void Total(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* x = RowOf<T>(args[0], row);
      T* y = RowOf<T>(out, row);
      ForEachVectorOf<T>(cols, [&](int64_t i, int64_t count) HWY_ATTR {
        StoreLanes(kFunction(LoadLanes(x + i, count)), y + i, count);
      });
    }
  }

  static HWY_NOINLINE void Mend(const Partial& partial, const T* a, const T* b, int64_t count,
                                T (*exact)(T, T), T* y) {
    T values[kLanesOf<T>];
    T holds[kLanesOf<T>];
    hn::StoreU(partial.values, d, values);
    hn::StoreU(hn::IfThenElseZero(partial.holds, Of(1)), d, holds);
    for (int64_t i = 0; i < count; ++i) y[i] = holds[i] != 0 ? values[i] : exact(a[i], b[i]);
  }

  // A unary function gets its argument twice.
  template <int kArgs, Partial (*kFunction)(Vector, Vector), T (*kExact)(T, T)>
  static void Mended(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; ++row) {
      const T* a = RowOf<T>(args[0], row);
      const T* b = RowOf<T>(args[kArgs - 1], row);
      T* y = RowOf<T>(out, row);
      ForEachVectorOf<T>(cols, [&](int64_t i, int64_t count) HWY_ATTR {
        const Partial partial =
            kFunction(LoadLanes<T>(a + i, count, 1), LoadLanes<T>(b + i, count, 1));
        if (HWY_LIKELY(hn::AllTrue(d, partial.holds))) {
          StoreLanes(partial.values, y + i, count);
        } else {
          Mend(Partial(partial), a + i, b + i, count, kExact, y + i);
        }
      });
    }
  }

  template <int kArgs, T (*kExact)(T, T)>
  static void Scalar(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < cols; ++i)
        RowOf<T>(out, row)[i] =
            kExact(RowOf<T>(args[0], row)[i], RowOf<T>(args[kArgs - 1], row)[i]);
    }
  }

  // SSE2 has no instruction for these, and Highway's stand-ins lose the sign of a zero.
  static HWY_INLINE Vector Round(Vector x) { return hn::CopySign(hn::Round(x), x); }
  static HWY_INLINE Vector Floor(Vector x) { return hn::CopySign(hn::Floor(x), x); }
  static HWY_INLINE Vector Ceil(Vector x) { return hn::CopySign(hn::Ceil(x), x); }
  static HWY_INLINE Vector Trunc(Vector x) { return hn::CopySign(hn::Trunc(x), x); }
  static HWY_INLINE Vector Sqrt(Vector x) { return hn::Sqrt(x); }
  static HWY_INLINE Vector Rsqrt(Vector x) { return hn::Div(Of(1), hn::Sqrt(x)); }

  // `logarithm` holds for positive finite numbers only.
  static HWY_INLINE Vector WithEdgesOfLog(Vector x, Vector logarithm) {
    const Vector finite = hn::IfThenElse(hn::Lt(x, Of(INFINITY)), logarithm, x);
    const Vector pole = hn::IfThenElse(hn::Eq(x, Of(0)), Of(-INFINITY), Of(NAN));
    return hn::IfThenElse(hn::Gt(x, Of(0)), finite, pole);
  }
  static HWY_INLINE Vector Log(Vector x) { return WithEdgesOfLog(x, hn::Log(d, x)); }

  // The quotient undoes the rounding of 1 + x.
  static HWY_INLINE Vector Log1p(Vector x) {
    const Vector sum = hn::Add(x, Of(1));
    const Vector rounded = hn::Sub(sum, Of(1));
    const Vector factor = hn::IfThenElse(hn::Eq(rounded, x), Of(1), hn::Div(x, rounded));
    return hn::IfThenElse(hn::Eq(rounded, Of(0)), x, hn::Mul(Log(sum), factor));
  }

  // Splits x into a power of two and a factor near 1, so that the powers of the base give exactly
  // their exponents.
  template <int kBase>
  static HWY_INLINE Vector LogToBase(Vector x) {
    constexpr int kDigits = Limits::digits - 1;
    constexpr long double kLogOfBase =
        kBase == 2 ? std::numbers::ln2_v<long double> : std::numbers::ln10_v<long double>;
    constexpr long double kPerDoubling = std::numbers::ln2_v<long double> / kLogOfBase;
    // Any exponent times this is exact.
    constexpr double kLeading = kBase == 2 ? 1 : 0x1.344p-2;
    const hn::RebindToSigned<D> words;
    const Mask tiny = hn::Lt(x, Of(Limits::min()));
    const auto bits = hn::BitCast(words, hn::IfThenElse(tiny, hn::Mul(x, Of(0x1p60)), x));
    const auto doublings =
        hn::ShiftRight<kDigits>(hn::Sub(bits, hn::BitCast(words, Of(std::numbers::sqrt2 / 2))));
    const Vector factor = hn::BitCast(d, hn::Sub(bits, hn::ShiftLeft<kDigits>(doublings)));
    const Vector exponent = hn::Sub(hn::ConvertTo(d, doublings), hn::IfThenElseZero(tiny, Of(60)));
    const Vector rest = hn::MulAdd(hn::Log(d, factor), Of(1 / kLogOfBase),
                                   hn::Mul(exponent, Of(kPerDoubling - kLeading)));
    return WithEdgesOfLog(x, hn::MulAdd(exponent, Of(kLeading), rest));
  }

  static constexpr double kLargestAngle = 39000;
  // Highway's own loses the sign of a zero.
  static HWY_INLINE Vector Sine(Vector x) {
    return hn::IfThenElse(hn::Eq(x, Of(0)), x, hn::Sin(d, x));
  }
  static HWY_INLINE Partial Sin(Vector x, Vector) { return {Sine(x), Within(x, kLargestAngle)}; }
  static HWY_INLINE Partial Cos(Vector x, Vector) {
    return {hn::Cos(d, x), Within(x, kLargestAngle)};
  }
  static HWY_INLINE Partial Tan(Vector x, Vector) {
    return {hn::Div(Sine(x), hn::Cos(d, x)), Within(x, kLargestAngle)};
  }
  static HWY_INLINE Partial Atan2(Vector y, Vector x) {
    return {hn::Atan2(d, y, x), hn::Or(hn::Ne(x, Of(0)), hn::Ne(y, Of(0)))};
  }
  static HWY_INLINE Partial Exp(Vector x, Vector) {
    return {hn::Exp(d, x), hn::Le(x, Of(kLargestExponent))};
  }
  static HWY_INLINE Partial Expm1(Vector x, Vector) {
    return {hn::CopySign(hn::Expm1(d, x), x), hn::Le(x, Of(kLargestExponent))};
  }
  static HWY_INLINE Partial Tanh(Vector x, Vector) { return {hn::Tanh(d, x), hn::Eq(x, x)}; }
  static HWY_INLINE Partial Sigmoid(Vector x, Vector) {
    const Partial power = Exp(hn::Neg(x), x);
    return {hn::Div(Of(1), hn::Add(power.values, Of(1))), power.holds};
  }

  // A fused multiplication leaves it exact, or one divisor short where the quotient rounded up.
  static HWY_INLINE Partial Remainder(Vector a, Vector b) {
    const Vector divisor = hn::Abs(b);
    const Vector quotient = hn::Trunc(hn::Div(hn::Abs(a), divisor));
    const Vector rest = hn::NegMulAdd(quotient, divisor, hn::Abs(a));
    const Vector size = hn::Add(rest, hn::IfThenElseZero(hn::Lt(rest, Of(0)), divisor));
    return {hn::CopySign(size, a),
            hn::And(Within(quotient, 1 / Limits::epsilon()), hn::IsFinite(b))};
  }

  // For float32. In float64, the logarithm's error stays far below the last bit.
  static HWY_INLINE Partial AnyPower(Vector base, Vector exponent) {
    const hn::Repartition<double, D> wide;
    const hn::Half<D> half;
    const Vector size = hn::Abs(base);
    const auto power = [&](auto x, auto y) HWY_ATTR {
      const auto logarithm = hn::Mul(hn::Log(wide, x), y);
      return hn::DemoteTo(half, hn::Exp(wide, hn::Min(logarithm, hn::Set(wide, 100))));
    };
    const Mask zero = hn::Eq(base, Of(0));
    const Vector result = hn::IfThenZeroElse(
        zero,
        hn::Combine(d, power(hn::PromoteUpperTo(wide, size), hn::PromoteUpperTo(wide, exponent)),
                    power(hn::PromoteLowerTo(wide, size), hn::PromoteLowerTo(wide, exponent))));
    const Mask whole = hn::Eq(hn::Trunc(exponent), exponent);
    const Vector halved = hn::Mul(exponent, Of(0.5));
    const Mask odd = hn::And(whole, hn::Ne(hn::Trunc(halved), halved));
    const Mask unreal = hn::AndNot(whole, hn::Lt(base, Of(0)));
    const Mask pole = hn::And(zero, hn::Le(exponent, Of(0)));
    return {
        hn::IfThenElse(unreal, Of(NAN), hn::IfThenElse(odd, hn::CopySign(result, base), result)),
        hn::AndNot(pole, hn::And(hn::IsFinite(base), hn::IsFinite(exponent)))};
  }

  // Powers of two are common, and have a quicker formula.
  static HWY_INLINE Partial Power(Vector base, Vector exponent) {
    const Mask of_two = hn::And(hn::Eq(base, Of(2)), Within(exponent, Limits::max_exponent - 2));
    if (hn::AllTrue(d, of_two) || !kIsFloat32) return {hn::Exp2(d, exponent), of_two};
    Partial power = {base, of_two};
    if constexpr (kIsFloat32) power = AnyPower(base, exponent);
    if (!hn::AllFalse(d, of_two))
      power.values = hn::IfThenElse(of_two, hn::Exp2(d, exponent), power.values);
    return power;
  }

  static T ExactSin(T x, T) { return std::sin(x); }
  static T ExactCos(T x, T) { return std::cos(x); }
  static T ExactTan(T x, T) { return std::tan(x); }
  static T ExactAtan2(T y, T x) { return std::atan2(y, x); }
  static T ExactExp(T x, T) { return std::exp(x); }
  static T ExactExpm1(T x, T) { return std::expm1(x); }
  static T ExactTanh(T x, T) { return std::tanh(x); }
  static T ExactSigmoid(T x, T) { return 1 / (1 + std::exp(-x)); }
  static T ExactRemainder(T a, T b) { return std::fmod(a, b); }
  static T ExactPower(T a, T b) { return std::pow(a, b); }

  static TileKernel Find(std::string_view op) {
    if (op == "round") return &Total<Round>;
    if (op == "floor") return &Total<Floor>;
    if (op == "ceil") return &Total<Ceil>;
    if (op == "trunc") return &Total<Trunc>;
    if (op == "sqrt") return &Total<Sqrt>;
    if (op == "rsqrt") return &Total<Rsqrt>;
    if (op == "log") return &Total<Log>;
    if (op == "log1p") return &Total<Log1p>;
    if (op == "log2") return &Total<LogToBase<2>>;
    if (op == "log10") return &Total<LogToBase<10>>;
    if (op == "sin") return &Mended<1, Sin, ExactSin>;
    if (op == "cos") return &Mended<1, Cos, ExactCos>;
    if (op == "tan") return &Mended<1, Tan, ExactTan>;
    if (op == "atan2") return &Mended<2, Atan2, ExactAtan2>;
    if (op == "expm1") return &Mended<1, Expm1, ExactExpm1>;
    if (op == "rem")
      return HWY_NATIVE_FMA ? &Mended<2, Remainder, ExactRemainder> : &Scalar<2, ExactRemainder>;
    if (op == "pow") return &Mended<2, Power, ExactPower>;
    if constexpr (!kIsFloat32) {
      if (op == "exp") return &Mended<1, Exp, ExactExp>;
      if (op == "tanh") return &Mended<1, Tanh, ExactTanh>;
      if (op == "sigmoid") return &Mended<1, Sigmoid, ExactSigmoid>;
    }
    return nullptr;
  }
};

}  // namespace

TileKernel FunctionKernel(std::string_view op, gt_dtype dtype) {
  if (dtype == GT_F32) return Functions<float>::Find(op);
  return dtype == GT_F64 ? Functions<double>::Find(op) : nullptr;
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
TileKernel FindFunction(Isa isa, std::string_view op, gt_dtype dtype) {
  return GT_VARIANT_FOR_ISA(isa, FunctionKernel)(op, dtype);
}
}  // namespace geartrain::cpu
#endif
