// The register tile of every product and convolution with quantized weights.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels/integer.h"
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/integer_gemm.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/dots-inl.h"
#include "backends/cpu/kernels/gemm_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// Beside the sums, a tile needs a row of B, an element of A, a product and a mask.
constexpr int kIntegerRows = kRegisters == 32 ? 6 : 5;

// As a float, which costs AMD's processors only a load.
HWY_INLINE Ints SplatBits(const std::byte* from) {
  float value;
  std::memcpy(&value, from, sizeof(value));
  return hn::BitCast(kInts, Splat(value));
}

HWY_INLINE V LoadScales(const IntegerBlock& block, int64_t position) {
  if (block.scale_storage == Storage::kBrainFloat) {
    return hn::PromoteTo(kFloats,
                         hn::LoadU(hn::Rebind<hwy::bfloat16_t, Floats>(),
                                   static_cast<const hwy::bfloat16_t*>(block.scales) + position));
  }
  return Load(static_cast<const float*>(block.scales) + position);
}

// Gives a tile's totals their columns' scales, where those are the same all the way down, and the
// rest of the epilogue. The tile starts at `first_col` of the panel.
template <int kVectors>
class TileEpilogue {
 public:
  HWY_INLINE TileEpilogue(const IntegerBlock& block, int64_t first_col)
      : last_count_(std::min(kLanes, block.cols - first_col - (kVectors - 1) * kLanes)),
        clamp_(block.clamp),
        c_stride_(block.c_stride),
        addend_stride_(block.addend_stride),
        c_(block.c + first_col),
        addend_(block.addend ? block.addend + first_col : nullptr) {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int64_t col = first_col + v * kLanes;
      scales_[v] = block.groups_per_scale == 0 ? LoadScales(block, col) : Splat(1);
      biases_[v] = block.bias ? Load(block.bias + col, count(v)) : Zeros();
    }
  }

  HWY_INLINE void FinishRow(int64_t row, const V* totals) const {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) {
      V sum = hn::MulAdd(totals[v], scales_[v], biases_[v]);
      if (addend_) sum = hn::Add(sum, Load(addend_ + row * addend_stride_ + v * kLanes, count(v)));
      if (clamp_.enabled) sum = Clamped(sum, clamp_.low, clamp_.high);
      Store(sum, c_ + row * c_stride_ + v * kLanes, count(v));
    }
  }

 private:
  int64_t count(int v) const { return v == kVectors - 1 ? last_count_ : kLanes; }

  V scales_[kVectors];
  V biases_[kVectors];
  int64_t last_count_;
  Clamp clamp_;
  int64_t c_stride_;
  int64_t addend_stride_;
  float* c_;
  const float* addend_;
};

template <int kVectors>
HWY_NOINLINE void FinishTile(const IntegerBlock& block, int64_t first_row, int64_t rows,
                             const V* totals) {
  const TileEpilogue<kVectors> epilogue(block, 0);
  for (int64_t r = 0; r < rows; ++r) epilogue.FinishRow(first_row + r, totals + r * kVectors);
}

// Field `index` of each byte or word of the codes.
template <typename Unit, int kBits>
HWY_INLINE Ints FieldOf(Ints codes, int index) {
  constexpr int kPartBits = Unit::kDot == Dot::kWords ? 16 : 8;
  if constexpr (kBits == kPartBits) {
    return HWY_ARCH_X86 ? codes : hn::Xor(codes, hn::Set(kInts, static_cast<int32_t>(0x80808080)));
  } else {
    const auto shifted =
        hn::BitCast(kInts, hn::ShiftRightSame(hn::BitCast(kUnsignedWords, codes), index * kBits));
    if ((index + 1) * kBits == 16) return shifted;
    return hn::And(shifted,
                   hn::Set(kInts, ((1 << kBits) - 1) * (kPartBits == 16 ? 0x10001 : 0x1010101)));
  }
}

// Adds a group's sums to the totals, and moves the rows on. `scales` may be null.
template <typename Unit, int kRows, int kVectors>
HWY_INLINE void EndGroup(const Ints (&sums)[kRows][kVectors], const V* scales,
                         const std::byte* (&a)[kRows], int64_t group_bytes, V* totals) {
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    const V of_row = hn::BitCast(kFloats, SplatBits(a[r] + 4));
    a[r] += group_bytes;
    GT_UNROLL for (int v = 0; v < kVectors; ++v, ++totals) {
      const V sum = hn::ConvertTo(kFloats, Unit::Whole(Concealed(sums[r][v])));
      *totals = hn::MulAdd(sum, scales ? hn::Mul(of_row, scales[v]) : of_row, *totals);
    }
  }
}

enum class TileKind : uint8_t {
  kWhole,      // As wide as the panel. The registers have no room for its totals.
  kStreaming,  // The same, for a panel that comes from memory and is used once.
  kHalf,       // Half as wide, with its totals in registers.
};

template <typename Unit, int kBits, int kRows, int kVectors, TileKind kKind>
HWY_INLINE void MultiplyColumns(const IntegerBlock& block, int64_t first_row, int64_t first_col,
                                Prefetcher* shared_prefetcher) {
  constexpr bool kIsHalf = kKind == TileKind::kHalf;
  constexpr bool kIsStreaming = kKind == TileKind::kStreaming;
  constexpr int64_t kWidth = (kIsHalf ? 2 : 1) * kVectors * kLanes;
  // A chunk has `kBits` rows of B, and each of those this many fields.
  constexpr int kFields = (Unit::kDot == Dot::kWords ? 16 : 8) / kBits;
  // Whether the loop takes a chunk at a time. A large tile would gain nothing.
  constexpr bool kUnrolls = Unit::kDot == Dot::kHalfChunks || kRows * kVectors <= 4;
  const int64_t group_bytes = Unit::kDot == Dot::kHalfChunks ? IntegerFormat::kHeaderBytes + kChunk
                                                             : block.format.group_bytes();

  V totals[kRows * kVectors];
  GT_UNROLL for (int r = 0; r < kRows; ++r) {
    GT_UNROLL for (int v = 0; v < kVectors; ++v) totals[r * kVectors + v] = Zeros();
    GT_UNROLL for (int64_t line = 0; line < kVectors * kLanes; line += kLineFloats) {
      const int64_t col = first_col + line;
      __builtin_prefetch(block.c + (first_row + r) * block.c_stride + col, 1, 3);
      if (block.addend)
        __builtin_prefetch(block.addend + (first_row + r) * block.addend_stride + col, 0, 3);
    }
  }

  Prefetcher prefetcher = *shared_prefetcher;
  const auto* b = reinterpret_cast<const int32_t*>(block.codes) + first_col;
  const int64_t groups_per_scale = block.groups_per_scale;
  const int64_t run_bytes = block.run_groups * group_bytes;
  int64_t scale_position = first_col;
  int64_t groups_left = groups_per_scale;
  for (int64_t run = 0; run < block.runs; ++run) {
    const std::byte* a[kRows];
    GT_UNROLL for (int r = 0; r < kRows; ++r) {
      a[r] = block.a + block.row_offsets[first_row + r] + block.run_offsets[run];
    }
    for (const std::byte* end = a[0] + run_bytes; a[0] != end;) {
      Ints sums[kRows][kVectors];
      GT_UNROLL for (int r = 0; r < kRows; ++r) {
        GT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = SplatBits(a[r]);
      }
      int64_t k = IntegerFormat::kHeaderBytes;
      const auto add_row = [&](bool prefetches = true) HWY_ATTR __attribute__((always_inline)) {
        if constexpr (kIsStreaming) {
          FetchJustAhead<kWidth * sizeof(*b)>(b);
        } else if (prefetches) {
          prefetcher.Advance<std::max<int>(kWidth / kLineFloats, 1)>();
        }
        GT_UNROLL for (int field = 0; field < kFields; ++field, k += 4) {
          Ints weights[kVectors];
          GT_UNROLL for (int v = 0; v < kVectors; ++v) {
            weights[v] = FieldOf<Unit, kBits>(hn::LoadU(kInts, b + v * kLanes), field);
          }
          GT_UNROLL for (int r = 0; r < kRows; ++r) {
            const Ints elements = SplatBits(a[r] + k);
            GT_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
                Unit::Add(weights[v], elements, sums[r][v]);
          }
        }
        b += kWidth;
      };
      // NOLINTBEGIN(bugprone-infinite-loop): add_row advances k.
      if constexpr (kUnrolls) {
        do {
          GT_UNROLL for (int row = 0; row < kBits; ++row) add_row();
        } while (k != group_bytes);
      } else if constexpr (kIsHalf) {
        // The two halves together prefetch as much as a whole tile.
        while (k != group_bytes) {
          add_row();
          add_row(/*prefetches=*/false);
        }
      } else {
        // Around an unrolled loop of one turn, GCC 12 keeps the sums in memory, at a third of the
        // speed.
        while (k != group_bytes) add_row();
      }
      // NOLINTEND(bugprone-infinite-loop)

      V* kept = totals;
      // Or else the compiler keeps the totals in registers that it does not have.
      if constexpr (kRows > 1 && !kIsHalf) asm volatile("" : "+r"(kept));
      if (groups_per_scale == 0) {
        EndGroup<Unit>(sums, nullptr, a, group_bytes, kept);
        continue;
      }
      V scales[kVectors];
      if constexpr (kIsStreaming) {
        constexpr int64_t kScalesAhead = 256;
        const int64_t scale_bytes = block.scale_storage == Storage::kBrainFloat ? 2 : 4;
        __builtin_prefetch(static_cast<const std::byte*>(block.scales) +
                               scale_position * scale_bytes + kScalesAhead,
                           0, 0);
      }
      GT_UNROLL for (int v = 0; v < kVectors; ++v) scales[v] =
          LoadScales(block, scale_position + v * kLanes);
      EndGroup<Unit>(sums, scales, a, group_bytes, kept);
      if (--groups_left > 0) continue;
      groups_left = groups_per_scale;
      scale_position += kWidth;
    }
  }
  shared_prefetcher->next = prefetcher.next;
  if constexpr (kIsHalf) {
    const TileEpilogue<kVectors> epilogue(block, first_col);
    GT_UNROLL for (int r = 0; r < kRows; ++r)
        epilogue.FinishRow(first_row + r, totals + r * kVectors);
  } else {
    FinishTile<kVectors>(block, first_row, kRows, totals);
  }
}

template <typename Unit, int kBits, int kRows, int kVectors, TileKind kKind>
void MultiplyIntegerTile(const IntegerBlock& block, int64_t first_row, Prefetcher* prefetcher) {
  if constexpr (kKind == TileKind::kHalf) {
    constexpr int64_t kHalfWidth = kVectors / 2 * kLanes;
    for (int64_t col = 0; col < block.cols; col += kHalfWidth)
      MultiplyColumns<Unit, kBits, kRows, kVectors / 2, kKind>(block, first_row, col, prefetcher);
  } else {
    MultiplyColumns<Unit, kBits, kRows, kVectors, kKind>(block, first_row, 0, prefetcher);
  }
}

using IntegerTile = void (*)(const IntegerBlock&, int64_t, Prefetcher*);

// Half of a smaller tile has too few sums to hide an instruction's latency.
template <typename Unit, int kBits, bool kHalves, int kRows, int kVectors>
constexpr IntegerTile kIntegerTile = &MultiplyIntegerTile < Unit,
                      kBits, kRows, kVectors,
                      kHalves && kRows * kVectors >= 20 ? TileKind::kHalf : TileKind::kWhole > ;

// Indexed by (vectors - 1) * kIntegerRows + rows - 1.
template <typename Unit, int kBits, bool kHalves, int... kIndex>
constexpr std::array<IntegerTile, sizeof...(kIndex)> IntegerTiles(
    std::integer_sequence<int, kIndex...> /*indices*/) {
  return {
      kIntegerTile<Unit, kBits, kHalves, kIndex % kIntegerRows + 1, kIndex / kIntegerRows + 1>...};
}

template <typename Unit, bool kHalves>
void MultiplyWith(const IntegerBlock& block) {
  constexpr auto kShapes = std::make_integer_sequence<int, kIntegerRows * kTileVectors>();
  static constexpr std::array kTables = {IntegerTiles<Unit, 4, kHalves>(kShapes),
                                         IntegerTiles<Unit, 8, kHalves>(kShapes)};
  const int64_t bits = block.format.weight_bits;
  const int64_t vectors = (block.cols + kLanes - 1) / kLanes;
  if (block.streams && block.rows == 1 && vectors == kTileVectors) {
    Prefetcher unused = {};
    constexpr TileKind kKind = TileKind::kStreaming;
    return bits == 4 ? MultiplyIntegerTile<Unit, 4, 1, kTileVectors, kKind>(block, 0, &unused)
                     : MultiplyIntegerTile<Unit, 8, 1, kTileVectors, kKind>(block, 0, &unused);
  }
  const IntegerTile* by_rows = kTables[bits / 8].data() + (vectors - 1) * kIntegerRows;
  const int64_t tiles = (block.rows + kIntegerRows - 1) / kIntegerRows;
  const int64_t steps = tiles * block.runs * block.run_groups * block.format.group_chunks * bits;
  const int64_t stream_bytes =
      block.upcoming_bytes / std::max<int64_t>(vectors * kLanes / kLineFloats, 1);
  Prefetcher prefetcher = {
      reinterpret_cast<uintptr_t>(block.upcoming ? block.upcoming : block.codes),
      std::min(kLineBytes, (stream_bytes + steps - 1) / steps), stream_bytes};
  const int64_t height = block.rows / tiles;
  const int64_t taller = block.rows % tiles;
  for (int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const int64_t rows = height + (tile < taller ? 1 : 0);
    by_rows[rows - 1](block, row, &prefetcher);
    row += rows;
  }
}

template <typename Wide, typename Narrow, bool kHalves>
void MultiplyIntegers(const IntegerBlock& block) {
  block.format.dot == Dot::kWords ? MultiplyWith<Wide, kHalves>(block)
                                  : MultiplyWith<Narrow, kHalves>(block);
}

float LargestHalfNorm(const uint32_t* codes, int64_t chunks, int64_t cols) {
  const int64_t width = (cols + kLanes - 1) / kLanes * kLanes;
  auto largest = hn::Zero(kUnsignedWords);
  for (int64_t row = 0; row < 8 * chunks; row += 8) {
    for (int64_t col = 0; col < width; col += kLanes) {
      auto sum = hn::Zero(kUnsignedWords);
      GT_UNROLL for (int64_t i = row; i < row + 8; ++i) {
        const Ints four =
            hn::LoadU(kInts, reinterpret_cast<const int32_t*>(codes) + i * width + col);
        GT_UNROLL for (int field = 0; field < 2; ++field) {
          const auto steps =
              hn::Sub(hn::BitCast(kUnsignedWords, FieldOf<PlainWords, 8>(four, field)),
                      hn::Set(kUnsignedWords, 128));
          sum = hn::SaturatedAdd(sum, hn::Mul(steps, steps));
        }
      }
      largest =
          hn::Max(largest, hn::IfThenElseZero(hn::FirstN(kUnsignedWords, 2 * (cols - col)), sum));
    }
  }
  const uint16_t square = hn::ReduceMax(kUnsignedWords, largest);
  return square == UINT16_MAX ? kInfinity : std::sqrt(static_cast<float>(square));
}

constexpr int kCeilingSums = kRegisters - 4;

template <typename Unit>
float ComputeIntegers(int64_t rounds) {
  Ints sums[kCeilingSums];
  GT_UNROLL for (int i = 0; i < kCeilingSums; ++i) sums[i] = hn::Set(kInts, i);
  Ints factor = hn::Set(kInts, static_cast<int32_t>(rounds));
  for (int64_t round = 0; round < rounds; ++round) {
    GT_UNROLL for (Ints& sum : sums) {
      factor = Concealed(factor);
      sum = Unit::Add(factor, factor, sum);
    }
  }
  GT_UNROLL for (int i = 1; i < kCeilingSums; ++i) sums[0] = hn::Add(sums[0], sums[i]);
  return static_cast<float>(hn::GetLane(sums[0]));
}

template <typename Wide, typename Narrow, bool kHalves = false>
IntegerKernels KernelsWith() {
  constexpr bool kHasNarrow = Narrow::kDot != Dot::kWords;
  return {.narrow_dot = kHasNarrow ? std::optional(Narrow::kDot) : std::nullopt,
          .tile_rows = kIntegerRows,
          .multiply = &MultiplyIntegers<Wide, Narrow, kHalves>,
          .largest_half_norm = &LargestHalfNorm,
          .flops_per_round = (kHasNarrow ? 8 : 4) * kLanes * kCeilingSums,
          .compute = &ComputeIntegers<Narrow>};
}

}  // namespace

IntegerKernels MakeIntegerKernels() { return KernelsWith<PlainWords, PlainBytes>(); }

IntegerKernels MakeDotKernels(Isa isa) {
  // AMD's processors store slowly, so there a whole tile's totals cost a ninth of its time.
  if constexpr (kLanes == 16) {
    if (isa == Isa::kAvx512Bf16) return KernelsWith<DotWords, DotBytes, /*kHalves=*/true>();
  }
  return KernelsWith<DotWords, DotBytes>();
}

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
IntegerKernels IntegerKernelsFor(Isa isa) {
  const bool has_dot = isa != Isa::kBaseline && isa != Isa::kAvx2 && isa != Isa::kAvx512;
  IntegerKernels kernels = has_dot ? GT_VARIANT_FOR_ISA(isa, MakeDotKernels)(isa)
                                   : GT_VARIANT_FOR_ISA(isa, MakeIntegerKernels)();
  kernels.round = RoundingKernelFor(isa);
  return kernels;
}
}  // namespace geartrain::cpu
#endif
