#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr char kInt4[] = R"(quantize { weights: "int4" })";
constexpr char kAllInt8[] = R"(quantize { weights: "int8" activations: "int8" })";
constexpr char kProduct[] =
    "%x = input : f32[2, 64] %y = matmul(%x, %w) {transpose_b = 1} output(%y)\n";
constexpr char kLookup[] = "%i = input : i64[3] %r = gather(%w, %i) {axis = 0} output(%r)\n";

// Defines %w.
std::string Weight(int rows = 96, int columns = 64, const char* last = "1.5") {
  std::string text = "%w = constant {name = \"layer.weight\", data = [";
  for (int i = 1; i < rows * columns; ++i) absl::StrAppend(&text, std::sin(i), ", ");
  return absl::StrCat(text, last, "]} : f32[", rows, ", ", columns, "]\n");
}

TEST(Quantize, StoresCodesAndAScaleForEachGroup) {
  const std::string after = After(Weight() + kProduct, {"quantize", kInt4});
  EXPECT_EQ(OpsOf(after), "quantized_matmul");
  EXPECT_THAT(after, HasSubstr("u8[96, 32]"));
  EXPECT_THAT(after, HasSubstr("bf16[96, 2]"));
}

TEST(Quantize, TurnsAMatrixWhoseColumnsAreTheOutputs) {
  const std::string ir = Weight(64, 96) + "%x = input : f32[2, 64] %y = matmul(%x, %w) output(%y)";
  EXPECT_THAT(After(ir, {"quantize", kInt4}), HasSubstr("u8[96, 32]"));
}

TEST(Quantize, StoresATiedTableOnceInEightBits) {
  const std::string after = After(Weight() + kProduct + kLookup, {"quantize", kInt4});
  EXPECT_THAT(after, HasSubstr("bits = 8"));
  EXPECT_EQ(after.find("u8[96, 64]"), after.rfind("u8[96, 64]"));
  EXPECT_THAT(after, Not(HasSubstr("f32[96, 64]")));
}

TEST(Quantize, ShrinksAGroupThatDoesNotDivideTheRow) {
  const std::string ir = Weight(64, 96) + "%x = input : f32[2, 96] " +
                         "%y = matmul(%x, %w) {transpose_b = 1} output(%y)";
  EXPECT_THAT(After(ir, {"quantize", R"(quantize { weights: "int8" group_size: 64 })"}),
              HasSubstr("bf16[64, 3]"));
}

TEST(Quantize, LeavesWhatItCannotOrNeedNotRound) {
  for (const std::string& ir : {
           Weight(8) + kProduct,
           Weight(96, 64, "inf") + kProduct,
           Weight() + kProduct + "output(%w)",
           Weight() + kProduct + "%v = input : f32[2, 96] %z = matmul(%v, %w) output(%z)",
           Weight(96, 72) + kLookup,
       }) {
    EXPECT_THAT(After(ir, {"quantize", kInt4}), Not(HasSubstr("u8[")));
  }
  constexpr char kSkipped[] = R"(quantize { weights: "int4" skip: "lay*" })";
  EXPECT_THAT(After(Weight() + kProduct, {"quantize", kSkipped}), Not(HasSubstr("u8[")));
}

TEST(Quantize, RoundsTheInputsOfAllButATiedHead) {
  EXPECT_THAT(After(Weight() + kProduct, {"quantize", kInt4}), HasSubstr("x_bits = 8"));
  EXPECT_THAT(After(Weight() + kProduct + kLookup, {"quantize", kInt4}),
              Not(HasSubstr("x_bits = 8")));
}

TEST(Quantize, GivesARowOfAnyDepthOneScaleForInt8Activations) {
  const std::string odd =
      Weight(96, 50) + "%x = input : f32[2, 50] %y = matmul(%x, %w) {transpose_b = 1} output(%y)";
  EXPECT_THAT(After(Weight() + kProduct, {"quantize", kAllInt8}), HasSubstr("bf16[96, 1]"));
  EXPECT_THAT(After(odd, {"quantize", kAllInt8}), HasSubstr("bf16[96, 1]"));
  EXPECT_THAT(After(odd, {"quantize", kInt4}), Not(HasSubstr("u8[")));
  constexpr char kGrouped[] = R"(quantize { weights: "int8" activations: "int8" group_size: 32 })";
  EXPECT_THAT(After(Weight() + kProduct, {"quantize", kGrouped}), HasSubstr("bf16[96, 2]"));
}

std::string Convolution(int channels, int stride, int groups = 1) {
  return absl::StrCat(Weight(96, channels * 16), "%x = input : f32[1, ", channels * groups,
                      ", 8, 8] %f = reshape(%w) {shape = [96, ", channels, ", 4, 4]} ",
                      "%y = conv(%x, %f) {strides = [", stride, ", ", stride,
                      "], groups = ", groups,
                      ", dilations = [1, 1], input_dilations = [1, 1], low = [0, 0], ",
                      "high = [0, 0]} output(%y)");
}

TEST(Quantize, TakesTheConvolutionsThatKernelsAreGoodAt) {
  const auto ops = [](const std::string& ir, const char* config) {
    return OpsOf(After(ir, {"simplify,quantize", config}));
  };
  EXPECT_EQ(ops(Convolution(16, 1), kInt4), "quantized_conv");
  EXPECT_EQ(ops(Convolution(16, 1, 2), kAllInt8), "conv");
  EXPECT_EQ(ops(Convolution(3, 1), kAllInt8), "conv");
}

TEST(Quantize, NamesTheKeyAtFault) {
  const auto error = [](const char* keys) {
    return ErrorOf(Weight() + kProduct,
                   {"quantize", absl::StrCat(R"(quantize { weights: "int8" )", keys, " }")});
  };
  EXPECT_THAT(error("group_size: 48"), HasSubstr("quantize.group_size is 48"));
  EXPECT_THAT(error(R"(modules: "head")"), HasSubstr("quantize.modules: 'head' matches no weight"));
}

}  // namespace
}  // namespace geartrain::testing
