// Checks indices, and reads what they point to.
#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/cpu/kernels/targets.h"
#include "backends/cpu/kernels/typed.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/indexing.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

template <int kTerms>
void BlendTerms(const Blend& shared) {
  const Blend blend = shared;
  if (blend.cols == 1) {
    GT_INDEPENDENT for (int64_t i = 0; i < blend.rows; ++i) {
      float sum = blend.x[blend.places[0][i]] * blend.weights[0][i];
      GT_UNROLL for (int term = 1; term < kTerms; ++term) {
        sum += blend.x[blend.places[term][i]] * blend.weights[term][i];
      }
      blend.out[i] = sum;
    }
    return;
  }
  for (int64_t row = 0; row < blend.rows; ++row) {
    const float* sources[kTerms];
    V weights[kTerms];
    GT_UNROLL for (int term = 0; term < kTerms; ++term) {
      sources[term] = blend.x + blend.places[term][row];
      weights[term] = Splat(blend.weights[term][row]);
    }
    ForEachVector(blend.cols, [&](int64_t i, int64_t count) HWY_ATTR {
      V sum = hn::Mul(Load(sources[0] + i, count), weights[0]);
      GT_UNROLL for (int term = 1; term < kTerms; ++term) {
        sum = hn::MulAdd(Load(sources[term] + i, count), weights[term], sum);
      }
      Store(sum, blend.out + row * blend.cols + i, count);
    });
  }
}

void BlendRows(const Blend& blend) {
  static constexpr void (*kByTerms[Blend::kMostTerms])(const Blend&) = {
      &BlendTerms<1>, &BlendTerms<2>, &BlendTerms<3>, &BlendTerms<4>};
  kByTerms[blend.terms - 1](blend);
}

// A step that the compiler knows gets vector code. -1 stands for the run's own.
template <int64_t kStep>
bool AddOffsetsBy(const IndexRun& run, uint64_t stride, int64_t* places) {
  const int64_t* const indices = run.indices;
  const int64_t step = kStep >= 0 ? kStep : run.step;
  const int64_t count = run.count;
  const auto size = static_cast<uint64_t>(run.size);
  const uint64_t wrapped = run.wraps ? size : 0;
  uint64_t faults = 0;
  GT_INDEPENDENT for (int64_t i = 0; i < count; ++i) {
    const int64_t given = indices[i * step];
    const uint64_t index = given + (wrapped & (given >> 63));
    faults |= index >= size ? 1 : 0;
    places[i] = static_cast<int64_t>(places[i] + index * stride);
  }
  return faults == 0;
}

bool AddOffsets(const IndexRun& run, int64_t stride, int64_t* places) {
  if (run.step == 0) return AddOffsetsBy<0>(run, stride, places);
  return run.step == 1 ? AddOffsetsBy<1>(run, stride, places)
                       : AddOffsetsBy<-1>(run, stride, places);
}

template <typename Bits>
void GatherAs(const void* table, const int64_t* places, int64_t count, int64_t cols, void* out) {
  const auto* from = static_cast<const Bits*>(table);
  auto* to = static_cast<Bits*>(out);
  if (cols == 1) {
    GT_INDEPENDENT for (int64_t i = 0; i < count; ++i) to[i] = from[places[i]];
    return;
  }
  // Rows of a large table miss the caches, and nothing else tells the processor where they lie.
  constexpr int64_t kRowsAhead = 8;
  constexpr int64_t kMostBytesAhead = 512;
  const int64_t bytes_ahead = std::min<int64_t>(cols * sizeof(Bits), kMostBytesAhead);
  for (int64_t i = 0; i < count; ++i, to += cols) {
    const auto* upcoming =
        reinterpret_cast<const std::byte*>(from + places[std::min(i + kRowsAhead, count - 1)]);
    for (int64_t line = 0; line < bytes_ahead; line += 64) __builtin_prefetch(upcoming + line);
    const Bits* row = from + places[i];
    ForEachVectorOf<Bits>(cols, [&](int64_t col, int64_t lanes) HWY_ATTR {
      StoreLanes(LoadLanes(row + col, lanes), to + col, lanes);
    });
  }
}

void GatherRows(const void* table, const int64_t* places, int64_t count, int64_t cols,
                int64_t element_bytes, void* out) {
  if (element_bytes == 1) return GatherAs<uint8_t>(table, places, count, cols, out);
  if (element_bytes == 2) return GatherAs<uint16_t>(table, places, count, cols, out);
  if (element_bytes == 4) return GatherAs<uint32_t>(table, places, count, cols, out);
  GatherAs<uint64_t>(table, places, count, cols, out);
}

}  // namespace

IndexKernels MakeIndexKernels() { return {&AddOffsets, &GatherRows, &BlendRows}; }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
IndexKernels IndexKernelsFor(Isa isa) { return GT_VARIANT_FOR_ISA(isa, MakeIndexKernels)(); }
}  // namespace geartrain::cpu
#endif
