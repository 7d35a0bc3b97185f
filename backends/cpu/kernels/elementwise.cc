// Elementwise ops over tiles of float32, and the conversions to and from 8-bit codes.
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/elementwise.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

template <V (*Function)(V)>
void Unary(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = static_cast<const float*>(args[0].data) + row * args[0].row_stride;
    float* y = static_cast<float*>(out.data) + row * out.row_stride;
    ForEachVector(cols, [&](int64_t i, int64_t count)
                            HWY_ATTR { Store(Function(Load(x + i, count)), y + i, count); });
  }
}

using Bytes = hn::Rebind<uint8_t, Floats>;
using Words = hn::RebindToSigned<Floats>;
using M = hn::Mask<Floats>;

HWY_INLINE void Store(M holds, uint8_t* to, int64_t count) {
  const auto ones = hn::IfThenElseZero(hn::RebindMask(Words(), holds), hn::Set(Words(), 1));
  const auto flags = hn::DemoteTo(Bytes(), ones);
  count == kLanes ? hn::StoreU(flags, Bytes(), to) : hn::StoreN(flags, Bytes(), to, count);
}
using HWY_NAMESPACE::Store;

template <auto Function, bool kSplatLeft, bool kSplatRight>
HWY_INLINE void BinaryRows(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  using Result =
      std::conditional_t<std::is_same_v<decltype(Function), V (*)(V, V)>, float, uint8_t>;
  for (int64_t row = 0; row < rows; ++row) {
    const float* a = static_cast<const float*>(args[0].data) + row * args[0].row_stride;
    const float* b = static_cast<const float*>(args[1].data) + row * args[1].row_stride;
    Result* y = static_cast<Result*>(out.data) + row * out.row_stride;
    const V splat = Splat(kSplatLeft ? *a : *b);
    ForEachVector(cols, [&](int64_t i, int64_t count) HWY_ATTR {
      const V left = kSplatLeft ? splat : Load(a + i, count);
      const V right = kSplatRight ? splat : Load(b + i, count);
      Store(Function(left, right), y + i, count);
    });
  }
}

template <auto Function>
void Binary(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  if (args[0].col_stride == 0) {
    BinaryRows<Function, true, false>(args, out, rows, cols);
  } else if (args[1].col_stride == 0) {
    BinaryRows<Function, false, true>(args, out, rows, cols);
  } else {
    BinaryRows<Function, false, false>(args, out, rows, cols);
  }
}

void Select(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  const bool one_flag = args[0].col_stride == 0;
  const bool one_a = args[1].col_stride == 0;
  const bool one_b = args[2].col_stride == 0;
  for (int64_t row = 0; row < rows; ++row) {
    const uint8_t* flags = static_cast<const uint8_t*>(args[0].data) + row * args[0].row_stride;
    const float* a = static_cast<const float*>(args[1].data) + row * args[1].row_stride;
    const float* b = static_cast<const float*>(args[2].data) + row * args[2].row_stride;
    float* y = static_cast<float*>(out.data) + row * out.row_stride;
    const M all_clear = hn::FirstN(kFloats, *flags == 0 ? kLanes : 0);
    const V first_a = Splat(*a);
    const V first_b = Splat(*b);
    ForEachVector(cols, [&](int64_t i, int64_t count) HWY_ATTR {
      const M clear = one_flag ? all_clear : AreClear(flags + i, count);
      Store(hn::IfThenElse(clear, one_b ? first_b : Load(b + i, count),
                           one_a ? first_a : Load(a + i, count)),
            y + i, count);
    });
  }
}

template <typename Byte>
void FromBytes(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  const hn::Rebind<Byte, Floats> bytes;
  for (int64_t row = 0; row < rows; ++row) {
    const Byte* x = static_cast<const Byte*>(args[0].data) + row * args[0].row_stride;
    float* y = static_cast<float*>(out.data) + row * out.row_stride;
    ForEachVector(cols, [&](int64_t i, int64_t count) HWY_ATTR {
      const auto codes = count == kLanes ? hn::LoadU(bytes, x + i) : hn::LoadN(bytes, x + i, count);
      Store(hn::ConvertTo(kFloats, hn::PromoteTo(Words(), codes)), y + i, count);
    });
  }
}

// Keeps the low byte of the whole part, which is 0 for NaN and for what int32 cannot hold.
void ToBytes(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = static_cast<const float*>(args[0].data) + row * args[0].row_stride;
    uint8_t* y = static_cast<uint8_t*>(out.data) + row * out.row_stride;
    ForEachVector(cols, [&](int64_t i, int64_t count) HWY_ATTR {
      const V numbers = Load(x + i, count);
      const V held = hn::IfThenElseZero(hn::Lt(hn::Abs(numbers), Splat(0x1p31f)), numbers);
      const auto whole =
          hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::ConvertInRangeTo(Words(), held));
      const auto codes = hn::TruncateTo(Bytes(), whole);
      count == kLanes ? hn::StoreU(codes, Bytes(), y + i)
                      : hn::StoreN(codes, Bytes(), y + i, count);
    });
  }
}

// The first argument plus the product of the others.
void AddProduct(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto* sum = static_cast<const float*>(args[0].data) + row * args[0].row_stride;
    const auto* a = static_cast<const float*>(args[1].data) + row * args[1].row_stride;
    const auto* b = static_cast<const float*>(args[2].data) + row * args[2].row_stride;
    float* y = static_cast<float*>(out.data) + row * out.row_stride;
    ForEachVector(cols, [&](int64_t i, int64_t count) HWY_ATTR {
      Store(hn::MulAdd(Load(a + i, count), Load(b + i, count), Load(sum + i, count)), y + i, count);
    });
  }
}

HWY_INLINE M Equal(V a, V b) { return hn::Eq(a, b); }
HWY_INLINE M Unequal(V a, V b) { return hn::Not(hn::Eq(a, b)); }
HWY_INLINE M Less(V a, V b) { return hn::Lt(a, b); }
HWY_INLINE M NotAbove(V a, V b) { return hn::Le(a, b); }
HWY_INLINE V Add(V a, V b) { return hn::Add(a, b); }
HWY_INLINE V Sub(V a, V b) { return hn::Sub(a, b); }
HWY_INLINE V Mul(V a, V b) { return hn::Mul(a, b); }
HWY_INLINE V Div(V a, V b) { return hn::Div(a, b); }
HWY_INLINE V Neg(V x) { return hn::Neg(x); }
HWY_INLINE V Abs(V x) { return hn::Abs(x); }
HWY_INLINE V Sigmoid(V x) { return Gated(Splat(1.0f), x); }
HWY_INLINE V Silu(V x) { return Gated(x, x); }
HWY_INLINE V HardSigmoid(V x) {
  return hn::Mul(Clamped(hn::Add(x, Splat(3.0f)), 0.0f, 6.0f), Splat(1.0f / 6));
}
HWY_INLINE V HardSwish(V x) { return hn::Mul(x, HardSigmoid(x)); }

TileKernel Find(std::string_view op) {
  static constexpr std::pair<std::string_view, TileKernel> kKernels[] = {
      {"add", &Binary<Add>},
      {"sub", &Binary<Sub>},
      {"mul", &Binary<Mul>},
      {"div", &Binary<Div>},
      {"max", &Binary<Maximum>},
      {"min", &Binary<Minimum>},
      {"eq", &Binary<Equal>},
      {"ne", &Binary<Unequal>},
      {"lt", &Binary<Less>},
      {"le", &Binary<NotAbove>},
      {"select", &Select},
      {"neg", &Unary<Neg>},
      {"abs", &Unary<Abs>},
      {"exp", &Unary<Exp>},
      {"tanh", &Unary<Tanh>},
      {"erf", &Unary<Erf>},
      {"sigmoid", &Unary<Sigmoid>},
      {"silu", &Unary<Silu>},
      {"gelu", &Unary<Gelu>},
      {"gelu_tanh", &Unary<GeluTanh>},
      {"hardsigmoid", &Unary<HardSigmoid>},
      {"hardswish", &Unary<HardSwish>},
      {"from_i8", &FromBytes<int8_t>},
      {"from_u8", &FromBytes<uint8_t>},
      {"to_bytes", &ToBytes},
      {"add_product", &AddProduct},
  };
  for (const auto& [name, kernel] : kKernels) {
    if (name == op) return kernel;
  }
  return nullptr;
}

}  // namespace

ElementwiseKernels MakeElementwiseKernels() { return {&Find}; }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
ElementwiseKernels ElementwiseKernelsFor(Isa isa) {
  return GT_VARIANT_FOR_ISA(isa, MakeElementwiseKernels)();
}
}  // namespace geartrain::cpu
#endif
