// Quantized products and convolutions, and attention for a few queries, over seeded random shapes.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"
#include "backends/cpu/tests/cpu_testing.h"

namespace geartrain::testing {
namespace {

class QuantizedTest : public CpuTest {};

INSTANTIATE_TEST_SUITE_P(EachIsa, QuantizedTest,
                         ::testing::Values("avx512_vnni", "avx512", "avx_vnni", "avx2", "neon_dot",
                                           "baseline"),
                         [](const auto& isa) { return isa.param; });

// Seeded whole numbers; both ends are included.
TestTensor WholeNumbers(gt_dtype dtype, const Ints& shape, int low, int high) {
  TestTensor tensor = RandomTensor(GT_F32, shape, shape.back());
  tensor.dtype = dtype;
  for (double& value : tensor.values) value = std::round(low + (value + 1) / 2 * (high - low));
  return tensor;
}

// With `wide`, they are too large for 16-bit sums.
std::string Codes(const Ints& shape, bool wide) {
  return absl::StrCat(
      "%codes = constant {data = [",
      absl::StrJoin(WholeNumbers(GT_U8, shape, wide ? 0 : 68, wide ? 255 : 187).values, ", "),
      "]} : u8", List(shape), "\n");
}

// Each kind of input holds what its rounding leaves exact.
struct Input {
  Input(int64_t kind, const Ints& shape)
      : tensor(kind == 0   ? WholeNumbers(GT_F32, shape, -1, 1)
               : kind == 1 ? WholeNumbers(GT_F32, shape, -999, 999)
                           : WholeNumbers(GT_I8, shape, -128, 127)),
        x_bits(kind == 0 ? 8 : 16),
        ir(absl::StrCat("%x = input : ", kind == 2 ? "i8" : "f32", List(shape), "\n")) {}

  TestTensor tensor;
  int x_bits;
  std::string ir;
};

constexpr char kEpilogue[] = R"(
    %bias = constant {data = random} : f32[$0]
    %residual = constant {data = random} : f32$1
    %low = constant {data = [-2]} : f32[]
    %biased = add(%p, %bias)
    %sum = add(%biased, %residual)
    %clamped = max(%sum, %low)
    %y = mul(%clamped, %residual)
    output(%y))";

TEST_P(QuantizedTest, MatmulOfEveryFormat) {
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t m = OneOf({1, 2, 5, 7, 13, 200});
    const int64_t n = OneOf({1, 16, 17, 40, 72, 150});
    const int64_t groups = OneOf({1, 1, 2, 3});
    const int64_t k = groups == 1 ? OneOf({2, 34, 160, 300}) : groups * OneOf({32, 96, 256});
    const int64_t bits = OneOf({4, 8});
    const Input x(Between(0, 2), {2, m, k});
    const char* const scale_types[] = {"f32", "bf16", "f16"};
    ExpectOnCpu(
        absl::StrCat(x.ir, Codes({n, k * bits / 8}, Between(0, 2) == 0),
                     "%scales = constant {data = random} : ", scale_types[Between(0, 2)],
                     List({n, groups}),
                     "\n%p = quantized_matmul(%x, %codes, %scales) {bits = ", bits,
                     ", x_bits = ", x.x_bits, "}", absl::Substitute(kEpilogue, n, List({2, m, n}))),
        {x.tensor}, "quantized_matmul");
  }
}

TEST_P(QuantizedTest, ConvOfEveryWindow) {
  for (int trial = 0; trial < 50; ++trial) {
    const int64_t channels = OneOf({1, 3, 32, 70});
    const int64_t outputs = OneOf({1, 16, 35});
    Ints image = {OneOf({1, 2})};
    Ints result = image;
    Ints filter = {outputs, channels};
    Ints strides, dilations, low, high;
    for (int64_t axes = Between(1, 3); axes > 0; --axes) {
      filter.push_back(OneOf({1, 1, 2, 3}));
      strides.push_back(OneOf({1, 1, 2, 3}));
      dilations.push_back(OneOf({1, 2}));
      low.push_back(OneOf({-1, 0, 0, 1, 3}));
      high.push_back(OneOf({-1, 0, 0, 2}));
      image.push_back(Between(7, 9));
      result.push_back(
          (image.back() + low.back() + high.back() - dilations.back() * (filter.back() - 1) - 1) /
              strides.back() +
          1);
    }
    image.push_back(channels);
    result.push_back(outputs);
    const Input x(Between(0, 2), image);
    ExpectOnCpu(
        absl::StrCat(x.ir, Codes(filter, Between(0, 2) == 0),
                     absl::Substitute("%scales = constant {data = random} : f32[$0]\n"
                                      "%p = quantized_conv(%x, %codes, %scales) {strides = $1, "
                                      "dilations = $2, input_dilations = $3, "
                                      "low = $4, high = $5, channels_last = 1, x_bits = $6}",
                                      outputs, List(strides), List(dilations),
                                      List(Ints(low.size(), 1)), List(low), List(high), x.x_bits),
                     absl::Substitute(kEpilogue, outputs, List(result))),
        {x.tensor}, "quantized_conv");
  }
}

TEST_P(QuantizedTest, ATiedQuantizedTableIsLookedUpInItsPanels) {
  const Input x(1, {3, 70});
  ExpectOnCpu(absl::StrCat(x.ir, Codes({37, 70}, true), R"(
    %ids = input : i64[50]
    %scales = constant {data = random} : f32[37, 1]
    %rows = gather(%codes, %ids) {axis = 0}
    %p = quantized_matmul(%x, %codes, %scales) {bits = 8}
    output(%rows) output(%p))"),
              {x.tensor, WholeNumbers(GT_I64, {50}, 0, 36)}, "gather");
}

TEST_P(CpuTest, FewQueriesOverManyRangesOfKeys) {
  for (int trial = 0; trial < 40; ++trial) {
    const int64_t groups = OneOf({1, 2});
    const int64_t heads = groups * OneOf({1, 3, 4});
    const int64_t queries = OneOf({1, 1, 2, 4});
    const int64_t keys = OneOf({17, 256, 700});
    const int64_t depth = OneOf({1, 20, 64});
    const Ints values = {2, groups, keys, OneOf({3, 64, 83})};
    const bool boolean = Between(0, 1) == 0;
    TestTensor mask =
        RandomTensor(boolean ? GT_BOOL : GT_F32,
                     {OneOf({1, 2}), OneOf({1, heads}), OneOf({1, queries}), keys}, trial);
    // Each row hides a start and an end, and so maybe whole ranges or everything.
    for (auto row = mask.values.begin(); row != mask.values.end(); row += keys) {
      const double hidden = boolean ? 0 : -std::numeric_limits<double>::infinity();
      std::fill(row, row + OneOf({0, Between(0, keys)}), hidden);
      std::fill(row + Between(0, keys), row + keys, hidden);
    }
    const Tensors inputs = {RandomTensor(GT_F32, {2, heads, queries, depth}, 1),
                            RandomTensor(GT_F32, {2, groups, keys, depth}, 2),
                            RandomTensor(GT_F32, values, 3), mask};
    ExpectOnCpu(absl::Substitute(
                    "%q = input : f32$0 %k = input : f32$1 %v = input : f32$2 %m = input : $3$4 "
                    "%y = attention(%q, %k, %v, %m) {scale = 2.5, causal = $5} output(%y)",
                    List(inputs[0].shape), List(inputs[1].shape), List(values),
                    boolean ? "bool" : "f32", List(mask.shape), trial % 5 == 0 ? 1 : 0),
                inputs, "few_queries_attention", 3e-5);
  }
}

TEST_P(CpuTest, ANanScoreInOneRangeOfKeysReachesOnlyItsQuery) {
  Tensors inputs = {RandomTensor(GT_F32, {1, 1, 2, 8}, 1), RandomTensor(GT_F32, {1, 1, 600, 8}, 2),
                    RandomTensor(GT_F32, {1, 1, 2, 600}, 3)};
  inputs[2].values[400] = std::nan("");
  ExpectOnCpu(R"(
    %q = input : f32[1, 1, 2, 8]
    %k = input : f32[1, 1, 600, 8]
    %m = input : f32[1, 1, 2, 600]
    %y = attention(%q, %k, %k, %m) {scale = 1.0}
    output(%y))",
              inputs, "few_queries_attention");
}

}  // namespace
}  // namespace geartrain::testing
