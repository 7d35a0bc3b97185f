// This test's installation has no fallback back end.
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

TEST(WithoutAFallback, RulesApplyButNothingIsFolded) {
  const auto text = RunPasses(R"(
    %x = input : f32[2, 2]
    %w = constant {data = random} : f32[2, 2]
    %flipped = transpose(%w) {permutation = [1, 0]}
    %product = matmul(%x, %flipped)
    %scale = constant {data = [1, 2]} : f32[2]
    %y = mul(%product, %scale)
    %z = exp(%scale)
    output(%y)
    output(%z))",
                              "simplify", "declining");
  ASSERT_TRUE(text.ok()) << text.status();
  EXPECT_EQ(CountOps(*text, "transpose"), 0);
  EXPECT_EQ(CountOps(*text, "exp"), 1);
  EXPECT_LT(text->find("= matmul("), text->find("= mul("));
}

TEST(WithoutAFallback, ADecomposedOpIsNotPutTogetherAgain) {
  const auto text = RunPasses(R"(
    %x = input : f32[2, 3]
    %scale = input : f32[3]
    %y = rms_norm(%x, %scale) {epsilon = 0.5}
    output(%y))",
                              "decompose,simplify", "declining");
  ASSERT_TRUE(text.ok()) << text.status();
  EXPECT_EQ(CountOps(*text, "rms_norm"), 0);
}

}  // namespace
}  // namespace geartrain::testing
