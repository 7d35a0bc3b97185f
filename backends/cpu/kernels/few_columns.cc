// Products with too few columns to fill a vector.
#include <algorithm>
#include <cstdint>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/few_columns.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

template <int kRows, int kCols>
HWY_INLINE void DotTile(const GemmBlock& block, int64_t first_row) {
  // The sums of a longer chain would drift, so those of chains meet in double precision.
  constexpr int64_t kChain = 256 * kLanes;
  const int64_t depth = block.runs * block.run_length;
  const auto* b = static_cast<const float*>(block.b);
  double totals[kRows][kCols] = {};
  for (int64_t run = 0, start = 0; run < block.runs;) {
    V sums[kRows][kCols];
    GT_UNROLL for (int r = 0; r < kRows; ++r) { GT_UNROLL for (V& sum : sums[r]) sum = Zeros(); }
    for (int64_t chained = 0; run < block.runs && chained < kChain;) {
      const int64_t length = std::min(block.run_length - start, kChain);
      const float* a = static_cast<const float*>(block.a) + block.run_offsets[run] + start;
      ForEachVector(length, [&](int64_t k, int64_t count) HWY_ATTR {
        V left[kRows];
        GT_UNROLL for (int r = 0; r < kRows; ++r) {
          left[r] = Load(a + block.row_offsets[first_row + r] + k, count);
        }
        GT_UNROLL for (int c = 0; c < kCols; ++c) {
          const V right = Load(b + c * depth + k, count);
          GT_UNROLL for (int r = 0; r < kRows; ++r) sums[r][c] =
              hn::MulAdd(left[r], right, sums[r][c]);
        }
      });
      b += length;
      chained += length;
      start = start + length < block.run_length ? start + length : 0;
      run += start == 0 ? 1 : 0;
    }
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      GT_UNROLL for (int c = 0; c < kCols; ++c) totals[r][c] += hn::ReduceSum(kFloats, sums[r][c]);
    }
  }
  for (int r = 0; r < kRows; ++r) {
    for (int c = 0; c < kCols; ++c) {
      const float sum = static_cast<float>(totals[r][c]) + (block.bias ? block.bias[c] : 0);
      block.c[(first_row + r) * block.c_stride + c] =
          std::min(std::max(sum, block.clamp.low), block.clamp.high);
    }
  }
}

template <int kCols>
void DotRows(const GemmBlock& block) {
  constexpr int kRows = kRegisters == 16 && kCols > 2 ? 2 : 4;
  int64_t row = 0;
  for (; row + kRows <= block.rows; row += kRows) DotTile<kRows, kCols>(block, row);
  for (; row < block.rows; ++row) DotTile<1, kCols>(block, row);
}

}  // namespace

void MultiplyByDots(const GemmBlock& block) {
  static constexpr GemmKernel kByCols[kMostDottedCols] = {&DotRows<1>, &DotRows<2>, &DotRows<3>,
                                                          &DotRows<4>};
  kByCols[block.cols - 1](block);
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
GemmKernel DotKernelFor(Isa isa) { return GT_VARIANT_FOR_ISA(isa, MultiplyByDots); }
}  // namespace geartrain::cpu
#endif
