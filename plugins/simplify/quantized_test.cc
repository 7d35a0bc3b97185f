// The rules that turn products by dequantized weights into quantized ones.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/ir_model.h"
#include "tests/support/ir_testing.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// The text after all stages, since these rules apply at load and not when the pass runs alone.
std::string Loaded(const std::string& ir) {
  const TemporaryFile file(RunPasses(ir + "\noutput(%y)", "").value());
  const ModelOptions options = {.device = "reference"};
  const RawOptions raw(options);
  return TakeText([&](char** text) { return gt_optimize(file.path(), raw.get(), nullptr, text); })
      .value();
}

// Whether `ops` remain, the text then has `fragment`, and the results are as before.
::testing::AssertionResult LoadsAs(const std::string& ir, std::string_view ops,
                                   std::string_view fragment = "") {
  const std::string text = Loaded(ir);
  if (OpsOf(text) != ops || text.find(fragment) == std::string::npos)
    return ::testing::AssertionFailure() << "the result is\n" << text;
  return MatchesReference(ir + "\noutput(%y)", {.passes = true});
}

// 96 codes from `least` to `most`, both included.
std::string Codes(int least, int most) {
  std::string codes = absl::StrCat(least, ", ", most);
  for (int i = 2; i < 96; ++i) absl::StrAppend(&codes, ", ", least + i * 37 % (most - least + 1));
  return codes;
}

// Defines %w, from codes and scales of these types.
std::string Weight(std::string_view codes, std::string_view type, std::string_view scales,
                   int zero = 0) {
  return absl::Substitute(R"(%q = constant {data = [$0]} : $1
    %wide = convert(%q) {dtype = f32}
    %zero = constant {data = [$3]} : f32[]
    %steps = sub(%wide, %zero)
    %scales = constant {data = random} : f32$2
    %w = mul(%steps, %scales)
    )",
                          codes, type, scales, zero);
}

// Defines %x, from codes of this type and the definitions of their scale and zero point.
std::string Rounded(std::string_view type, std::string_view step, std::string_view zero) {
  return absl::Substitute(R"(%codes = input : $0
    %step = $1
    %origin = $2
    %floats = convert(%codes) {dtype = f32}
    %centred = sub(%floats, %origin)
    %x = mul(%centred, %step)
    )",
                          type, step, zero);
}

constexpr char kFixedStep[] = "constant {data = [0.25]} : f32[]";
constexpr char kFixedZero[] = "constant {data = [3]} : f32[]";
constexpr char kLinear[] = "%y = matmul(%x, %w) {transpose_b = 1}";

TEST(QuantizedWeights, TakeAsFewBitsAsTheirCodesNeed) {
  const auto grouped = [](std::string_view codes, int zero) {
    return absl::StrCat(Weight(codes, "i8[3, 2, 16]", "[3, 2, 1]", zero), R"(
      %x = input : f32[5, 32]
      %matrix = reshape(%w) {shape = [3, 32]}
      %y = matmul(%x, %matrix) {transpose_b = 1})");
  };
  EXPECT_TRUE(LoadsAs(grouped(Codes(-128, 127), 0), "quantized_matmul", "bits = 8"));
  EXPECT_TRUE(LoadsAs(grouped(Codes(-8, 7), 0), "quantized_matmul", "bits = 4"));
  EXPECT_TRUE(LoadsAs(grouped(Codes(-8, 8), 0), "quantized_matmul", "bits = 8"));
  EXPECT_TRUE(LoadsAs(grouped(Codes(-5, 10), 3), "quantized_matmul", "bits = 4"));
  EXPECT_TRUE(LoadsAs(grouped(Codes(-8, 7), 5),
                      "quantized_matmul reshape reduce reshape matmul add", "bits = 4"));
}

TEST(QuantizedWeights, MayLieByColumns) {
  const std::string product = "%x = input : f32[32, 5]\n%y = matmul(%x, %w) {transpose_a = 1}";
  EXPECT_TRUE(LoadsAs(Weight(Codes(0, 255), "u8[32, 3]", "[3]", 128) + product,
                      "transpose quantized_matmul"));
  EXPECT_TRUE(LoadsAs(Weight(Codes(0, 255), "u8[32, 3]", "[32, 1]", 128) + product, "matmul"));
}

TEST(QuantizedWeights, AreFoldedOnlyIfNothingScalesThem) {
  const std::string start = absl::StrCat("%x = input : f32[5, 32]\n%q = constant {data = [",
                                         Codes(-9, 9), "]} : i8[3, 32]", R"(
    %t = transpose(%q) {permutation = [1, 0]}
    %w = convert(%t) {dtype = f32}
    %sums = matmul(%x, %w)
    %scales = constant {data = random} : f32[3]
    )");
  EXPECT_TRUE(LoadsAs(start + "%y = add(%sums, %scales)", "matmul add"));
  EXPECT_TRUE(LoadsAs(start + "%y = mul(%sums, %scales)", "quantized_matmul mul"));
}

TEST(QuantizedWeights, AreStoredOnceForALookupAndAProduct) {
  const std::string ir = absl::StrCat(Weight(Codes(-99, 99), "i8[3, 32]", "[3, 1]"), R"(
    %rows = constant {data = [2, 0]} : i64[2]
    %any = input : i64[2]
    %none = sub(%any, %any)
    %index = add(%none, %rows)
    %x = gather(%w, %index) {axis = 0}
    )",
                                      kLinear);
  const std::string text = Loaded(ir);
  EXPECT_THAT(text, Not(HasSubstr("f32[3, 32]")));
  EXPECT_EQ(text.find("u8[3, 32]"), text.rfind("u8[3, 32]"));
  EXPECT_TRUE(LoadsAs(ir, OpsOf(text), "quantized_matmul"));
}

TEST(QuantizedActivations, GoToTheProductAsSignedCodes) {
  const std::string rest = Weight(Codes(-128, 127), "i8[3, 32]", "[3, 1]") + kLinear;
  EXPECT_TRUE(LoadsAs(Rounded("u8[5, 32]", kFixedStep, kFixedZero) + rest,
                      "xor convert quantized_matmul add"));
  EXPECT_TRUE(LoadsAs(Rounded("i8[5, 32]", "input : f32[5, 1]", "input : f32[5, 1]") + rest,
                      "quantized_matmul mul sub mul"));
  // Scales along the depth cannot wait until after the sum.
  EXPECT_TRUE(LoadsAs(Rounded("i8[5, 32]", "input : f32[32]", kFixedZero) + rest,
                      "convert sub mul quantized_matmul"));
}

TEST(QuantizedActivations, ArePaddedWithTheirZeroPoint) {
  const auto convolved = [](std::string_view zero, std::string_view low) {
    return absl::StrCat(Rounded("i8[2, 4, 9]", kFixedStep, zero),
                        Weight(Codes(-128, 127), "i8[8, 4, 3]", "[8, 1, 1]"),
                        "%y = conv(%x, %w) {strides = [2], dilations = [1], input_dilations = [1], "
                        "high = [2], low = ",
                        low, "}");
  };
  EXPECT_TRUE(LoadsAs(convolved(kFixedZero, "[1]"), "pad quantized_conv add"));
  for (const std::string& ir : {convolved(kFixedZero, "[-1]"), convolved("input : f32[]", "[1]"),
                                convolved("constant {data = [200]} : f32[]", "[1]")}) {
    EXPECT_TRUE(LoadsAs(ir, "convert sub quantized_conv"));
  }
}

TEST(QuantizedActivations, AnIntegerProductIsTakenOnlyWhereItBecomesAFloat) {
  const std::string start = absl::StrCat("%x = input : i8[5, 32]\n%q = constant {data = [",
                                         Codes(-128, 127), "]} : i8[32, 3]", R"(
    %a = convert(%x) {dtype = i32}
    %b = convert(%q) {dtype = i32}
    %sums = matmul(%a, %b)
    )");
  EXPECT_TRUE(LoadsAs(start + "%f = convert(%sums) {dtype = f32}\n%y = mul(%f, %f)",
                      "quantized_matmul mul"));
  EXPECT_TRUE(LoadsAs(start + "%y = mul(%sums, %sums)", "convert matmul mul"));
}

TEST(QuantizedActivations, RaisedCodesAreLoweredWhereTheModelTakesTheGainOff) {
  const auto lessened_by = [](const std::string& excess) {
    return absl::StrCat(R"(%x = input : u8[5, 4]
      %q = constant {data = [100, -7, 3, 90, -128, 5, 127, 1]} : i8[4, 2]
      %excess = constant {data = [)",
                        excess, R"(]} : i32[1, 2]
      %a = convert(%x) {dtype = i32}
      %b = convert(%q) {dtype = i32}
      %sums = matmul(%a, %b)
      %less = sub(%sums, %excess)
      %f = convert(%less) {dtype = f32}
      %y = mul(%f, %f))");
  };
  EXPECT_TRUE(LoadsAs(lessened_by("13056, 11392"), "xor convert quantized_matmul mul"));
  EXPECT_TRUE(LoadsAs(lessened_by("13056, 11393"), "convert matmul sub convert mul"));
}

}  // namespace
}  // namespace geartrain::testing
