// Kernels for products with quantized weights. The left-hand rows are first rounded to integers,
// by groups that each have a scale. A group's terms are summed exactly, and the groups in float32.
#ifndef BACKENDS_CPU_KERNELS_INTEGER_H_
#define BACKENDS_CPU_KERNELS_INTEGER_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/kernels/kernels.h"

namespace geartrain::cpu {

// Rows are padded to whole chunks.
inline constexpr int64_t kChunk = 32;
// More would overflow a group's sum.
inline constexpr int64_t kMostGroupChunks = 4;

enum class Dot : uint8_t {
  kWords,  // Rows of 16 bits.
  kBytes,  // Rows of 8 bits, on an instruction that sums their products in 32.
  // Rows of 8 bits, with each half of a chunk summed in 16. A group is one chunk. With 8-bit
  // weights it is rounded coarsely enough that no sum overflows; see geartrain/kit/quantized.h.
  kHalfChunks,
};

struct IntegerFormat {
  // A rounded group: where its sums start, which undoes the codes' offset, its float scale, and its
  // integers in the order in which weights are unpacked. Zero bytes are a group of zeros.
  static constexpr int64_t kHeaderBytes = 8;
  int64_t group_bytes() const {
    return kHeaderBytes + group_chunks * kChunk * (dot == Dot::kWords ? 2 : 1);
  }

  Dot dot = Dot::kWords;
  int64_t weight_bits = 8;
  int64_t group_chunks = 1;
};

struct Rounding {
  IntegerFormat format;
  // For kHalfChunks with 8-bit weights: what `largest_half_norm` gives for them.
  float weight_norm = 0;

  // Floats, or else int8 that stay exact, which kHalfChunks does not take.
  const void* x = nullptr;
  bool x_is_int8 = false;
  int64_t rows = 0;
  int64_t row_stride = 0;
  int64_t length = 0;
  // The rows follow each other, each padded to whole groups.
  std::byte* rounded = nullptr;
};

// C = clamp(A B + bias + addend), for some rounded rows of A and one panel of B. As in GemmBlock, a
// row is a list of runs. Its offsets count bytes.
struct IntegerBlock {
  IntegerFormat format;
  int64_t rows = 0;
  int64_t cols = 0;

  const std::byte* a = nullptr;
  const int64_t* row_offsets = nullptr;
  const int64_t* run_offsets = nullptr;
  int64_t runs = 1;
  int64_t run_groups = 0;

  // As GemmBlock::b, where each element is four consecutive bytes of a column's codes.
  const uint32_t* codes = nullptr;
  // As GemmBlock::b too. Each row serves this many of A's groups, or all of them if that is 0.
  const void* scales = nullptr;
  Storage scale_storage = Storage::kFloat;
  int64_t groups_per_scale = 0;

  float* c = nullptr;
  int64_t c_stride = 0;
  const float* bias = nullptr;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  Clamp clamp;

  const void* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
  bool streams = false;
};

struct IntegerKernels {
  // What `multiply` takes beside kWords.
  std::optional<Dot> narrow_dot;
  int64_t tile_rows;
  void (*round)(const Rounding& rounding);
  void (*multiply)(const IntegerBlock& block);
  // The largest norm of half a chunk in a panel of 8-bit codes. Infinity from 256 on.
  float (*largest_half_norm)(const uint32_t* codes, int64_t chunks, int64_t cols);

  // A loop of nothing but the fastest dot product, as in CeilingKernels.
  int64_t flops_per_round;
  float (*compute)(int64_t rounds);
};

// Its panels are as wide as those of GemmKernelsFor(isa).
IntegerKernels IntegerKernelsFor(Isa isa);
decltype(IntegerKernels::round) RoundingKernelFor(Isa isa);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_KERNELS_INTEGER_H_
