#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

// The loss is the sum of %y.
absl::StatusOr<std::string> Differentiated(std::string_view ir,
                                           const std::string& passes = "autodiff") {
  return RunPasses(absl::StrCat(R"(
    %take = input : bool[]
    %v = state {name = "v", trainable = 1, data = [2, -3]} : f32[2]
    %w = state {name = "w", trainable = 1, data = [4, 5]} : f32[2]
    %frozen = state {name = "frozen", data = [6, 7]} : f32[2]
  )",
                                ir, R"(
    %loss = reduce(%y) {kind = "sum", axes = [0]}
    output(%loss))"),
                   passes);
}

TestTensor Pair(double first, double second) { return {GT_F32, {2}, {first, second}}; }

::testing::AssertionResult HasGradients(const absl::StatusOr<std::string>& text, bool take,
                                        const Tensors& want) {
  if (!text.ok()) return ::testing::AssertionFailure() << text.status();
  const absl::StatusOr<Tensors> got = RunIr(*text, {{GT_BOOL, {}, {take ? 1.0 : 0.0}}});
  if (!got.ok()) return ::testing::AssertionFailure() << got.status();
  return Close({got->begin() + 1, got->end()}, want) << "\n" << *text;
}

TEST(Autodiff, SumsTheGradientsOfEveryUse) {
  EXPECT_TRUE(HasGradients(Differentiated("%p = mul(%v, %w) %y = add(%p, %v)"), true,
                           {Pair(5, 6), Pair(2, -3)}));
}

TEST(Autodiff, GivesNoneToWhatIsFrozenOrDetached) {
  const auto text = Differentiated("%d = detach(%w) %p = mul(%d, %frozen) %y = mul(%p, %v)");
  ASSERT_TRUE(HasGradients(text, true, {Pair(24, 35)}));
  EXPECT_EQ(CountOps(*text, "detach"), 0);
}

TEST(Autodiff, RefusesALossWithoutWeights) {
  EXPECT_THAT(Differentiated("%y = exp(%frozen)").status().message(), HasSubstr("no weight"));
}

TEST(Autodiff, FollowsOnlyTheBranchThatIsTaken) {
  // The square root of %v holds a NaN.
  const auto text = Differentiated(R"(
    %y, %count = case(%take, %v, %w) {
      if_true = {
        %a = input : f32[2]  %b = input : f32[2]
        %root = sqrt(%a)  %p = mul(%root, %b)  %n = constant {data = [1]} : i64[]
        output(%p)  output(%n)},
      if_false = {
        %a = input : f32[2]  %b = input : f32[2]  %n = constant {data = [2]} : i64[]
        output(%b)  output(%n)}})");
  ASSERT_TRUE(HasGradients(text, false, {Pair(0, 0), Pair(1, 1)}));
  EXPECT_EQ(CountOps(*text, "case"), 2);
}

TEST(Autodiff, EntersNestedBranchesAndChecksAnAssertionOnce) {
  const auto text = Differentiated(R"(
    %y = case(%take, %take, %v) {
      if_true = {
        %t = input : bool[]  %a = input : f32[2]
        %checked = assert(%t) {message = "taken"}
        %r = case(%t, %a, %a) {
          if_true = {
            %p = input : f32[2]  %q = input : f32[2]
            %d = detach(%q)  %m = mul(%p, %d)  %s = add(%m, %q)  output(%s)},
          if_false = {%p = input : f32[2]  %q = input : f32[2]  output(%p)}}
        output(%r)},
      if_false = {%t = input : bool[]  %a = input : f32[2]  %r = neg(%a)  output(%r)}})");
  ASSERT_TRUE(HasGradients(text, true, {Pair(3, -2)}));
  EXPECT_TRUE(HasGradients(text, false, {Pair(-1, -1)}));
  EXPECT_EQ(CountOps(*text, "detach"), 0);
  EXPECT_EQ(CountOps(*text, "assert"), 1);
}

TEST(Autodiff, AddsNoCaseForOneThatSeesNoWeight) {
  const auto text = Differentiated(R"(
    %r = case(%take, %frozen) {
      if_true = {%a = input : f32[2]  output(%a)},
      if_false = {%a = input : f32[2]  %n = neg(%a)  output(%n)}}
    %y = mul(%r, %v))");
  ASSERT_TRUE(HasGradients(text, false, {Pair(-6, -7)}));
  EXPECT_EQ(CountOps(*text, "case"), 1);
}

TEST(Autodiff, NamesALoopThatItCannotDifferentiate) {
  const auto text = Differentiated(R"(
    %y = loop(%take, %v) {body = {
      %a = input : f32[2]  %stop = constant {data = [0]} : bool[]  output(%stop)  output(%a)}})");
  EXPECT_THAT(text.status().message(), HasSubstr("loop cannot be differentiated"));
}

TEST(Autodiff, DifferentiatesTheDecompositionOfAnOpWithoutAGradient) {
  for (const char* in_case : {"0", "1"}) {
    const auto text = Differentiated(
        absl::StrCat("%d = test.doubled(%v) {times = 2, in_case = ", in_case, "} %y = mul(%d, %v)"),
        "autodiff,decompose");
    EXPECT_TRUE(HasGradients(text, true, {Pair(16, -24)}));
  }
}

TEST(Autodiff, RefusesADecompositionThatDoesNotEnd) {
  for (const char* in_case : {"0", "1"}) {
    const auto text =
        Differentiated(absl::StrCat("%y = test.doubled(%v) {times = -1, in_case = ", in_case, "}"));
    EXPECT_THAT(text.status().message(), HasSubstr("does not end"));
  }
}

}  // namespace
}  // namespace geartrain::testing
