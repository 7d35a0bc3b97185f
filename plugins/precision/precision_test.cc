#include <cmath>
#include <limits>
#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

constexpr char kBfloat16[] = R"(training: true compute_dtype: "bfloat16")";
constexpr char kInference[] = R"(compute_dtype: "bfloat16")";

std::string ProductOf(const char* type) {
  return absl::StrCat("%x = input : ", type,
                      "[2, 2] %p = matmul(%x, %x) %y = add(%p, %x) output(%y)");
}

bool RoundsNothing(const std::string& ir, const char* config) {
  return OpsOf(After(ir, {"precision", config})) == OpsOf(After(ir, {}));
}

TEST(Precision, RoundsWhatGoesIntoAndComesOutOfAProduct) {
  const std::string after = After(ProductOf("f32"), {"precision", kBfloat16});
  EXPECT_EQ(OpsOf(after), "convert convert matmul convert add");
  // The product sees 1, and the sum all bits.
  const double x = 1 + 0x1p-10;
  EXPECT_TRUE(Close(RunIr(after, {{GT_F32, {2, 2}, {x, 0, 0, 0}}}).value(),
                    {{GT_F32, {2, 2}, {1 + x, 0, 0, 0}}}, 0));
}

TEST(Precision, KeepsTheMaskOfAnAttentionBool) {
  const std::string after = After(R"(
    %q = input : f32[1, 1, 2, 4]
    %mask = input : bool[1, 1, 2, 2]
    %y = attention(%q, %q, %q, %mask) {scale = 1.0}
    output(%y))",
                                  {"precision", kBfloat16});
  EXPECT_EQ(OpsOf(after), "convert convert convert attention convert");
}

TEST(Precision, EntersBranches) {
  const std::string after =
      After(absl::StrCat(
                "%p = input : bool[] %x = input : f32[2, 2] %y = case(%p, %x) {if_true = {",
                ProductOf("f32"), "}, if_false = {%x = input : f32[2, 2] output(%x)}} output(%y)"),
            {"precision", kBfloat16});
  EXPECT_EQ(OpsOf(after), "case convert convert matmul convert add");
}

TEST(Precision, LeavesOtherDtypesAlone) {
  for (const char* type : {"f64", "f16", "i64"})
    EXPECT_TRUE(RoundsNothing(ProductOf(type), kBfloat16));
}

TEST(Precision, TrainingKeepsThePositionsInAnOuterProduct) {
  EXPECT_TRUE(RoundsNothing(
      "%a = input : f32[4, 1] %b = input : f32[1, 4] %y = matmul(%a, %b) output(%y)", kBfloat16));
}

TEST(Precision, LeavesOtherSumsAlone) {
  EXPECT_TRUE(RoundsNothing(
      R"(%x = input : f32[4] %y = reduce(%x) {kind = "sum", axes = [0]} output(%y))", kBfloat16));
}

TEST(Precision, DoesNothingForFloat32) {
  EXPECT_TRUE(
      LeavesAlone(ProductOf("f32"), {"precision", R"(training: true compute_dtype: "float32")"}));
}

TEST(Precision, InferenceRoundsOnlyWhatGoesIn) {
  const std::string after = After(ProductOf("f32"), {"precision", kInference});
  EXPECT_EQ(OpsOf(after), "convert convert matmul add");
  // The square of 1 + 2^-7 needs 15 bits.
  const double rounded = 1 + 0x1p-7;
  const double x = rounded + 0x1p-10;
  EXPECT_TRUE(Close(RunIr(after, {{GT_F32, {2, 2}, {x, 0, 0, 0}}}).value(),
                    {{GT_F32, {2, 2}, {rounded * rounded + x, 0, 0, 0}}}, 0));
}

TEST(Precision, RoundsAWeightOnceAndSharesItWithATiedEmbedding) {
  // Two ties, and a number that rounds to infinity.
  const std::string after = After(R"(
    %ids = input : i64[3]
    %w = constant {data = [1.00390625, 1.01171875, nan, 3.4e38, -1.005, 0]} : f32[3, 2]
    %rows = gather(%w, %ids) {axis = 0}
    %y = matmul(%rows, %w) {transpose_b = 1}
    output(%rows) output(%y))",
                                  {"precision", kInference});
  EXPECT_EQ(CountOps(after, "constant"), 1);
  EXPECT_THAT(after, ::testing::HasSubstr(": bf16[3, 2]"));
  EXPECT_TRUE(Close({RunIr(after, {{GT_I64, {3}, {0, 1, 2}}}).value()[0]},
                    {{GT_F32, {3, 2}, {1, 1.015625, NAN, INFINITY, -1.0078125, 0}}}, 0));
}

TEST(Precision, RoundsAheadOfViewsThatKeepMostOfAValue) {
  const auto sliced = [](int rows) {
    return OpsOf(
        After(absl::StrCat("%x = input : f32[8, 4] %w = input : f32[4, 4] %part = slice(%x)"
                           " {starts = [0, 0], steps = [1, 1], shape = [",
                           rows, ", 4]} %y = matmul(%part, %w) output(%y)"),
              {"precision", kInference}));
  };
  EXPECT_EQ(sliced(7), "convert slice convert convert convert matmul");
  EXPECT_EQ(sliced(1), "slice convert convert convert convert matmul");
}

TEST(Precision, LeavesProductsThatGainNothing) {
  for (const char* ir :
       {"%a = input : f32[4, 1] %b = input : f32[1, 4] %y = matmul(%a, %b) output(%y)",
        R"(%x = input : f32[1, 4, 9] %w = input : f32[4, 1, 3]
              %y = conv(%x, %w) {groups = 4, strides = [1], dilations = [1], input_dilations = [1], low = [0], high = [0]}
              output(%y))",
        R"(%q = input : f32[1, 1, 1, 4] %k = input : f32[1, 1, 64, 4]
              %y = attention(%q, %k, %k) {scale = 1.0} output(%y))",
        R"(%x = input : f32[2, 32] %codes = input : u8[4, 32] %scales = input : f32[4, 1]
              %y = quantized_matmul(%x, %codes, %scales) {bits = 8} output(%y))"})
    EXPECT_TRUE(RoundsNothing(ir, kInference)) << ir;
}

TEST(Precision, KeepsAFiniteMaskFinite) {
  const std::string ir = R"(
    %q = input : f32[1, 1, 2, 1]
    %mask = input : f32[1, 1, 2, 2]
    %y = attention(%q, %q, %q, %mask) {scale = 1.0}
    output(%y))";
  const std::string after = After(ir, {"precision", kInference});
  EXPECT_THAT(after, ::testing::HasSubstr(": bf16[1, 1, 2, 1]"));
  const double lowest = std::numeric_limits<float>::lowest();
  const Tensors inputs = {{GT_F32, {1, 1, 2, 1}, {1, 2}},
                          {GT_F32, {1, 1, 2, 2}, {lowest, lowest, -INFINITY, -INFINITY}}};
  EXPECT_TRUE(Close(RunIr(after, inputs).value(), {{GT_F32, {1, 1, 2, 1}, {1.5, 0}}}, 0));
}

TEST(Precision, NeverWidensANarrowCacheForAFewQueries) {
  EXPECT_EQ(OpsOf(After(R"(
    %q = input : f32[1, 1, 1, 4] %narrow = input : bf16[1, 1, 64, 4]
    %k = convert(%narrow) {dtype = f32}
    %y = attention(%q, %k, %k) {scale = 1.0} output(%y))",
                        {"precision", kInference})),
            "convert attention convert");
}

TEST(Precision, AutoLeavesADeviceThatGainsNothing) {
  EXPECT_TRUE(LeavesAlone(ProductOf("f32"), {"precision", R"(compute_dtype: "auto")"}));
}

}  // namespace
}  // namespace geartrain::testing
