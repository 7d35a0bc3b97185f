#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

// The IR after the pass, whose metadata holds its answer about %y.
std::string Answer(std::string_view ir, std::string_view batch = "n") {
  const absl::StatusOr<std::string> text = RunPasses(
      absl::StrCat("metadata rows.input_axes = \"0,-1\"\nsymbol n in [1, 99]\n%x = input : f32[",
                   batch, ", 3]\n%take = input : bool[]\n", ir, "\noutput(%y)"),
      "rows");
  if (!text.ok()) ADD_FAILURE() << text.status();
  return text.value_or("");
}

auto HasRowsOn(int axis) { return HasSubstr(absl::StrCat("output_axes\" = \"", axis, "\"")); }

TEST(Rows, FollowsTheBatchAxis) {
  EXPECT_THAT(Answer("%s = softmax(%x) {axis = 1}  %y = transpose(%s) {permutation = [1, 0]}"),
              HasRowsOn(1));
}

TEST(Rows, NamesWhatMixesOrCountsTheRows) {
  EXPECT_THAT(Answer("%y = softmax(%x) {axis = 0}"), HasSubstr("softmax mixes the rows"));
  EXPECT_THAT(Answer("%s = size {value = n}  %f = convert(%s) {dtype = f32}  %y = div(%x, %f)"),
              HasSubstr("size uses the batch size"));
}

// One branch is `ir`, which makes %r of %a, and the other gives %a.
std::string Branching(std::string_view ir, std::string_view batch = "n",
                      std::string_view condition = "%take") {
  const std::string input = absl::StrCat("%a = input : f32[", batch, ", 3]\n");
  return absl::StrCat("%y = case(", condition, ", %x) {if_true = {", input, ir,
                      " output(%r)}, if_false = {", input, "output(%a)}}");
}

TEST(Rows, GoThroughACaseWhoseConditionIsShared) {
  EXPECT_THAT(Answer(Branching("%r = softmax(%a) {axis = 1}")), HasRowsOn(0));
  EXPECT_THAT(Answer(Branching("%dead = softmax(%a) {axis = 0}  %r = neg(%a)")), HasRowsOn(0));
}

TEST(Rows, DoNotGoThroughABranchThatMixesThem) {
  EXPECT_THAT(Answer(Branching("%r = softmax(%a) {axis = 0}")),
              HasSubstr("softmax mixes the rows"));
  EXPECT_THAT(Answer(Branching("%r = transpose(%a) {permutation = [1, 0]}", "3"), "3"),
              HasSubstr("case mixes the rows"));
}

TEST(Rows, MustNotDecideTheBranch) {
  constexpr char kCondition[] = R"(
    %top = reduce(%x) {kind = "max", axes = [0, 1]}  %scalar = reshape(%top) {shape = []}
    %any = convert(%scalar) {dtype = bool}
  )";
  for (const char* batch : {"n", "4", "1"}) {
    EXPECT_THAT(Answer(kCondition + Branching("%r = neg(%a)", batch, "%any"), batch),
                HasSubstr("rows.obstacle"))
        << batch;
  }
}

TEST(Rows, MeetASharedResultOnlyIfItIsTheSameForEach) {
  EXPECT_THAT(Answer(Branching(R"(%z = constant {data = [1, 2, 3]} : f32[3]
                                  %r = broadcast(%z) {shape = [2, 3]})",
                               "2"),
                     "2"),
              HasRowsOn(0));
  EXPECT_THAT(Answer(Branching("%r = constant {data = random} : f32[2, 3]", "2"), "2"),
              HasSubstr("in a way of its own"));
}

}  // namespace
}  // namespace geartrain::testing
