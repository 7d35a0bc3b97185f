#include "backends/cpu/fused/scalar_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "geartrain/kit/random.h"
#include "hwy/base.h"

namespace geartrain::cpu {
namespace {

template <typename T>
T* RowOf(const Tile& tile, int64_t row) {
  return static_cast<T*>(tile.data) + row * tile.row_stride;
}

template <typename Function, typename... Args, size_t... kIndex>
void MapTile(const Tile* args, const Tile& out, int64_t rows, int64_t cols,
             std::index_sequence<kIndex...> /*indices*/) {
  using Result = std::invoke_result_t<Function, Args...>;
  const Tile from[] = {args[kIndex]...};
  const Tile to = out;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t col = 0; col < cols; ++col) {
      RowOf<Result>(to, row)[col * to.col_stride] =
          Function()(RowOf<Args>(from[kIndex], row)[col * from[kIndex].col_stride]...);
    }
  }
}

template <typename... Args, typename Function>
TileKernel Map(Function /*stateless*/) {
  return [](const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
    MapTile<Function, Args...>(args, out, rows, cols, std::index_sequence_for<Args...>());
  };
}

template <typename Bits>
void Copy(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  constexpr int64_t kShortRow = 8;
  Tile from = args[0];
  Tile to = out;
  if (cols < kShortRow && rows > cols) {
    std::swap(rows, cols);
    std::swap(from.row_stride, from.col_stride);
    std::swap(to.row_stride, to.col_stride);
  }
  for (int64_t row = 0; row < rows; ++row) {
    const Bits* source = RowOf<Bits>(from, row);
    Bits* target = RowOf<Bits>(to, row);
    if (to.col_stride == 1 && from.col_stride == 1) {
      std::memcpy(target, source, cols * sizeof(Bits));
    } else if (to.col_stride == 1 && from.col_stride == 0) {
      std::fill_n(target, cols, Bits{*source});
    } else {
      for (int64_t col = 0; col < cols; ++col) {
        target[col * to.col_stride] = source[col * from.col_stride];
      }
    }
  }
}

template <typename Bits>
TileKernel MovementKernel(std::string_view op) {
  if (op == "copy") return &Copy<Bits>;
  return Map<uint8_t, Bits, Bits>([](uint8_t pick, Bits a, Bits b) { return pick != 0 ? a : b; });
}

// A weight of a half type is widened in every call, so rows that lie together get a loop that the
// compiler turns into vector code.
template <typename From, typename To, To (*kConvert)(From)>
void ConvertHalf(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  constexpr int64_t kBlock = 16;
  for (int64_t row = 0; row < rows; ++row) {
    const From* __restrict from = RowOf<From>(args[0], row);
    To* __restrict to = RowOf<To>(out, row);
    int64_t col = 0;
    for (; args[0].col_stride == 1 && out.col_stride == 1 && col + kBlock <= cols; col += kBlock) {
      std::array<To, kBlock> block;
      for (int64_t i = 0; i < kBlock; ++i) block[i] = kConvert(from[col + i]);
      std::memcpy(to + col, block.data(), sizeof(block));
    }
    for (; col < cols; ++col) to[col * out.col_stride] = kConvert(from[col * args[0].col_stride]);
  }
}

float FromBrainFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
float FromHalf(uint16_t bits) { return hwy::F32FromF16(hwy::BitCastScalar<hwy::float16_t>(bits)); }
uint16_t ToBrainFloat(float x) { return hwy::BitCastScalar<uint16_t>(hwy::BF16FromF32(x)); }
uint16_t ToHalf(float x) { return hwy::BitCastScalar<uint16_t>(hwy::F16FromF32(x)); }

TileKernel HalfKernel(gt_dtype from, gt_dtype to) {
  if (from == GT_BF16 && to == GT_F32) return ConvertHalf<uint16_t, float, FromBrainFloat>;
  if (from == GT_F16 && to == GT_F32) return ConvertHalf<uint16_t, float, FromHalf>;
  if (from == GT_F32 && to == GT_BF16) return ConvertHalf<float, uint16_t, ToBrainFloat>;
  if (from == GT_F32 && to == GT_F16) return ConvertHalf<float, uint16_t, ToHalf>;
  return nullptr;
}

template <typename T>
int64_t WholePart(T x) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!(std::abs(x) < 0x1p63f)) return INT64_MIN;
  }
  return static_cast<int64_t>(x);
}

template <typename T>
TileKernel ConvertKernel(gt_dtype to) {
  if (to == GT_BOOL) return Map<T>([](T x) -> uint8_t { return x != 0; });
  if (to == GT_F32) return Map<T>([](T x) { return static_cast<float>(x); });
  if (to == GT_I64) return Map<T>([](T x) { return WholePart(x); });
  if (to == GT_I32) return Map<T>([](T x) { return static_cast<int32_t>(WholePart(x)); });
  return nullptr;
}

TileKernel FloatKernel(std::string_view op) {
  if (op == "expm1") return Map<float>([](float x) { return std::expm1(x); });
  if (op == "sin") return Map<float>([](float x) { return std::sin(x); });
  if (op == "cos") return Map<float>([](float x) { return std::cos(x); });
  if (op == "pow") return Map<float, float>([](float a, float b) { return std::pow(a, b); });
  return nullptr;
}

template <typename T>
TileKernel ByteKernel(std::string_view op, gt_dtype result_dtype) {
  if (op != "convert") return nullptr;
  return result_dtype == GT_I8 || result_dtype == GT_U8 ? &Copy<uint8_t>
                                                        : ConvertKernel<T>(result_dtype);
}

template <typename T>
TileKernel IntegerKernel(std::string_view op) {
  if (op == "and") return Map<T, T>([](T a, T b) -> T { return a & b; });
  if (op == "or") return Map<T, T>([](T a, T b) -> T { return a | b; });
  if (op == "max") return Map<T, T>([](T a, T b) { return std::max(a, b); });
  if (op == "min") return Map<T, T>([](T a, T b) { return std::min(a, b); });
  if constexpr (std::is_signed_v<T>) {
    using Wrapping = std::make_unsigned_t<T>;
    if (op == "add") return Map<Wrapping, Wrapping>([](Wrapping a, Wrapping b) { return a + b; });
    if (op == "sub") return Map<Wrapping, Wrapping>([](Wrapping a, Wrapping b) { return a - b; });
    if (op == "mul") return Map<Wrapping, Wrapping>([](Wrapping a, Wrapping b) { return a * b; });
  } else {
    if (op == "not") return Map<T>([](T x) -> T { return x == 0; });
  }
  return nullptr;
}

// uint8_t stands for bool.
template <typename T>
TileKernel TypedKernel(std::string_view op, gt_dtype result_dtype) {
  if (op == "convert") return ConvertKernel<T>(result_dtype);
  if (op == "eq") return Map<T, T>([](T a, T b) -> uint8_t { return a == b; });
  if (op == "ne") return Map<T, T>([](T a, T b) -> uint8_t { return a != b; });
  if (op == "lt") return Map<T, T>([](T a, T b) -> uint8_t { return a < b; });
  if (op == "le") return Map<T, T>([](T a, T b) -> uint8_t { return a <= b; });
  if constexpr (std::is_integral_v<T>) {
    return IntegerKernel<T>(op);
  } else {
    return FloatKernel(op);
  }
}

}  // namespace

TileKernel FindScalarKernel(std::string_view op, gt_dtype operand_dtype, gt_dtype result_dtype) {
  if (op == "copy" || op == "select") {
    switch (gt_dtype_size(result_dtype)) {
      case 1:
        return MovementKernel<uint8_t>(op);
      case 2:
        return MovementKernel<uint16_t>(op);
      case 4:
        return MovementKernel<uint32_t>(op);
      case 8:
        return MovementKernel<uint64_t>(op);
      default:
        return nullptr;
    }
  }
  if (op == "random") {
    return result_dtype == GT_F32
               ? Map<int64_t, int64_t>([](int64_t a, int64_t b) { return RandomFraction(a, b); })
               : Map<int64_t, int64_t>([](int64_t a, int64_t b) { return RandomBits(a, b); });
  }
  if (const TileKernel half = op == "convert" ? HalfKernel(operand_dtype, result_dtype) : nullptr)
    return half;
  switch (operand_dtype) {
    case GT_BOOL:
      return TypedKernel<uint8_t>(op, result_dtype);
    case GT_U8:
      return ByteKernel<uint8_t>(op, result_dtype);
    case GT_I8:
      return ByteKernel<int8_t>(op, result_dtype);
    case GT_I32:
      return TypedKernel<int32_t>(op, result_dtype);
    case GT_I64:
      return TypedKernel<int64_t>(op, result_dtype);
    case GT_F32:
      return TypedKernel<float>(op, result_dtype);
    default:
      return nullptr;
  }
}

}  // namespace geartrain::cpu
