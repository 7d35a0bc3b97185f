#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

// %p is [2, 5, 24].
constexpr char kProduct[] = R"(
  %x = input : f32[2, 5, 16]
  %w = constant {data = random} : f32[24, 16]
  %p = matmul(%x, %w) {transpose_b = 1}
)";

void ExpectSteps(const std::string& ir, const std::vector<std::string>& expected) {
  const RunOptions options = {.device = "cpu", .passes = true};
  const auto steps = StepsOf(ir, options);
  ASSERT_TRUE(steps.ok()) << steps.status();
  EXPECT_EQ(*steps, expected);
  EXPECT_TRUE(MatchesReference(ir, options));
}

TEST(Fusion, ProductTakesAnEpilogueWithBranchesAndReshapes) {
  ExpectSteps(absl::StrCat(kProduct, R"(
    %bias = constant {data = random} : f32[24]
    %residual = input : f32[10, 24]
    %a = add(%p, %bias)
    %r = reshape(%a) {shape = [10, 24]}
    %t = tanh(%r)
    %m = mul(%t, %r)
    %y = add(%residual, %m)
    output(%y))"),
              {"cpu:matmul"});
}

TEST(Fusion, EpilogueEndsAtAValueThatIsUsedElsewhere) {
  ExpectSteps(absl::StrCat(kProduct, R"(
    %t = tanh(%p)
    %y = exp(%t)
    output(%y)
    output(%t))"),
              {"cpu:matmul", "cpu:elementwise"});
}

TEST(Fusion, EpilogueNeverSwallowsAPathAroundAnotherStep) {
  ExpectSteps(absl::StrCat(kProduct, R"(
    %s = reduce(%p) {kind = "sum", axes = [2]}
    %y = mul(%p, %s)
    output(%y))"),
              {"cpu:matmul", "cpu:reduce", "cpu:elementwise"});
}

TEST(Fusion, FallsBackToAShorterEpilogueWhenTheBackEndDeclines) {
  ExpectSteps(absl::StrCat(kProduct, R"(
    %per_position = input : f32[5, 24]
    %t = tanh(%p)
    %y = add(%t, %per_position)
    output(%y))"),
              {"cpu:matmul", "cpu:elementwise"});
}

TEST(Fusion, AttentionReadsAndWritesHeadsInPlace) {
  ExpectSteps(R"(
    %qkv = input : f32[2, 7, 3, 4, 8]
    %all = transpose(%qkv) {permutation = [2, 0, 3, 1, 4]}
    %q5 = slice(%all) {starts = [0, 0, 0, 0, 0], shape = [1, 2, 4, 7, 8], steps = [1, 1, 1, 1, 1]}
    %k5 = slice(%all) {starts = [1, 0, 0, 0, 0], shape = [1, 2, 4, 7, 8], steps = [1, 1, 1, 1, 1]}
    %v5 = slice(%all) {starts = [2, 0, 0, 0, 0], shape = [1, 2, 4, 7, 8], steps = [1, 1, 1, 1, 1]}
    %q = reshape(%q5) {shape = [2, 4, 7, 8]}
    %k = reshape(%k5) {shape = [2, 4, 7, 8]}
    %v = reshape(%v5) {shape = [2, 4, 7, 8]}
    %a = attention(%q, %k, %v) {scale = 0.5}
    %y = transpose(%a) {permutation = [0, 2, 1, 3]}
    output(%y))",
              {"cpu:attention"});
}

TEST(Fusion, LoopReadsThroughViewsAndMixesTypes) {
  ExpectSteps(R"(
    %x = input : f32[6, 40]
    %other = input : f32[40, 6]
    %t = transpose(%other) {permutation = [1, 0]}
    %f = reverse(%x) {axes = [1]}
    %less = lt(%t, %f)
    %e = exp(%x)
    %y = select(%less, %e, %f)
    output(%y))",
              {"cpu:elementwise"});
}

TEST(Fusion, ABroadcastValueIsComputedOnceAtItsOwnSize) {
  ExpectSteps(R"(
    %x = input : f32[6, 40]
    %small = input : f32[40]
    %e = exp(%small)
    %y = mul(%x, %e)
    output(%y))",
              {"cpu:elementwise", "cpu:elementwise"});
}

TEST(Fusion, AReshapeThatNeedsACopyKeepsIt) {
  ExpectSteps(R"(
    %x = input : f32[6, 4]
    %t = transpose(%x) {permutation = [1, 0]}
    %r = reshape(%t) {shape = [3, 8]}
    %y = exp(%r)
    output(%y))",
              {"cpu:copy", "cpu:elementwise"});
}

TEST(Fusion, AnOpThatTheBackEndLacksStaysOutside) {
  ExpectSteps(R"(
    %x = input : u64[6, 4]
    %flags = input : bool[6, 4]
    %e = select(%flags, %x, %x)
    %a = mul(%e, %x)
    %n = select(%flags, %a, %x)
    output(%n))",
              {"cpu:elementwise", "reference:mul", "cpu:elementwise"});
}

TEST(Fusion, FusesInsideBranchesAndNeverAcrossACase) {
  // A case without elements needs no kernel, so no back end declines it.
  for (const char* type : {"f32[6, 6]", "f32[0, 0]"}) {
    const std::string body =
        absl::StrCat("{ %a = input : ", type, " %e = exp(%a) %n = neg(%e) output(%n) }");
    const std::string ir = absl::StrCat(
        "%p = input : bool[] %x = input : ", type,
        " %t = transpose(%x) {permutation = [1, 0]} %c = case(%p, %t) {if_true = ", body,
        ", if_false = ", body, "} %y = tanh(%c) output(%y)");
    const auto after = RunPasses(ir, "fusion", "cpu");
    ASSERT_TRUE(after.ok()) << after.status();
    EXPECT_EQ(CountOps(*after, "fusion"), 2) << *after;
    EXPECT_TRUE(MatchesReference(ir, {.device = "cpu", .passes = true}));
  }
}

}  // namespace
}  // namespace geartrain::testing
