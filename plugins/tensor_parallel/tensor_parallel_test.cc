#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;

constexpr char kWeights[] = R"(
  %up = constant {name = "up", data = [1, 2, 3, 4, 5, 6, 7, 8]} : f32[4, 2]
  %down = constant {name = "down", data = [11, 12, 13, 14, 15, 16, 17, 18]} : f32[2, 4]
)";

// `between` defines %a from %h.
std::string TwoLayers(const char* between = "%a = tanh(%h)") {
  return absl::StrCat("%x = input : f32[3, 2]", kWeights, "%h = matmul(%x, %up) {transpose_b = 1} ",
                      between, " %y = matmul(%a, %down) {transpose_b = 1} output(%y)");
}

PassJob SecondOfTwo(const char* config = "") {
  return {"tensor_parallel", absl::StrCat("tp_size: 2 ", config), 2, 1};
}

TEST(TensorParallel, SplitsAPairOfLayersWithOneSum) {
  const std::string after = After(TwoLayers(), SecondOfTwo());
  EXPECT_EQ(OpsOf(after), "matmul tanh matmul all_reduce");
  EXPECT_THAT(after, HasSubstr("[5, 6, 7, 8]"));
  EXPECT_THAT(after, HasSubstr("[13, 14, 17, 18]"));
}

TEST(TensorParallel, MarksWhereGradientsAreSummedInTraining) {
  EXPECT_EQ(OpsOf(After(TwoLayers(), SecondOfTwo("training: true"))),
            "fan_out matmul tanh matmul all_reduce detach");
}

TEST(TensorParallel, GathersAheadOfAnOpThatNeedsTheWholeAxis) {
  const std::string after = After(TwoLayers("%a = softmax(%h) {axis = 1}"), SecondOfTwo());
  EXPECT_EQ(CountOps(after, "all_reduce"), 0);
  EXPECT_THAT(OpsOf(after), ContainsRegex("^matmul all_gather .* softmax matmul"));
}

TEST(TensorParallel, ACaseGetsWholeValues) {
  const std::string after = After(TwoLayers(R"(
    %p = input : bool[]
    %a = case(%p, %h) {
      if_true = { %v = input : f32[3, 4] %e = exp(%v) output(%e) },
      if_false = { %v = input : f32[3, 4] %s = sin(%v) output(%s) }})"),
                                  SecondOfTwo());
  EXPECT_THAT(OpsOf(after), ContainsRegex("^matmul all_gather .* case exp sin matmul"));
}

TEST(TensorParallel, AWeightThatACaseAlsoTakesStaysWhole) {
  const std::string after = After(TwoLayers() + R"(
    %p = input : bool[]
    %z = case(%p, %up) {
      if_true = { %v = input : f32[4, 2] output(%v) },
      if_false = { %v = input : f32[4, 2] output(%v) }}
    output(%z))",
                                  SecondOfTwo());
  EXPECT_THAT(after, HasSubstr("[1, 2, 3, 4, 5, 6, 7, 8]"));
  EXPECT_EQ(OpsOf(after), "slice matmul tanh matmul all_reduce case");
}

TEST(TensorParallel, SplitsNothingInABranchAndSaysSoWhenAsked) {
  const std::string ir =
      absl::StrCat("%p = input : bool[] %x = input : f32[3, 2] %y = case(%p, %x) {if_true = {",
                   TwoLayers(), "}, if_false = {%x = input : f32[3, 2] output(%x)}} output(%y)");
  EXPECT_TRUE(LeavesAlone(ir, SecondOfTwo()));
  EXPECT_TRUE(LeavesAlone(ir, SecondOfTwo(R"(tp_whole: "up")")));
  EXPECT_THAT(ErrorOf(ir, SecondOfTwo(R"(tp_columns: "up")")), HasSubstr("'up' cannot be split"));
}

TEST(TensorParallel, LeavesWhatIsToStayWhole) {
  EXPECT_TRUE(LeavesAlone(TwoLayers(), SecondOfTwo(R"(tp_whole: "*")")));
  EXPECT_TRUE(LeavesAlone(TwoLayers(), {"tensor_parallel"}));
}

}  // namespace
}  // namespace geartrain::testing
