// Elementwise arithmetic, logic and conversions, as plain loops that the compiler turns into vector
// code.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"
#include "geartrain/kit/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/arithmetic.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// How bool is stored.
using Flag = uint8_t;

template <typename Function, typename... Args>
HWY_INLINE void MapRow(int64_t cols, std::invoke_result_t<Function, Args...>* to,
                       const Args*... from) {
  GT_INDEPENDENT for (int64_t col = 0; col < cols; ++col) to[col] = Function()(from[col]...);
}

// One row of an argument. A lone number is repeated over a short piece, which is read again and
// again.
constexpr int64_t kPiece = 128;
template <typename T>
class Stream {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): that would clear the piece.
  Stream() {}

  HWY_INLINE void Start(const Tile& tile, int64_t row, int64_t cols) {
    start_ = RowOf<T>(tile, row);
    step_ = tile.col_stride;
    if (step_ != 0) return;
    std::fill_n(repeated_, std::min(cols, kPiece), T{*start_});
    start_ = repeated_;
  }
  HWY_INLINE const T* From(int64_t col) const { return start_ + col * step_; }

 private:
  alignas(64) T repeated_[kPiece];
  const T* start_ = nullptr;
  int64_t step_ = 0;
};

template <typename Function, typename... Args>
struct Mapping {
  template <size_t... kIndex>
  static void Run(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
    const int64_t piece = ((args[kIndex].col_stride == 0) || ...) ? kPiece : cols;
    [&](Stream<Args>&&... streams) HWY_ATTR {
      for (int64_t row = 0; row < rows; ++row) {
        (streams.Start(args[kIndex], row, cols), ...);
        for (int64_t col = 0; col < cols; col += piece) {
          MapRow<Function, Args...>(std::min(piece, cols - col),
                                    RowOf<std::invoke_result_t<Function, Args...>>(out, row) + col,
                                    streams.From(col)...);
        }
      }
    }(Stream<Args>()...);
  }
  template <size_t... kIndex>
  static TileKernel Kernel(std::index_sequence<kIndex...> /*indices*/) {
    return &Run<kIndex...>;
  }
};

template <typename... Args, typename Function>
TileKernel Map(Function /*stateless*/) {
  return Mapping<Function, Args...>::Kernel(std::index_sequence_for<Args...>());
}

template <typename T>
HWY_INLINE int64_t WholePart(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    // The one number that is held and is not below 2^63 in size gives the same.
    return static_cast<int64_t>(std::abs(x) < 0x1p63f ? x : -0x1p63f);
  } else {
    return x;
  }
}

template <typename From, typename To>
TileKernel Cast() {
  if constexpr (std::is_floating_point_v<To>) {
    return Map<From>([](From x) { return static_cast<To>(x); });
  } else {
    return Map<From>([](From x) { return static_cast<To>(WholePart(x)); });
  }
}

template <typename T>
TileKernel Conversion(gt_dtype to) {
  if (to == GT_BOOL) return Map<T>([](T x) -> Flag { return x != 0; });
  if (to == GT_I32) return Cast<T, int32_t>();
  if (to == GT_I64) return Cast<T, int64_t>();
  if (to == GT_F32) return Cast<T, float>();
  return to == GT_F64 ? Cast<T, double>() : nullptr;
}

// The narrow types go through int64, or float32.
TileKernel NarrowConversion(gt_dtype from, gt_dtype to) {
  if (from == GT_F16 && to == GT_F32) {
    return Map<uint16_t>(
        [](uint16_t x) { return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(x)); });
  }
  if (from == GT_F32 && to == GT_F16)
    return Map<float>([](float x) { return hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(x)); });
  if (from == GT_I64 && (to == GT_I8 || to == GT_U8)) return Cast<int64_t, uint8_t>();
  if (from == GT_I64 && (to == GT_I16 || to == GT_U16)) return Cast<int64_t, uint16_t>();
  if (from == GT_I64 && to == GT_U32) return Cast<int64_t, int32_t>();
  if (from == GT_I8 && to == GT_I32) return Cast<int8_t, int32_t>();
  if (to != GT_I64) return nullptr;
  if (from == GT_I8) return Cast<int8_t, int64_t>();
  if (from == GT_I16) return Cast<int16_t, int64_t>();
  if (from == GT_U16) return Cast<uint16_t, int64_t>();
  return from == GT_U32 ? Cast<uint32_t, int64_t>() : nullptr;
}

TileKernel Conversion(gt_dtype from, gt_dtype to) {
  if (const TileKernel narrow = NarrowConversion(from, to)) return narrow;
  if (from == GT_BOOL || from == GT_U8) return Conversion<uint8_t>(to);
  if (from == GT_I32) return Conversion<int32_t>(to);
  if (from == GT_I64) return Conversion<int64_t>(to);
  if (from == GT_F32) return Conversion<float>(to);
  return from == GT_F64 ? Conversion<double>(to) : nullptr;
}

template <typename Bits>
TileKernel Selection() {
  return Map<Flag, Bits, Bits>([](Flag pick, Bits a, Bits b) { return pick != 0 ? a : b; });
}

template <typename T>
TileKernel Comparison(std::string_view op) {
  if (op == "eq") return Map<T, T>([](T a, T b) -> Flag { return a == b; });
  if (op == "ne") return Map<T, T>([](T a, T b) -> Flag { return a != b; });
  if (op == "lt") return Map<T, T>([](T a, T b) -> Flag { return a < b; });
  if (op == "le") return Map<T, T>([](T a, T b) -> Flag { return a <= b; });
  if (op == "max") return Map<T, T>([](T a, T b) { return Larger(a, b); });
  return op == "min" ? Map<T, T>([](T a, T b) { return Smaller(a, b); }) : nullptr;
}

template <typename T>
TileKernel Logic(std::string_view op) {
  if (op == "and") return Map<T, T>([](T a, T b) -> T { return a & b; });
  if (op == "or") return Map<T, T>([](T a, T b) -> T { return a | b; });
  if (op == "xor") return Map<T, T>([](T a, T b) -> T { return a ^ b; });
  return Comparison<T>(op);
}

template <typename T>
TileKernel Sign() {
  return Map<T>([](T x) -> T { return x > 0 ? 1 : x < 0 ? -1 : 0; });
}

template <typename T>
TileKernel SignBit() {
  return Map<hwy::MakeSigned<T>>([](hwy::MakeSigned<T> bits) -> T { return bits < 0 ? 1 : 0; });
}

template <typename T>
TileKernel Ring(std::string_view op) {
  using W = Wrapping<T>;
  if (op == "add") return Map<W, W>([](W a, W b) { return a + b; });
  if (op == "sub") return Map<W, W>([](W a, W b) { return a - b; });
  if (op == "mul") return Map<W, W>([](W a, W b) { return a * b; });
  return op == "neg" ? Map<W>([](W x) { return -x; }) : nullptr;
}

HWY_INLINE int64_t Negated(int64_t x) { return static_cast<int64_t>(-static_cast<uint64_t>(x)); }

// Small numbers divide exactly in float64, which has vector instructions for it.
template <bool kRemainder>
void Divide(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  constexpr uint64_t kExact = uint64_t{1} << 52;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t* a = RowOf<int64_t>(args[0], row);
    const int64_t* b = RowOf<int64_t>(args[1], row);
    int64_t* y = RowOf<int64_t>(out, row);
    uint64_t sizes = 0;
    uint64_t zeros = 0;
    for (int64_t i = 0; i < cols; ++i) {
      sizes |= (static_cast<uint64_t>(a[i]) + kExact) | (static_cast<uint64_t>(b[i]) + kExact);
      zeros |= b[i] == 0 ? 1 : 0;
    }
    if (zeros != 0) throw std::domain_error("integer division by zero");
    if (sizes < 2 * kExact) {
      GT_INDEPENDENT for (int64_t i = 0; i < cols; ++i) {
        const auto whole =
            static_cast<int64_t>(static_cast<double>(a[i]) / static_cast<double>(b[i]));
        y[i] = kRemainder ? a[i] - whole * b[i] : whole;
      }
      continue;
    }
    // The hardware traps on INT64_MIN / -1.
    for (int64_t i = 0; i < cols; ++i) {
      if constexpr (kRemainder) {
        y[i] = b[i] == -1 ? 0 : a[i] % b[i];
      } else {
        y[i] = b[i] == -1 ? Negated(a[i]) : a[i] / b[i];
      }
    }
  }
}

HWY_INLINE int64_t Power(int64_t base, int64_t exponent) {
  if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent % 2 == 0 ? 1 : base;
  uint64_t power = 1;
  for (auto factor = static_cast<uint64_t>(base); exponent > 0; exponent /= 2, factor *= factor) {
    if (exponent % 2 == 1) power *= factor;
  }
  return static_cast<int64_t>(power);
}

TileKernel Int64Only(std::string_view op) {
  using U = uint64_t;
  if (op == "div") return &Divide<false>;
  if (op == "rem") return &Divide<true>;
  if (op == "abs") return Map<int64_t>([](int64_t x) { return x < 0 ? Negated(x) : x; });
  if (op == "sign") return Sign<int64_t>();
  if (op == "gcd") {
    return Map<int64_t, int64_t>([](int64_t a, int64_t b) {
      return std::gcd<U, U>(a < 0 ? Negated(a) : a, b < 0 ? Negated(b) : b);
    });
  }
  if (op == "not") return Map<U>([](U x) { return ~x; });
  if (op == "pow") return Map<int64_t, int64_t>([](int64_t a, int64_t b) { return Power(a, b); });
  if (op == "shift_left")
    return Map<U, U>([](U x, U count) { return count > 63 ? 0 : x << count; });
  if (op != "shift_right") return nullptr;
  return Map<int64_t, U>([](int64_t x, U count) { return x >> (count > 63 ? 63 : count); });
}

TileKernel Random(gt_dtype result) {
  if (result == GT_F32)
    return Map<int64_t, int64_t>([](int64_t a, int64_t b) { return RandomFraction(a, b); });
  return Map<int64_t, int64_t>([](int64_t a, int64_t b) { return RandomBits(a, b); });
}

TileKernel Either(TileKernel first, TileKernel second) { return first != nullptr ? first : second; }

}  // namespace

TileKernel ArithmeticKernel(std::string_view op, gt_dtype operand, gt_dtype result) {
  if (op == "convert") return Conversion(operand, result);
  if (op == "random") return Random(result);
  if (op == "select") {
    const size_t bytes = gt_dtype_size(result);
    if (bytes == 1) return Selection<uint8_t>();
    if (bytes == 2) return Selection<uint16_t>();
    return bytes == 4 ? Selection<uint32_t>() : Selection<uint64_t>();
  }
  switch (operand) {
    case GT_BOOL:
      return op == "not" ? Map<Flag>([](Flag x) -> Flag { return x == 0; }) : Logic<Flag>(op);
    case GT_I8:
      return op == "xor" ? Logic<uint8_t>(op) : nullptr;
    case GT_U8:
      return Logic<uint8_t>(op);
    case GT_I32:
      return Either(Ring<int32_t>(op), Logic<int32_t>(op));
    case GT_I64:
      return Either(Either(Ring<int64_t>(op), Logic<int64_t>(op)), Int64Only(op));
    case GT_F32:
      if (op == "signbit") return SignBit<float>();
      return op == "sign" ? Sign<float>() : nullptr;
    case GT_F64:
      if (op == "signbit") return SignBit<double>();
      if (op == "sign") return Sign<double>();
      if (op == "abs") return Map<double>([](double x) { return std::abs(x); });
      if (op == "div") return Map<double, double>([](double a, double b) { return a / b; });
      return Either(Ring<double>(op), Comparison<double>(op));
    default:
      return nullptr;
  }
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
TileKernel FindArithmetic(Isa isa, std::string_view op, gt_dtype operand, gt_dtype result) {
  return GT_VARIANT_FOR_ISA(isa, ArithmeticKernel)(op, operand, result);
}
}  // namespace geartrain::cpu
#endif
