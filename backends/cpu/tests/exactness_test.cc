// Winograd's method is avoided where its rounding errors would reach a jump through a body.
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

constexpr std::string_view kConvolution = R"(
    %w = constant {data = random} : f32[32, 32, 3, 3]
    %c = conv(%x, %w) {strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1],
                       low = [1, 1], high = [1, 1], channels_last = 1}
)";

bool UsesWinograd(std::string_view graph) {
  const std::string ir = absl::StrReplaceAll(
      absl::StrCat("%x = input : IMAGE %p = input : bool[] ", graph, " output(%y)"),
      {{"IMAGE", "f32[1, 32, 32, 32]"}, {"STOP", "%stop = constant {data = [0]} : bool[]"}});
  return std::ranges::count(StepsOf(ir, {.device = "cpu"}).value(), "cpu:winograd_conv") > 0;
}

TEST(Exactness, ErrorsAreFollowedThroughACase) {
  const auto through = [](std::string_view inside, std::string_view after) {
    return UsesWinograd(absl::StrCat(
        kConvolution, "%r = case(%p, %c) {if_true = {%a = input : IMAGE %b = neg(%a) output(%b)}, ",
        "if_false = {%a = input : IMAGE %b = ", inside, "(%a) output(%b)}} %y = ", after, "(%r)"));
  };
  EXPECT_TRUE(through("tanh", "tanh"));
  EXPECT_FALSE(through("floor", "tanh"));
  EXPECT_FALSE(through("tanh", "floor"));
}

TEST(Exactness, ErrorsAreFollowedIntoTheNextIteration) {
  // The first value becomes the second, and only the second meets the op.
  const auto through = [](std::string_view op) {
    return UsesWinograd(absl::StrCat(
        kConvolution,
        "%y, %z = loop(%p, %c, %x) {body = {%a = input : IMAGE %b = input : IMAGE STOP %f = ", op,
        "(%b) output(%stop) output(%f) output(%a)}}"));
  };
  EXPECT_TRUE(through("tanh"));
  EXPECT_FALSE(through("floor"));
}

TEST(Exactness, ErrorsPassALoopThatNeverRuns) {
  const auto through = [](std::string_view after) {
    return UsesWinograd(absl::StrCat(
        kConvolution, "%r = loop(%p, %c, %x) {body = {%a = input : IMAGE %b = input : IMAGE STOP ",
        "%f = neg(%b) output(%stop) output(%f)}} %y = ", after, "(%r)"));
  };
  EXPECT_TRUE(through("tanh"));
  EXPECT_FALSE(through("floor"));
}

// Steps within a body are not listed, but the two methods round differently.
TEST(Exactness, AConvolutionWhoseResultLeavesItsBodyIsDirect) {
  const std::string inputs = "%x = input : f32[1, 32, 32, 32] ";
  const std::string body = absl::StrCat(inputs, kConvolution, "output(%c)");
  const Tensors x = RandomInputs(body).value();
  const auto run = [&](const std::string& ir) {
    return RunIr(ir, x, {.device = "cpu"}).value()[0];
  };
  const TestTensor direct = run(absl::StrCat(body, " %f = floor(%c) output(%f)"));
  ASSERT_FALSE(run(body).values == direct.values);
  const TestTensor in_case =
      run(absl::StrCat(inputs, "%p = constant {data = [1]} : bool[] %y = case(%p, %x) {if_true = {",
                       body, "}, if_false = {", inputs, "output(%x)}} output(%y)"));
  EXPECT_TRUE(in_case.values == direct.values);
}

}  // namespace
}  // namespace geartrain::testing
