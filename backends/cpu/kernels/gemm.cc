// Products in float32, and the packing of their right-hand matrices.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <type_traits>

#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/gemm.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/gemm_tile-inl.h"
#include "backends/cpu/kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// B as it is, or widened in registers.
template <typename Stored>
struct SingleTerms {
  using Left = float;
  using Right = Stored;
  static constexpr int64_t kCount = 1;

  static HWY_INLINE V LoadLeft(const float* from) { return Splat(*from); }
  static HWY_INLINE V LoadRight(const Stored* from) {
    if constexpr (std::is_same_v<Stored, float>) {
      return Load(from);
    } else {
      return hn::PromoteTo(kFloats, hn::LoadU(hn::Rebind<Stored, Floats>(), from));
    }
  }
  static HWY_INLINE V AddProducts(V a, V b, V sum) {
#if HWY_TARGET == HWY_AVX2
    // The tile needs 15 of the 16 registers. Given a choice of instruction and order, GCC moves the
    // sums between them, and keeps some in memory.
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
    return sum;
#else
    return hn::MulAdd(a, b, sum);
#endif
  }
};

template <typename Stored>
void MultiplyNarrow(const GemmBlock& block) {
  if (!TryOneStreamingTile<SingleTerms<Stored>>(block))
    MultiplyTiles<SingleTerms<Stored>, InSteps<kLinesPerStep>>(block);
}

void MultiplyChain(const GemmBlock& block) {
  if (block.storage == Storage::kHalf) return MultiplyNarrow<hwy::float16_t>(block);
  if (block.storage == Storage::kBrainFloat) return MultiplyNarrow<hwy::bfloat16_t>(block);
  if (block.a_step != 1) return MultiplyTiles<SingleTerms<float>, InSteps<1, true>>(block);
  MultiplyStreaming<SingleTerms<float>>(block);
}

// The rounding error of a sum grows with the terms that are added one after another. So a deep
// block is cut into chains of whole runs, or of parts of one, whose sums meet in C.
void Multiply(const GemmBlock& block) {
  const int64_t depth = block.runs * block.run_length;
  // Short chains cost about 3%, which only a product deeper than most layers repays.
  const int64_t longest = std::max(depth, block.whole_depth) > 4096 ? 256 : 1024;
  if (depth <= longest) return MultiplyChain(block);
  const auto evenly = [](int64_t count, int64_t most) HWY_ATTR {
    const int64_t parts = (count + most - 1) / most;
    return (count + parts - 1) / parts;
  };
  const int64_t length = evenly(block.run_length, longest);
  const int64_t runs = evenly(block.runs, std::max<int64_t>(longest / block.run_length, 1));
  const int64_t row_bytes =
      (block.cols + kLanes - 1) / kLanes * kLanes * (block.storage == Storage::kFloat ? 4 : 2);
  const int64_t upcoming_per_row = block.upcoming_bytes / depth;
  GemmBlock chain = block;
  for (int64_t run = 0, done = 0; run < block.runs; run += runs) {
    for (int64_t start = 0; start < block.run_length; start += length) {
      chain.a = static_cast<const float*>(block.a) + start * block.a_step;
      chain.run_offsets = block.run_offsets + run;
      chain.runs = std::min(runs, block.runs - run);
      chain.run_length = std::min(length, block.run_length - start);
      chain.b = static_cast<const std::byte*>(block.b) + done * row_bytes;
      chain.accumulate = block.accumulate || done > 0;
      if (block.upcoming != nullptr)
        chain.upcoming = static_cast<const std::byte*>(block.upcoming) + done * upcoming_per_row;
      chain.upcoming_bytes = chain.runs * chain.run_length * upcoming_per_row;
      if (done > 0) chain.upcoming_rows = {};
      done += chain.runs * chain.run_length;
      chain.bias = done == depth ? block.bias : nullptr;
      chain.addend = done == depth ? block.addend : nullptr;
      chain.clamp.enabled = done == depth && block.clamp.enabled;
      MultiplyChain(chain);
    }
  }
}

template <typename Stored>
void WidenAll(const Stored* from, int64_t size, float* to) {
  const hn::Rebind<Stored, Floats> halves;
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const auto narrow =
        count == kLanes ? hn::LoadU(halves, from + i) : hn::LoadN(halves, from + i, count);
    Store(hn::PromoteTo(kFloats, narrow), to + i, count);
  });
}

void Widen(Storage storage, const void* from, int64_t count, float* to) {
  if (storage == Storage::kHalf)
    return WidenAll(static_cast<const hwy::float16_t*>(from), count, to);
  WidenAll(static_cast<const hwy::bfloat16_t*>(from), count, to);
}

void PackPanel(const Tile& matrix, int64_t depth, int64_t cols, float* panel) {
  const auto* from = static_cast<const float*>(matrix.data);
  const int64_t row_stride = matrix.row_stride;
  const int64_t col_stride = matrix.col_stride;
  const int64_t width = (cols + kLanes - 1) / kLanes * kLanes;
  if (col_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      ForEachVector(cols, [&](int64_t col, int64_t count) HWY_ATTR {
        Store(Load(from + k * row_stride + col, count), panel + k * width + col);
      });
    }
    return;
  }
  const int64_t transposed_depth = row_stride == 1 ? depth / kLanes * kLanes : 0;
  for (int64_t col = 0; col < cols; col += kLanes) {
    for (int64_t k = 0; k < transposed_depth; k += kLanes) {
      V square[kLanes];
      GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = col + i < cols ? Load(from + (col + i) * col_stride + k) : Zeros();
      }
      Transpose(square);
      GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        Store(square[i], panel + (k + i) * width + col);
      }
    }
  }
  // The inner loop takes the shorter stride.
  const auto copy = [&](int64_t k, int64_t col) HWY_ATTR {
    panel[k * width + col] = col < cols ? from[k * row_stride + col * col_stride] : 0.0f;
  };
  if (std::abs(col_stride) < std::abs(row_stride)) {
    for (int64_t k = transposed_depth; k < depth; ++k) {
      for (int64_t col = 0; col < width; ++col) copy(k, col);
    }
    return;
  }
  for (int64_t first = transposed_depth; first < depth; first += kLineFloats) {
    const int64_t last = std::min(depth, first + kLineFloats);
    for (int64_t col = 0; col < width; ++col) {
      for (int64_t k = first; k < last; ++k) copy(k, col);
    }
  }
}

void PackPairs(const Tile& matrix, int64_t depth, int64_t cols, void* panel) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::Rebind<uint16_t, Floats> halves;
  const hn::Repartition<uint16_t, Floats> pairs;
  const auto* from = static_cast<const uint16_t*>(matrix.data);
  auto* to = static_cast<uint32_t*>(panel);
  const int64_t row_stride = matrix.row_stride;
  const int64_t col_stride = matrix.col_stride;
  const int64_t width = (cols + kLanes - 1) / kLanes * kLanes;
  if (col_stride == 1) {
    for (int64_t k = 0; k < depth; k += 2, to += width) {
      ForEachVector(cols, [&](int64_t col, int64_t count) HWY_ATTR {
        const auto row = [&](int64_t index) HWY_ATTR {
          const uint16_t* first = from + index * row_stride + col;
          return hn::PromoteTo(
              words, count == kLanes ? hn::LoadU(halves, first) : hn::LoadN(halves, first, count));
        };
        const auto second = k + 1 < depth ? hn::ShiftLeft<16>(row(k + 1)) : hn::Zero(words);
        hn::StoreU(hn::Or(row(k), second), words, to + col);
      });
    }
    return;
  }
  // Where a column's numbers lie together, they are in pairs already.
  constexpr int64_t kSquareDepth = 2 * kLanes;
  const int64_t transposed_depth = row_stride == 1 ? depth / kSquareDepth * kSquareDepth : 0;
  for (int64_t col = 0; col < cols; col += kLanes) {
    for (int64_t k = 0; k < transposed_depth; k += kSquareDepth) {
      V square[kLanes];
      GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = col + i < cols
                        ? hn::BitCast(kFloats, hn::LoadU(pairs, from + (col + i) * col_stride + k))
                        : Zeros();
      }
      Transpose(square);
      GT_UNROLL for (int64_t i = 0; i < kLanes; ++i) {
        hn::StoreU(hn::BitCast(words, square[i]), words, to + (k / 2 + i) * width + col);
      }
    }
  }
  const auto element = [&](int64_t k, int64_t col) HWY_ATTR -> uint32_t {
    return k < depth && col < cols ? from[k * row_stride + col * col_stride] : 0;
  };
  for (int64_t k = transposed_depth; k < depth; k += 2) {
    for (int64_t col = 0; col < width; ++col)
      to[k / 2 * width + col] = element(k, col) | element(k + 1, col) << 16;
  }
}

}  // namespace

GemmKernels MakeGemmKernels() {
  return {kLanes, kTileRows, kTileVectors * kLanes, &Multiply, &PackPanel, &PackPairs, &Widen};
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
GemmKernels GemmKernelsFor(Isa isa) { return GT_VARIANT_FOR_ISA(isa, MakeGemmKernels)(); }
}  // namespace geartrain::cpu
#endif
