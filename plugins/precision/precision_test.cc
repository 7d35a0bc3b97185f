#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

constexpr char kBfloat16[] = R"(training: true compute_dtype: "bfloat16")";

std::string ProductOf(const char* type) {
  return absl::StrCat("%x = input : ", type,
                      "[2, 2] %p = matmul(%x, %x) %y = add(%p, %x) output(%y)");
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
    EXPECT_TRUE(LeavesAlone(ProductOf(type), {"precision", kBfloat16}));
}

TEST(Precision, LeavesOtherSumsAlone) {
  EXPECT_TRUE(
      LeavesAlone(R"(%x = input : f32[4] %y = reduce(%x) {kind = "sum", axes = [0]} output(%y))",
                  {"precision", kBfloat16}));
}

TEST(Precision, DoesNothingForFloat32) {
  EXPECT_TRUE(
      LeavesAlone(ProductOf("f32"), {"precision", R"(training: true compute_dtype: "float32")"}));
}

}  // namespace
}  // namespace geartrain::testing
