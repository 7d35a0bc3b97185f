// The rules for matmul, conv and their weights.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "plugins/simplify/rule_testing.h"

namespace geartrain::testing {
namespace {

TEST(Matmul, AWeightIsFlaggedRatherThanCopied) {
  for (const char* batch : {"1", "2"}) {
    const std::string ir = absl::StrCat("%x = input : f32[", batch, R"(, 5, 3]
      %w = constant {data = random, name = "weight"} : f32[4, 3]
      %t = transpose(%w) {permutation = [1, 0]}
      %wide = broadcast(%t) {shape = [)",
                                        batch, ", 3, 4]}\n%y = matmul(%x, %wide)");
    EXPECT_TRUE(Becomes(ir, "matmul", "transpose_b = 1"));
    EXPECT_THAT(Simplified(ir), ::testing::ContainsRegex("\"weight\".* : f32.4, 3."));
  }
}

TEST(Matmul, AbsorbsOnlyASwapOfTheLastAxes) {
  const auto product = [](const char* permutation) {
    return absl::StrCat("%x = input : f32[3, 3, 3]\n%t = transpose(%x) {permutation = ",
                        permutation, "}\n%y = matmul(%t, %x) {transpose_a = 1}");
  };
  EXPECT_TRUE(Becomes(product("[0, 2, 1]"), "matmul"));
  EXPECT_TRUE(Becomes(product("[1, 2, 0]"), "transpose matmul", "[1, 0, 2]"));
  EXPECT_TRUE(Becomes(product("[1, 0, 2]"), "transpose matmul", "transpose_a = 1"));
}

TEST(Matmul, KeepsABroadcastThatShapesTheResult) {
  const std::string start = "%x = input : f32[1, 5, 3]\n%w = input : f32[3, 1]\n";
  for (const char* shape : {"[2, 3, 1]", "[3, 4]"}) {
    EXPECT_TRUE(Becomes(
        absl::StrCat(start, "%b = broadcast(%w) {shape = ", shape, "}\n%y = matmul(%x, %b)"),
        "broadcast matmul"));
  }
}

TEST(Conv, AbsorbsZeroPaddingOfSpatialAxes) {
  const auto conv = [](const char* fill, const char* low, const char* attrs) {
    return absl::StrCat("%x = input : f32[1, 2, 2]\n%w = input : f32[3, 2, 2]\n",
                        "%fill = constant {data = [", fill, "]} : f32[]\n",
                        "%p = pad(%x, %fill) {high = [0, 0, 0], low = ", low, "}\n",
                        "%y = conv(%p, %w) {strides = [1], dilations = [1], low = [-1], ",
                        "high = [1], input_dilations = ", attrs, "}");
  };
  EXPECT_TRUE(Becomes(conv("0", "[0, 0, 3]", "[1]"), "conv", "low = [2]"));
  EXPECT_TRUE(Becomes(conv("0", "[0, 3, 0]", "[1], channels_last = 1"), "conv", "low = [2]"));
  EXPECT_TRUE(Becomes(conv("1", "[0, 0, 3]", "[1]"), "pad conv"));
  EXPECT_TRUE(Becomes(conv("0", "[1, 0, 3]", "[1]"), "pad conv"));
  EXPECT_TRUE(Becomes(conv("0", "[0, 0, 3]", "[2]"), "pad conv"));
}

// %p has the shape [2, 4, 4], so that a constant fits along the wrong axis too.
std::string Conv(std::string_view attrs = "") {
  return absl::StrCat(R"(
    %x = input : f32[2, 4, 4]
    %w = constant {data = random} : f32[4, 2, 2]
    %p = conv(%x, %w) {strides = [1], dilations = [1], input_dilations = [1], low = [1], high = [0],
                       groups = 2)",
                      attrs, "} @{module = \"layer\"}\n");
}

std::string Matmul(std::string_view attrs = "", std::string_view type = "f32") {
  return absl::StrCat("%x = input : ", type, "[2, 4, 4]\n%w = constant {data = random} : ", type,
                      "[4, 4]\n%p = matmul(%x, %w) ", attrs, "\n");
}

std::string BiasAndNorm(std::string_view type, std::string_view scale = "random") {
  return absl::StrCat("%bias = constant {data = random} : ", type, "\n",
                      "%scale = constant {data = ", scale, "} : ", type, "\n",
                      "%shift = constant {data = [1, 2, 3, 4]} : ", type, R"(
    %biased = add(%p, %bias)
    %scaled = mul(%biased, %scale)
    %y = add(%scaled, %shift)
  )");
}

TEST(BatchNorm, FoldsIntoWeightAndBias) {
  EXPECT_TRUE(Becomes(Conv() + BiasAndNorm("f32[4, 1]"), "conv add", "\"layer\""));
  EXPECT_TRUE(Becomes(Conv(", channels_last = 1") + BiasAndNorm("f32[4]"), "conv add"));
  EXPECT_TRUE(Becomes(Matmul() + BiasAndNorm("f32[4]"), "matmul add"));
  EXPECT_TRUE(Becomes(Matmul("{transpose_b = 1}", "f64") + BiasAndNorm("f64[1, 4]"), "matmul add"));
  EXPECT_TRUE(Becomes(Conv() + BiasAndNorm("f32[4, 1]", "[2, 2, 2, 2]"), "conv add"));
  EXPECT_TRUE(Becomes(
      Conv() + "%s = constant {data = [0.3, 1.7, 2, 9]} : f32[4, 1]\n%y = mul(%s, %p)", "conv"));
}

TEST(BatchNorm, StaysWhereFoldingIsWrongOrWasteful) {
  EXPECT_TRUE(Becomes(Conv() + BiasAndNorm("f32[4]"), "conv add mul add"));
  EXPECT_TRUE(Becomes(Matmul() + BiasAndNorm("f32[4, 1]"), "matmul add mul add"));
  EXPECT_TRUE(Becomes(Matmul() + BiasAndNorm("f32[4]", "[1, inf, 2, 3]"), "matmul add mul add"));
  EXPECT_TRUE(Becomes(Matmul("", "f16") + BiasAndNorm("f16[4]"), "matmul add mul add"));
  for (const char* other_use : {"output(%p)", "output(%biased)"}) {
    EXPECT_TRUE(Becomes(Matmul() + BiasAndNorm("f32[4]") + other_use, "matmul add mul add"));
  }
}

TEST(BatchNorm, DoesNotCopyALargeTiedWeight) {
  EXPECT_TRUE(Becomes(R"(
    %tokens = input : i64[2]
    %w = constant {data = random} : f32[40000, 8]
    %x = gather(%w, %tokens) {axis = 0}
    %p = matmul(%x, %w) {transpose_b = 1}
    %scale = constant {data = [0.5]} : f32[]
    %y = mul(%p, %scale))",
                      "gather matmul mul"));
}

}  // namespace
}  // namespace geartrain::testing
