#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "plugins/simplify/rule_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

constexpr char kInputs[] = "%x = input : f32[2, 3]  %take = input : bool[]\n";

TEST(Case, IsInlinedOnlyIfItsConditionIsConstant) {
  constexpr char kCase[] = R"(
    %y = case(%c, %x) {
      if_true = {%a = input : f32[2, 3]  %r = exp(%a)  output(%r)},
      if_false = {%a = input : f32[2, 3]  %r = sin(%a)  output(%r)}})";
  EXPECT_TRUE(Becomes(absl::StrCat(kInputs, "%c = constant {data = [1]} : bool[]", kCase), "exp"));
  EXPECT_TRUE(Becomes(
      absl::StrCat(kInputs, "%s = size {value = 0}  %c = convert(%s) {dtype = bool}", kCase),
      "sin"));
  EXPECT_TRUE(Becomes(absl::StrCat(kInputs, "%c = not(%take)", kCase), "not case"));
}

TEST(Case, TakesItsWeightsInAndFoldsThem) {
  const std::string ir = absl::StrCat(kInputs, R"(
    %w = constant {data = random} : f32[3, 3]
    %scale = constant {data = [2, 4, 8]} : f32[3]
    %y = case(%take, %w, %x, %scale) {
      if_true = {
        %m = input : f32[3, 3]  %a = input : f32[2, 3]  %s = input : f32[3]
        %p = matmul(%a, %m)
        %r = mul(%p, %s)
        output(%r)},
      if_false = {%m = input : f32[3, 3]  %a = input : f32[2, 3]  %s = input : f32[3]  output(%a)}})");
  EXPECT_TRUE(Becomes(ir, "case"));
  const std::string text = Simplified(ir);
  EXPECT_EQ(CountOps(text, "input"), 4);
  EXPECT_EQ(CountOps(text, "matmul"), 1);
  EXPECT_EQ(CountOps(text, "mul"), 0);
}

TEST(Case, LosesUnusedResultsAndWhatOnlyTheyNeed) {
  const std::string ir = absl::StrCat(kInputs, R"(
    %e = exp(%x)
    %unused, %y = case(%take, %e, %x) {
      if_true = {%a = input : f32[2, 3]  %b = input : f32[2, 3]  %r = sin(%a)  output(%r)  output(%b)},
      if_false = {%a = input : f32[2, 3]  %b = input : f32[2, 3]  %r = neg(%b)  output(%a)  output(%r)}})");
  EXPECT_TRUE(Becomes(ir, "case"));
  EXPECT_EQ(CountOps(Simplified(ir), "sin"), 0);
}

TEST(Case, KeepsAnAssertionAndAFoldThatFailsForWhenTheyAreTaken) {
  const std::string ir = R"(
    %take = input : bool[]
    %zero = constant {data = [0]} : i64[]
    %unused = case(%take, %zero) {
      if_true = {%z = input : i64[]  output(%z)},
      if_false = {
        %z = input : i64[]  %holds = convert(%z) {dtype = bool}
        %checked = assert(%holds) {message = "was taken"}  output(%z)}}
    %y = case(%take, %zero) {
      if_true = {%z = input : i64[]  output(%z)},
      if_false = {%z = input : i64[]  %q = div(%z, %z)  output(%q)}})";
  const std::string text = Simplified(ir);
  EXPECT_EQ(CountOps(text, "div"), 1);
  EXPECT_EQ(RunIr(text, {{GT_BOOL, {}, {1}}}).status(), absl::OkStatus());
  EXPECT_THAT(RunIr(text, {{GT_BOOL, {}, {0}}}).status().message(), HasSubstr("was taken"));
}

TEST(Loop, TakesInConstantsButNotThoseThatItCarries) {
  constexpr char kIr[] = R"(
    %go = constant {data = [1]} : bool[]
    %start = constant {data = [0]} : i64[]
    %limit = constant {data = [3]} : i64[]
    %unused = input : f32[2]
    %y = loop(%go, %start, %unused, %limit) {body = {
      %i = input : i64[]  %u = input : f32[2]  %end = input : i64[]
      %one = constant {data = [1]} : i64[]  %next = add(%i, %one)  %more = lt(%next, %end)
      output(%more)  output(%next)}})";
  EXPECT_TRUE(Becomes(kIr, "loop"));
  EXPECT_EQ(CountOps(Simplified(kIr), "input"), 2);
}

TEST(Folding, PassesOverAnOpWithoutAKernel) {
  EXPECT_EQ(OpsLeft("%c = constant {data = [2, 3]} : f32[2]  %y = test.doubled(%c)"),
            "test.doubled");
}

}  // namespace
}  // namespace geartrain::testing
