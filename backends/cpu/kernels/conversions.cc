// Between bfloat16 and float32. The processor's own rounding would flush denormal numbers.
#include <cstdint>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/conversions.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

using Brain = hwy::bfloat16_t;

HWY_INLINE void ConvertRow(const Brain* from, int64_t size, float* to) {
  const hn::Rebind<Brain, Floats> halves;
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const auto narrow =
        count == kLanes ? hn::LoadU(halves, from + i) : hn::LoadN(halves, from + i, count);
    Store(hn::PromoteTo(kFloats, narrow), to + i, count);
  });
}

HWY_INLINE void ConvertRow(const float* from, int64_t size, Brain* to) {
  const hn::Repartition<Brain, Floats> whole;
  int64_t done = 0;
  for (; done + 2 * kLanes <= size; done += 2 * kLanes) {
    hn::StoreU(hn::OrderedDemote2To(whole, Load(from + done), Load(from + done + kLanes)), whole,
               to + done);
  }
  const hn::Rebind<Brain, Floats> halves;
  ForEachVector(size - done, [&](int64_t i, int64_t count) HWY_ATTR {
    hn::StoreN(hn::DemoteTo(halves, Load(from + done + i, count)), halves, to + done + i, count);
  });
}

template <typename From, typename To>
void ConvertTile(const Tile* args, const Tile& out, int64_t rows, int64_t cols) {
  const int64_t from_step = args[0].col_stride;
  const int64_t to_step = out.col_stride;
  for (int64_t row = 0; row < rows; ++row) {
    const From* from = static_cast<const From*>(args[0].data) + row * args[0].row_stride;
    To* to = static_cast<To*>(out.data) + row * out.row_stride;
    if (from_step == 1 && to_step == 1) {
      ConvertRow(from, cols, to);
      continue;
    }
    for (int64_t col = 0; col < cols; ++col)
      to[col * to_step] = hwy::ConvertScalarTo<To>(from[col * from_step]);
  }
}

}  // namespace

ConversionKernels MakeConversionKernels() {
  return {&ConvertTile<Brain, float>, &ConvertTile<float, Brain>};
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
ConversionKernels ConversionKernelsFor(Isa isa) {
  return GT_VARIANT_FOR_ISA(isa, MakeConversionKernels)();
}
}  // namespace geartrain::cpu
#endif
