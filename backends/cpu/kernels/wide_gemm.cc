// Products in float64 and int64.
#include <array>
#include <cstdint>
#include <utility>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/wide_gemm.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

constexpr int kWideRows = 6;
constexpr int kWideVectors = kRegisters / 8;

template <typename T, int kRows, int kVectors>
void MultiplyTile(const WideBlock& block, int64_t first_row) {
  constexpr int64_t kWidth = kLanesOf<T>;
  const Tag<T> d;
  hn::Vec<Tag<T>> sums[kRows][kVectors];
  const T* a[kRows];
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    a[r] = static_cast<const T*>(block.a) + block.row_offsets[first_row + r];
    GT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = hn::Zero(d);
  }
  const T* b = static_cast<const T*>(block.b);
  for (int64_t k = 0; k < block.depth; ++k, b += block.b_stride) {
    const int64_t offset = block.depth_offsets[k];
    hn::Vec<Tag<T>> b_row[kVectors];
    GT_UNROLL for (int v = 0; v < kVectors; ++v) b_row[v] = hn::LoadU(d, b + v * kWidth);
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      const auto element = hn::Set(d, a[r][offset]);
      GT_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = hn::MulAdd(element, b_row[v], sums[r][v]);
      }
    }
  }
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      T* c = static_cast<T*>(block.c) + (first_row + r) * block.c_stride + v * kWidth;
      const int64_t count = v == kVectors - 1 ? block.cols - v * kWidth : kWidth;
      StoreLanes(block.accumulate ? hn::Add(sums[r][v], LoadLanes(c, count)) : sums[r][v], c,
                 count);
    }
  }
}

using Tiler = void (*)(const WideBlock&, int64_t);

template <typename T, int kRows, int... kIndex>
constexpr std::array<Tiler, sizeof...(kIndex)> ByVectors(
    std::integer_sequence<int, kIndex...> /*indices*/) {
  return {&MultiplyTile<T, kRows, kIndex + 1>...};
}

template <typename T>
void Multiply(const WideBlock& block) {
  constexpr auto kIndices = std::make_integer_sequence<int, kWideVectors>();
  static constexpr auto kTall = ByVectors<T, kWideRows>(kIndices);
  static constexpr auto kSingle = ByVectors<T, 1>(kIndices);
  const int64_t entry = (block.cols - 1) / kLanesOf<T>;
  int64_t row = 0;
  for (; row + kWideRows <= block.rows; row += kWideRows) kTall[entry](block, row);
  for (; row < block.rows; ++row) kSingle[entry](block, row);
}

template <typename T>
void Dot(const void* left, const void* right, int64_t size, void* out) {
  const Tag<T> d;
  const auto* a = static_cast<const T*>(left);
  const auto* b = static_cast<const T*>(right);
  auto sum = hn::Zero(d);
  auto other = hn::Zero(d);
  ForEachVectorOf<T>(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const auto next = hn::MulAdd(LoadLanes(a + i, count), LoadLanes(b + i, count), sum);
    sum = other;
    other = next;
  });
  *static_cast<T*>(out) = hn::ReduceSum(d, hn::Add(sum, other));
}

template <typename T>
WideKernels Table() {
  return {kLanesOf<T>, kWideRows, kWideVectors * kLanesOf<T>, &Multiply<T>, &Dot<T>};
}

}  // namespace

WideKernels WideKernelsOf(gt_dtype dtype) {
  return dtype == GT_F64 ? Table<double>() : Table<uint64_t>();
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
WideKernels WideKernelsFor(Isa isa, gt_dtype dtype) {
  return GT_VARIANT_FOR_ISA(isa, WideKernelsOf)(dtype);
}
}  // namespace geartrain::cpu
#endif
