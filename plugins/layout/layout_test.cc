#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

// %c is [2, 8, 6, 5].
constexpr char kStem[] = R"(
  %x = input : f32[2, 3, 6, 5]
  %w = constant {data = random} : f32[8, 3, 3, 3]
  %c = conv(%x, %w) {strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1],
                     low = [1, 1], high = [1, 1]}
)";

void ExpectTransposes(const std::string& rest, int count) {
  const std::string ir = absl::StrCat(kStem, rest);
  const auto after = RunPasses(ir, "layout", "cpu");
  ASSERT_TRUE(after.ok()) << after.status();
  EXPECT_EQ(CountOps(*after, "transpose"), count) << *after;
  EXPECT_TRUE(MatchesReference(ir, {.device = "cpu", .passes = true}));
}

TEST(Layout, ChangesOnceAtEachEndOfAResidualBlock) {
  ExpectTransposes(R"(
    %bias = constant {data = random} : f32[8, 1, 1]
    %a = add(%c, %bias)
    %s = silu(%a)
    %w2 = constant {data = random} : f32[8, 8, 1, 1]
    %d = conv(%s, %w2) {strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1],
                        low = [0, 0], high = [0, 0]}
    %y = add(%d, %s)
    output(%y))",
                   2);
}

TEST(Layout, SplitsAnInputDilationIntoPhases) {
  for (const char* padding : {"low = [2, 1], high = [3, 0]", "low = [-1, 4], high = [0, -2]"}) {
    const std::string ir = absl::StrCat(kStem, R"(
      %f = input : f32[4, 8, 3, 2]
      %y = conv(%c, %f) {strides = [1, 1], dilations = [1, 1], input_dilations = [2, 3], )",
                                        padding, "} output(%y)");
    const auto after = RunPasses(ir, "layout", "cpu");
    ASSERT_TRUE(after.ok()) << after.status();
    // A third of the columns meets no tap.
    EXPECT_EQ(CountOps(*after, "conv"), 1 + 2 * 2) << *after;
    EXPECT_TRUE(MatchesReference(ir, {.device = "cpu", .passes = true}));
  }
}

TEST(Layout, FollowsWhatRearrangesAnImageForAnotherConvolution) {
  constexpr char kHead[] = R"(
    %w2 = constant {data = random} : f32[4, 2, 1, 1]
    %y = conv(%image, %w2) {strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1],
                            low = [0, 0], high = [0, 0]}
    output(%y))";
  constexpr char kShuffle[] = R"(
    %split = reshape(%c) {shape = [2, 2, 2, 2, 6, 5]}
    %moved = transpose(%split) {permutation = [0, 1, 4, 2, 5, 3]}
    %shuffled = reshape(%moved) {shape = [2, 2, 12, 10]}
    %i = input : i64[14]
    %padded = gather(%shuffled, %i) {axis = 2}
    %image = softmax(%padded) {axis = 1})";
  // The middle two are views that the shuffle's one copy reads through.
  ExpectTransposes(absl::StrCat(kShuffle, kHead), 4);
  const auto after = RunPasses(absl::StrCat(kStem, kShuffle, kHead), "layout", "cpu");
  EXPECT_TRUE(absl::StrContains(after.value_or(""), "{axis = 3} : f32[2, 14, 10, 2]"));
}

TEST(Layout, PoolsWithChannelsLastWhereTheyAreMany) {
  for (const int channels : {3, 8}) {
    ExpectTransposes(absl::StrCat("output(%c) %z = input : f32[2, ", channels, R"(, 6, 5]
      %y = window_reduce(%z) {kind = "sum", window = [1, 1, 3, 3], strides = [1, 1, 1, 1],
                              dilations = [1, 1, 1, 1], low = [0, 0, 1, 1], high = [0, 0, 1, 1]}
      output(%y))"),
                     channels == 3 ? 2 : 4);
  }
}

TEST(Layout, FollowsOpsWithAttributesPerAxis) {
  ExpectTransposes(R"(
    %fill = constant {data = [0.5]} : f32[]
    %p = pad(%c, %fill) {low = [0, 1, 2, 0], high = [0, 0, 1, 3]}
    %s = slice(%p) {starts = [0, 1, 0, 2], shape = [2, 4, 9, 5], steps = [1, 2, 1, 1]}
    %j = concat(%s, %s) {axis = 1}
    %y = window_reduce(%j) {kind = "max", window = [1, 1, 3, 2], strides = [1, 1, 2, 1],
                            dilations = [1, 1, 1, 2], low = [0, 0, 1, 0], high = [0, 0, 0, 1]}
    output(%y))",
                   2);
}

TEST(Layout, GlobalPoolingNeedsNoTransposeBack) {
  ExpectTransposes(R"(
    %y = reduce(%c) {kind = "mean", axes = [2, 3]}
    output(%y))",
                   1);
}

TEST(Layout, ReducesOverChannels) {
  ExpectTransposes(R"(
    %y = reduce(%c) {kind = "sum", axes = [1, 2]}
    output(%y))",
                   1);
}

TEST(Layout, CancelsTheModelsOwnTranspose) {
  ExpectTransposes(R"(
    %y = transpose(%c) {permutation = [0, 2, 3, 1]}
    output(%y))",
                   1);
}

TEST(Layout, TransposesAFullSizedSideOperand) {
  ExpectTransposes(R"(
    %side = input : f32[8, 6, 5]
    %y = sub(%side, %c)
    output(%y))",
                   3);
}

TEST(Layout, LeavesASequenceOfPatchesAlone) {
  ExpectTransposes(R"(
    %flat = reshape(%c) {shape = [2, 8, 30]}
    %patches = transpose(%flat) {permutation = [0, 2, 1]}
    %active = tanh(%patches)
    %other = input : f32[2, 30, 8]
    %y = add(%active, %other)
    output(%y))",
                   3);
}

TEST(Layout, StopsAtOpsThatNeedTheOriginalOrder) {
  ExpectTransposes(R"(
    %r = reshape(%c) {shape = [2, 240]}
    %s = softmax(%c) {axis = 3}
    output(%r)
    output(%s))",
                   2);
}

TEST(Layout, ABranchChangesLayoutByItself) {
  ExpectTransposes(R"(
    %p = input : bool[]
    %y = case(%p, %c) {
      if_true = {
        %a = input : f32[2, 8, 6, 5]
        %f = constant {data = random} : f32[8, 8, 1, 1]
        %d = conv(%a, %f) {strides = [1, 1], dilations = [1, 1], input_dilations = [1, 1],
                           low = [0, 0], high = [0, 0]}
        %s = silu(%d)
        output(%s)
      },
      if_false = { %a = input : f32[2, 8, 6, 5] %s = silu(%a) output(%s) }}
    output(%y))",
                   4);
}

}  // namespace
}  // namespace geartrain::testing
