// Rounds the left-hand rows of a quantized product, a group at a time.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backends/cpu/kernels/integer.h"
#include "backends/cpu/kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/kernels/rounding.cc"
#include "hwy/foreach_target.h"

#include "backends/cpu/kernels/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace geartrain::cpu::HWY_NAMESPACE {
namespace {

// Four groups are rounded together, so that the work for each as a whole takes one lane.
constexpr int kBatch = 4;
constexpr hn::Full128<float> kQuadReals;
constexpr hn::Full128<int32_t> kQuadWholes;
using Quad = hn::Vec<decltype(kQuadWholes)>;
using RealQuad = hn::Vec<decltype(kQuadReals)>;

HWY_INLINE RealQuad Reals(Quad bits) { return hn::BitCast(kQuadReals, bits); }
HWY_INLINE RealQuad Each(float value) { return hn::Set(kQuadReals, value); }

// Combines the lanes that lie four apart.
template <typename Tag, typename Combine>
HWY_INLINE Quad ToQuad(Tag /*tag*/, hn::Vec<Tag> x, const Combine& combine) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::BitCast(kQuadWholes, x);
  } else {
    const hn::Half<Tag> half;
    return ToQuad(half, combine(hn::LowerHalf(half, x), hn::UpperHalf(half, x)), combine);
  }
}

HWY_INLINE void TransposeQuads(Quad (&quads)[kBatch]) {
  GT_UNROLL for (int stage = 0; stage < 2; ++stage) {
    const Quad before[] = {quads[0], quads[1], quads[2], quads[3]};
    GT_UNROLL for (int i = 0; i < 2; ++i) {
      quads[2 * i] = hn::InterleaveLower(kQuadWholes, before[i], before[i + 2]);
      quads[2 * i + 1] = hn::InterleaveUpper(kQuadWholes, before[i], before[i + 2]);
    }
  }
}

// Where each of 16 rounded bytes comes from. The product takes a field from each byte or word of
// four bytes of codes at a time.
constexpr std::array<uint8_t, 16> OrderFor(int element_bytes, int weight_bits) {
  const int parts = 4 / element_bytes;
  const int fields = 8 * element_bytes / weight_bits;
  std::array<uint8_t, 16> order = {};
  for (int byte = 0; byte < 16; ++byte) {
    const int place = byte / element_bytes;
    const int within = place % (parts * fields);
    const int source = place - within + within % parts * fields + within / parts;
    order[byte] = source * element_bytes + byte % element_bytes;
  }
  return order;
}

// Four vectors of up to `kMostLanes` floats narrow to one of bytes, and must divide a group.
template <Dot kDot, int kBits, int kMostLanes>
class Rounder {
  static constexpr hn::CappedTag<float, kMostLanes> kReals = {};
  static constexpr hn::RebindToSigned<decltype(kReals)> kWholes = {};
  static constexpr int64_t kStep = hn::MaxLanes(kReals);

 public:
  explicit Rounder(const Rounding& job)
      : size_(kDot == Dot::kHalfChunks ? kChunk : job.format.group_chunks * kChunk),
        exact_(job.x_is_int8),
        // Rounding adds at most half a step to each of 16 elements, and so 2 to their norm.
        largest_norm_(32767 / std::max(job.weight_norm, 1.0f) - 2.01f) {}

  int64_t size() const { return kDot == Dot::kHalfChunks ? kChunk : size_; }

  HWY_INLINE void Round(const float* const (&groups)[kBatch],
                        std::byte* const (&to)[kBatch]) const {
    RealQuad scale = Each(1);
    RealQuad factor = Each(1);
    if (!exact_) ChooseScales(groups, scale, factor);
    alignas(16) float factors[kBatch];
    hn::Store(factor, kQuadReals, factors);
    Quad sums[kBatch];
    GT_UNROLL for (int i = 0; i < kBatch; ++i) {
      sums[i] = WriteIntegers(groups[i], factors[i], to[i] + IntegerFormat::kHeaderBytes);
    }
    const Quad start = StartsFor(sums);
    const Quad scale_bits = hn::BitCast(kQuadWholes, scale);
    alignas(16) int32_t headers[kBatch][2];
    hn::StoreInterleaved2(start, scale_bits, kQuadWholes, headers[0]);
    GT_UNROLL for (int i = 0; i < kBatch; ++i) std::memcpy(to[i], headers[i], sizeof(headers[i]));
  }

 private:
  // Sums of 4-bit weights fit in 16 bits whatever they are.
  static constexpr bool kBounded = kDot == Dot::kHalfChunks && kBits == 8;

  HWY_INLINE void ChooseScales(const float* const (&groups)[kBatch], RealQuad& scale,
                               RealQuad& factor) const {
    // Compared as integers, NaN is the largest magnitude.
    const auto magnitude = [](auto x) HWY_ATTR { return hn::BitCast(kWholes, hn::Abs(x)); };
    Quad peaks[kBatch];
    Quad squares[kBatch];
    GT_UNROLL for (int i = 0; i < kBatch; ++i) {
      auto peak = hn::Zero(kWholes);
      auto square = hn::Zero(kReals);
      for (int64_t k = 0; k < size(); k += 2 * kStep) {
        const auto first = hn::LoadU(kReals, groups[i] + k);
        const auto second = hn::LoadU(kReals, groups[i] + k + kStep);
        peak = hn::Max(peak, hn::Max(magnitude(first), magnitude(second)));
        if constexpr (kBounded) {
          // Two neighbours times codes of up to 255 meet in a sum that saturates.
          const auto pairs =
              hn::Add(hn::OddEven(first, second), hn::Reverse2(kReals, hn::OddEven(second, first)));
          peak = hn::Max(peak, magnitude(pairs));
          square = hn::MulAdd(first, first, hn::MulAdd(second, second, square));
        }
      }
      peaks[i] = ToQuad(kWholes, peak, [](auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
      squares[i] = ToQuad(kReals, square, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
    }
    TransposeQuads(peaks);
    const Quad largest = hn::Max(hn::Max(peaks[0], peaks[1]), hn::Max(peaks[2], peaks[3]));
    // The factor for a smaller one would overflow.
    RealQuad peak = Reals(hn::Max(largest, hn::BitCast(kQuadWholes, Each(0x1p-110f))));
    // An even number keeps a group exact whose magnitudes are all the same, also with their pairs.
    RealQuad steps = Each(126);
    if constexpr (kDot == Dot::kWords) {
      // A power of two keeps whole numbers exact.
      peak = hn::And(peak, Each(kInfinity));
      steps = Each(0x1p14f);
    } else if constexpr (kBounded) {
      TransposeQuads(squares);
      const RealQuad norm = hn::Sqrt(hn::Max(hn::Add(Reals(squares[0]), Reals(squares[1])),
                                             hn::Add(Reals(squares[2]), Reals(squares[3]))));
      // Where the squares have left float32's range, all 16 elements may be the largest.
      const auto known = hn::And(hn::Gt(peak, Each(1e-15f)), hn::Lt(peak, Each(1e15f)));
      const RealQuad share = hn::IfThenElse(known, hn::Div(peak, norm), Each(0.25f));
      const RealQuad half = hn::Floor(hn::Mul(share, Each(largest_norm_ / 2)));
      steps = hn::Min(steps, hn::Add(half, half));
    }
    factor = hn::Div(steps, peak);
    // Zeros get a scale that makes no denormal, and what is not finite one of NaN.
    scale = hn::IfThenZeroElse(hn::Eq(Reals(largest), Each(0)), hn::Div(peak, steps));
    scale = hn::Add(scale, hn::Mul(peak, Each(0)));
  }

  // Gives the sums of the integers that lie four apart.
  HWY_INLINE Quad WriteIntegers(const float* x, float factor, std::byte* to) const {
    constexpr int kElementBytes = kDot == Dot::kWords ? 2 : 1;
    alignas(16) static constexpr auto kOrder = OrderFor(kElementBytes, kBits);
    const hn::Repartition<int16_t, decltype(kReals)> words;
    const hn::Repartition<int8_t, decltype(kReals)> bytes;
    auto* out = reinterpret_cast<int8_t*>(to);
    const auto put = [&](auto integers) HWY_ATTR {
      auto ordered = hn::BitCast(bytes, integers);
      if constexpr (kOrder != OrderFor(1, 8)) {
        ordered = hn::TableLookupBytes(
            ordered, hn::LoadDup128(bytes, reinterpret_cast<const int8_t*>(kOrder.data())));
      }
      hn::StoreU(ordered, bytes, out);
      out += hn::Lanes(bytes);
    };
    auto sum = hn::Zero(kWholes);
    const auto rounded = [&](int64_t k) HWY_ATTR {
      auto scaled = hn::Mul(hn::LoadU(kReals, x + k), hn::Set(kReals, factor));
      if constexpr (kDot == Dot::kWords) scaled = hn::Min(scaled, hn::Set(kReals, 32767));
      const auto integers = RoundInRange(scaled);
      sum = hn::Add(sum, integers);
      return integers;
    };
    for (int64_t k = 0; k < size(); k += 4 * kStep) {
      const auto first = hn::OrderedDemote2To(words, rounded(k), rounded(k + kStep));
      const auto second =
          hn::OrderedDemote2To(words, rounded(k + 2 * kStep), rounded(k + 3 * kStep));
      if constexpr (kDot == Dot::kWords) {
        put(first);
        put(second);
      } else {
        put(hn::OrderedDemote2To(bytes, first, second));
      }
    }
    return ToQuad(kWholes, sum, [](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
  }

  // Unlike NearestInt, it spends nothing on what is out of range.
  static HWY_INLINE hn::Vec<decltype(kWholes)> RoundInRange(hn::Vec<decltype(kReals)> x) {
    const auto shift = hn::Set(kReals, 0x1.8p23f);
    return hn::Sub(hn::BitCast(kWholes, hn::Add(x, shift)), hn::BitCast(kWholes, shift));
  }

  // Minus the middle code times the sum of each group, or of each of its halves.
  static HWY_INLINE Quad StartsFor(Quad (&sums)[kBatch]) {
    // NEON's dot product takes both sides signed, so the product moves 8-bit codes itself.
    if (!HWY_ARCH_X86 && kDot == Dot::kBytes && kBits == 8) return hn::Zero(kQuadWholes);
    TransposeQuads(sums);
    const auto start = [](Quad sum) HWY_ATTR { return hn::ShiftLeft<kBits - 1>(hn::Neg(sum)); };
    const Quad low = hn::Add(sums[0], sums[1]);
    const Quad high = hn::Add(sums[2], sums[3]);
    if constexpr (kDot != Dot::kHalfChunks) return start(hn::Add(low, high));
    const Quad low_word = hn::Set(kQuadWholes, 0xffff);
    // With 4 bits, one half has room for both.
    if constexpr (!kBounded) return hn::And(start(hn::Add(low, high)), low_word);
    return hn::Or(hn::And(start(low), low_word), hn::ShiftLeft<16>(start(high)));
  }

  int64_t size_;
  bool exact_;
  float largest_norm_;
};

template <Dot kDot, int kBits, int kMostLanes>
void RoundRows(const Rounding& job) {
  const Rounder<kDot, kBits, kMostLanes> rounder(job);
  const int64_t size = rounder.size();
  const int64_t group_bytes = job.format.group_bytes();
  // For a group that is short or not of floats.
  float copies[kBatch][kMostGroupChunks * kChunk];
  const float* groups[kBatch];
  std::byte* to[kBatch];
  std::byte* next = job.rounded;
  int waiting = 0;
  for (int64_t row = 0; row < job.rows; ++row) {
    for (int64_t k = 0; k < job.length; k += size, next += group_bytes) {
      const int64_t position = row * job.row_stride + k;
      const int64_t count = std::min(size, job.length - k);
      if (job.x_is_int8 || count < size) {
        float* copy = copies[waiting];
        if (job.x_is_int8) {
          const hn::Rebind<int8_t, Floats> bytes;
          const int8_t* x = static_cast<const int8_t*>(job.x) + position;
          ForEachVector(count, [&](int64_t i, int64_t lanes) HWY_ATTR {
            const auto part =
                lanes == kLanes ? hn::LoadU(bytes, x + i) : hn::LoadN(bytes, x + i, lanes);
            Store(hn::ConvertTo(kFloats, hn::PromoteTo(hn::RebindToSigned<Floats>(), part)),
                  copy + i);
          });
        } else {
          std::copy_n(static_cast<const float*>(job.x) + position, count, copy);
        }
        std::fill(copy + count, copy + size, 0.0f);
        groups[waiting] = copy;
      } else {
        groups[waiting] = static_cast<const float*>(job.x) + position;
      }
      to[waiting++] = next;
      // The last group fills its batch by being rounded again.
      for (; waiting < kBatch && row == job.rows - 1 && k + size >= job.length; ++waiting) {
        groups[waiting] = groups[waiting - 1];
        to[waiting] = next;
      }
      if (waiting < kBatch) continue;
      rounder.Round(groups, to);
      waiting = 0;
    }
  }
}

template <Dot kDot, int kMostLanes = 8>
void RoundFor(const Rounding& job) {
  job.format.weight_bits == 8 ? RoundRows<kDot, 8, kMostLanes>(job)
                              : RoundRows<kDot, 4, kMostLanes>(job);
}

void RoundToIntegers(const Rounding& job) {
  if (job.format.dot == Dot::kWords) return RoundFor<Dot::kWords>(job);
  if constexpr (kLanes == 16) {
    if (job.format.dot == Dot::kBytes && job.format.group_chunks % 2 == 0)
      return RoundFor<Dot::kBytes, 16>(job);
  }
  if (job.format.dot == Dot::kBytes) return RoundFor<Dot::kBytes>(job);
  RoundFor<Dot::kHalfChunks>(job);
}

}  // namespace

decltype(IntegerKernels::round) MakeRoundingKernel() { return &RoundToIntegers; }

}  // namespace geartrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace geartrain::cpu {
decltype(IntegerKernels::round) RoundingKernelFor(Isa isa) {
  return GT_VARIANT_FOR_ISA(isa, MakeRoundingKernel)();
}
}  // namespace geartrain::cpu
#endif
