// The vector kernels, compiled once for each instruction set. They work on float32, know nothing of
// graphs or threads, and count strides in elements.
#ifndef BACKENDS_CPU_KERNELS_KERNELS_H_
#define BACKENDS_CPU_KERNELS_KERNELS_H_

#include <array>
#include <cstdint>
#include <limits>
#include <string_view>

namespace geartrain::cpu {

// The baseline is SSE2 on x86-64 and NEON on AArch64. A processor may lack a level below one that
// it has, as Zen 4 lacks kAvxVnni.
enum class Isa : uint8_t {
  kBaseline,
  kNeonDot,
  kAvx2,
  kAvxVnni,
  kAvx512,
  kAvx512Vnni,
  kAvx512Bf16
};

// In the order of Isa.
inline constexpr std::array<std::string_view, 7> kIsaNames = {
    "baseline", "neon_dot", "avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16"};

inline std::string_view NameOf(Isa isa) { return kIsaNames[static_cast<uint8_t>(isa)]; }

bool IsAvailable(Isa isa);
// Whether this processor has the level, but does better with the one below.
bool IsSlow(Isa isa);
// Whether one tile of rows reads memory fastest by asking for it just ahead, past the outer caches.
// On a Zen 1 that gives 31 GB/s in place of 26. Intel's servers need requests far ahead, into L2.
bool GainsFromStreaming();

// Limits that a kernel applies to its results while they are in registers. NaN passes through.
struct Clamp {
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  bool enabled = false;
};

// How the right-hand matrix of a product is stored. An element of kPairs holds a column's bfloat16
// numbers from two rows, the first in its low half.
enum class Storage : uint8_t { kFloat, kHalf, kBrainFloat, kPairs };

// C = clamp(A B + start + bias + addend), added in that order, for some rows of A and one panel of
// B. A row of A is `runs` stretches of `run_length` elements, which lets a convolution read its
// input in place.
struct GemmBlock {
  // Pieces of memory that lie evenly apart. All count bytes.
  struct Rows {
    const void* start = nullptr;
    int64_t count = 0;
    int64_t length = 0;
    int64_t stride = 0;
  };

  int64_t rows = 0;
  // At most GemmKernels::panel_width.
  int64_t cols = 0;

  // bfloat16 where B is in pairs, and otherwise float32.
  const void* a = nullptr;
  const int64_t* row_offsets = nullptr;
  const int64_t* run_offsets = nullptr;
  int64_t runs = 1;
  int64_t run_length = 0;
  // Of the whole product, where this block is only a part of it.
  int64_t whole_depth = 0;
  // From one element of a run to the next. Other than 1, it suits rows that lie side by side.
  int64_t a_step = 1;

  // [runs * run_length][cols rounded up to whole vectors], aligned to a vector. In pairs, each run
  // starts a row, and the unused half of a run's last row may hold anything.
  const void* b = nullptr;
  // kHalf and kBrainFloat are widened in registers. All but kFloat need an a_step of 1.
  Storage storage = Storage::kFloat;

  float* c = nullptr;
  int64_t c_stride = 0;

  // Whether the start is C itself, rather than zero.
  bool accumulate = false;
  const float* bias = nullptr;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  Clamp clamp;

  // Memory to bring into the cache meanwhile: the part of B that comes next.
  const void* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
  // In its place for float32, where that part is still to be packed.
  Rows upcoming_rows;
  // B comes from memory and is not worth a place in the caches; see GainsFromStreaming.
  bool streams = false;
};

// A matrix with any strides; zero broadcasts.
struct Tile {
  void* data;
  int64_t row_stride;
  int64_t col_stride;
};

using GemmKernel = void (*)(const GemmBlock& block);

struct GemmKernels {
  GemmKernel For(Storage b) const { return b == Storage::kPairs ? multiply_pairs : multiply; }

  int64_t lanes;
  int64_t tile_rows;
  int64_t panel_width;
  GemmKernel multiply;
  // Copies a [depth, cols] matrix into the layout of GemmBlock::b, padding with zeros.
  void (*pack_panel)(const Tile& matrix, int64_t depth, int64_t cols, float* panel);
  // The same from bfloat16 into pairs.
  void (*pack_pairs)(const Tile& matrix, int64_t depth, int64_t cols, void* panel);
  void (*widen)(Storage storage, const void* from, int64_t count, float* to);
  // From PairKernelFor. Null where bfloat16 is multiplied in float32.
  GemmKernel multiply_pairs = nullptr;
};

// Computes one elementwise op over a tile. `out` may be the same tile as an argument.
using TileKernel = void (*)(const Tile* args, const Tile& out, int64_t rows, int64_t cols);

struct ElementwiseKernels {
  // Null where the op has no vector kernel. Column strides must be 1, except that one argument of a
  // binary op may have 0, and any argument of a select.
  TileKernel (*find)(std::string_view op);
};

// Between bfloat16 and float32, with any strides. `out` must lie apart from the argument.
struct ConversionKernels {
  TileKernel widen;
  // To nearest, with ties to even.
  TileKernel narrow;
};

enum class Reduction : uint8_t { kSum, kMax };

inline constexpr int64_t kMostSoftmaxCols = 256;

// A few short rows, whose sums and roots are computed side by side.
struct ShortRows {
  static constexpr int64_t kMostRows = 16;
  static constexpr int64_t kMostCols = 256;

  std::array<const float*, kMostRows> x;
  int64_t rows = 0;
  int64_t cols = 0;
  const float* scale = nullptr;
  const float* bias = nullptr;  // Null for an RMS norm.
  float epsilon = 0;
  float* out = nullptr;
};

// Kernels over consecutive elements. `out` may be `x`.
struct RowKernels {
  void (*layer_norm)(const float* x, const float* scale, const float* bias, float epsilon,
                     int64_t count, float* out);
  void (*rms_norm)(const float* x, const float* scale, float epsilon, int64_t count, float* out);
  void (*normalize_short_rows)(const ShortRows& block);
  void (*softmax)(const float* x, int64_t count, float* out);
  // Gives zero for what lies over 85 below the row's largest.
  void (*flushed_softmax)(const float* x, int64_t count, float* out);
  void (*log_softmax)(const float* x, int64_t count, float* out);
  // Each down the columns of `x`, which are at most kMostSoftmaxCols. `out` has its strides.
  void (*softmax_columns)(const Tile& x, int64_t rows, int64_t cols, bool log, float* out);
  // Turns raw scores into exp(scale * score + mask - max) in place, and gives the factor that
  // normalizes them: 0 if every key is masked. At most one of the two masks is given.
  float (*attention_weights)(float* scores, float scale, const float* added, const uint8_t* keep,
                             int64_t count);
  // Turns the gradient of a softmax's weights into that of its scores, times `scale`, in place.
  void (*softmax_gradient)(const float* weights, float scale, int64_t count, float* gradient);
  void (*scale)(const float* x, float factor, int64_t count, float* out);
  double (*sum)(const float* x, int64_t count);
  // out[i] = the reduction of x[offsets[row] + i] over the rows.
  void (*reduce_rows)(Reduction kind, const float* x, const int64_t* offsets, int64_t rows,
                      int64_t count, float* out);
  // Adds shares[i] to out[offsets[row] + i], for the first row where x is largest there.
  void (*add_to_largest)(const float* x, const int64_t* offsets, int64_t rows, const float* shares,
                         int64_t count, float* out);
};

// One output row of a channels-last depthwise convolution.
struct DepthwiseRow {
  int64_t channels = 0;
  int64_t in_width = 0;
  int64_t out_width = 0;
  int64_t filter_width = 0;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t left_padding = 0;
  // Over 1, each output reads that many neighbouring channels, each through a filter of its own.
  // It must then divide the lanes, and there must be at least a vector of channels.
  int32_t group = 1;
  int64_t member_stride = 0;  // From one of these filters to the next.

  // The filter rows that lie inside the image, and the input row under the first of them.
  int64_t filter_rows = 0;
  const float* filter = nullptr;  // [filter_rows][filter_width][channels]
  const float* x = nullptr;
  int64_t x_row_stride = 0;
  // In three dimensions, these rows repeat in the filter's planes that lie inside the volume.
  int64_t planes = 1;
  int64_t filter_plane_stride = 0;
  int64_t x_plane_stride = 0;

  const float* bias = nullptr;
  Clamp clamp;
  float* out = nullptr;
};

// What some neighbouring outputs add to the gradient of one tap of such a filter, or of one whose
// groups are narrow. `sums` is [group_channels, channels].
struct DepthwiseTap {
  int64_t channels = 0;
  int64_t group_channels = 1;  // 1, 2, 4 or 8, and at most a vector.
  int64_t pixels = 0;
  const float* gradient = nullptr;
  const float* x = nullptr;
  int64_t x_stride = 0;
  float* sums = nullptr;
};

struct DepthwiseKernels {
  void (*convolve_row)(const DepthwiseRow& row);
  void (*add_to_tap)(const DepthwiseTap& tap);
};

// Winograd's method turns a tile of pixels into as many points, and the products of the points back
// into fewer pixels. Point i of a tile lies at i * point_stride.
struct WinogradOutput {
  int64_t channels = 0;
  const float* points = nullptr;
  int64_t point_stride = 0;
  // The part of the tile that lies in the image. The addend has the output's strides.
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 0;
  const float* bias = nullptr;
  const float* addend = nullptr;
  Clamp clamp;
  float* out = nullptr;
  // A vector for each pixel of a whole tile. Its lanes are raised to the magnitudes of the pixel's
  // channels ahead of the bias, or become NaN if one is not finite.
  float* peaks = nullptr;
};

// Squares of 4 or 6 points a side, for 3 x 3 taps, and a line of 8 points, for 3 to 5 taps.
enum class WinogradTile : uint8_t { kSquareOf4, kSquareOf6, kLineOf8 };
inline constexpr int64_t kMostLinePixels = 6;

// They need at least a vector of channels.
struct WinogradKernels {
  void (*to_points)(const float* const* pixels, int64_t channels, float* points,
                    int64_t point_stride);
  // A line is one row, and has `line_pixels` outputs if it is whole.
  void (*to_pixels)(const WinogradOutput& tile, int64_t line_pixels);
  // Gives a bit for each pixel whose peak is under `share` of the largest, or -1 if one is NaN.
  int32_t (*find_faint)(const float* peaks, int64_t pixels, float share);
};

// Loops that reach the machine's ceilings. Their results only keep the work from being dropped.
struct CeilingKernels {
  int64_t flops_per_round;
  float (*compute)(int64_t rounds);
  // `count` is a multiple of 4,096.
  float (*read)(const float* x, int64_t count);
  // 0 and null where the level has no bfloat16 arithmetic.
  int64_t bfloat16_flops_per_round = 0;
  float (*compute_bfloat16)(int64_t rounds) = nullptr;
};

GemmKernels GemmKernelsFor(Isa isa);
// It has a library of its own, so that tests can link one that runs on any processor.
GemmKernel PairKernelFor(Isa isa);
ConversionKernels ConversionKernelsFor(Isa isa);
ElementwiseKernels ElementwiseKernelsFor(Isa isa);
RowKernels RowKernelsFor(Isa isa);
DepthwiseKernels DepthwiseKernelsFor(Isa isa);
WinogradKernels WinogradKernelsFor(Isa isa, WinogradTile tile);
CeilingKernels CeilingKernelsFor(Isa isa);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_KERNELS_KERNELS_H_
