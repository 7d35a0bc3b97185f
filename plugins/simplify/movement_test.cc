// The rules for views, broadcasts and gathers.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

#include "gtest/gtest.h"
#include "plugins/simplify/rule_testing.h"

namespace geartrain::testing {
namespace {

// %y is `second`, applied to %a, which is `first`, applied to %x.
std::string Chain(std::string_view type, std::string_view first, std::string_view second) {
  return absl::StrCat("%x = input : ", type, "\n%a = ", first, "\n%y = ", second);
}

TEST(Movement, ChainsMerge) {
  EXPECT_TRUE(Becomes(
      Chain("f32[2, 3]", "reshape(%x) {shape = [6]}", "reshape(%a) {shape = [3, 2]}"), "reshape"));
  EXPECT_TRUE(Becomes(Chain("f32[2, 3, 4]", "transpose(%x) {permutation = [1, 2, 0]}",
                            "transpose(%a) {permutation = [0, 2, 1]}"),
                      "transpose"));
  EXPECT_TRUE(Becomes(Chain("f32[20]", "slice(%x) {starts = [1], shape = [9], steps = [2]}",
                            "slice(%a) {starts = [2], shape = [3], steps = [3]}"),
                      "slice"));
  EXPECT_TRUE(Becomes(
      Chain("f32[2, 1]", "broadcast(%x) {shape = [2, 3]}", "broadcast(%a) {shape = [4, 2, 3]}"),
      "broadcast"));
  EXPECT_TRUE(Becomes(
      Chain("f32[2, 3]", "transpose(%x) {permutation = [1, 0]}", "reshape(%a) {shape = [2, 3]}"),
      "transpose reshape"));
}

TEST(Movement, IdentitiesGoAndNearMissesStay) {
  const auto op = [](const char* text) {
    return absl::StrCat("%x = input : f32[2, 1, 3]\n%z = input : f32[2, 1, 3]\n",
                        "%none = input : f32[2, 0, 3]\n%fill = input : f32[]\n%y = ", text);
  };
  for (const char* identity : {
           "reshape(%x) {shape = [2, 1, 3]}",
           "broadcast(%x) {shape = [2, 1, 3]}",
           "transpose(%x) {permutation = [0, 1, 2]}",
           "slice(%x) {starts = [0, 0, 0], shape = [2, 1, 3], steps = [1, 4, 1]}",
           "reverse(%x) {axes = [1]}",
           "update_slice(%x, %z) {starts = [0, 0, 0], steps = [1, 1, 1]}",
           "concat(%x) {axis = 0}",
           "concat(%none, %x) {axis = 1}",
           "pad(%x, %fill) {low = [0, 0, 0], high = [0, 0, 0]}",
       }) {
    EXPECT_TRUE(Becomes(op(identity), "")) << identity;
  }
  EXPECT_TRUE(Becomes(op("transpose(%x) {permutation = [1, 0, 2]}"), "reshape"));
  EXPECT_TRUE(Becomes(op("transpose(%x) {permutation = [2, 1, 0]}"), "transpose"));
  EXPECT_TRUE(Becomes(op("reverse(%x) {axes = [1, 2]}"), "reverse"));
  EXPECT_TRUE(Becomes(op("concat(%x, %none, %z) {axis = 1}"), "concat"));
  EXPECT_TRUE(Becomes(op("pad(%x, %fill) {low = [0, 0, 0], high = [0, 1, 0]}"), "pad"));
}

TEST(Movement, SymbolicSlicesMergeAndRunAtEverySize) {
  constexpr char kIr[] = R"(
    symbol n in [2, 9]
    %x = input {example = [4]} : i32[n]
    %a = slice(%x) {starts = [1], shape = [n - 1], steps = [1]}
    %y = slice(%a) {starts = [n - 2], shape = [1], steps = [1]})";
  EXPECT_EQ(OpsLeft(kIr), "slice");
  for (const TestTensor& x : {TestTensor{GT_I32, {2}, {5, 7}}, {GT_I32, {3}, {5, 6, 7}}}) {
    const auto got = RunIr(absl::StrCat(kIr, "\noutput(%y)"), {x}, {.passes = true});
    ASSERT_TRUE(got.ok()) << got.status();
    EXPECT_TRUE(Close(*got, {{GT_I32, {1}, {7}}}));
  }
}

TEST(Broadcasts, VanishIntoElementwiseOpsOrMoveAfterThem) {
  const std::string start = R"(
    %x = input : f32[3]
    %full = input : f32[2, 3]
    %wide = broadcast(%x) {shape = [2, 3]}
  )";
  EXPECT_TRUE(Becomes(start + "%y = sub(%wide, %full)", "sub"));
  EXPECT_TRUE(Becomes(start + "%e = exp(%wide)\n%y = lt(%e, %wide)", "exp lt broadcast"));
  EXPECT_TRUE(Becomes(start + "%y = softmax(%wide) {axis = 0}", "broadcast softmax"));
}

TEST(Broadcasts, MoveAfterViews) {
  const auto view = [](const char* text) {
    return Chain("f32[3, 1]", "broadcast(%x) {shape = [2, 3, 4]}", text);
  };
  EXPECT_TRUE(Becomes(view("transpose(%a) {permutation = [2, 0, 1]}"), "reshape broadcast"));
  EXPECT_TRUE(Becomes(view("reshape(%a) {shape = [2, 3, 1, 4]}"), "reshape broadcast"));
  EXPECT_TRUE(Becomes(view("slice(%a) {starts = [1, 1, 1], shape = [1, 2, 2], steps = [1, 1, 2]}"),
                      "reshape slice broadcast"));
  EXPECT_TRUE(Becomes(view("reshape(%a) {shape = [6, 4]}"), "broadcast reshape"));
}

TEST(Broadcasts, OneThatComparesTwoSymbolsStays) {
  EXPECT_EQ(OpsLeft(R"(
    symbol m in [1, 9]
    symbol n in [1, 9]
    %a = input {example = [2]} : f32[m]
    %b = input {example = [2]} : f32[n]
    %wide = broadcast(%a) {shape = [n]}
    %y = sub(%wide, %b))"),
            "broadcast sub");
}

TEST(Gather, ARangeOfIndicesIsASlice) {
  const auto gather = [](const char* indices) {
    return Chain("f32[2, 4, 3]", absl::StrCat("constant ", indices),
                 "gather(%x, %a) {axis = 1, wrap = 1}");
  };
  EXPECT_TRUE(Becomes(gather("{data = [0, 1, 2, 3]} : i64[4]"), ""));
  EXPECT_TRUE(Becomes(gather("{data = [1, 2]} : i64[1, 2]"), "slice reshape"));
  EXPECT_TRUE(Becomes(gather("{data = [-2, -1]} : i64[2]"), "slice"));
  EXPECT_TRUE(Becomes(gather("{data = [3, 3]} : i64[2]"), "slice broadcast"));
  EXPECT_TRUE(Becomes(gather("{data = [-1, 0]} : i64[2]"), "gather"));
  EXPECT_TRUE(Becomes(gather("{data = [0, 2]} : i64[2]"), "gather"));
  EXPECT_EQ(OpsLeft(gather("{data = [3, 4]} : i64[2]")), "gather");
}

TEST(Gather, SeveralRangesMustKeepTheirOrder) {
  const std::string start = R"(
    %x = input : f32[2, 2]
    %range = iota {size = 2}
    %column = reshape(%range) {shape = [2, 1, 1]}
    %row = broadcast(%range) {shape = [3, 2]}
  )";
  EXPECT_TRUE(Becomes(start + "%y = gather(%x, %column, %row) {axis = 0}", "reshape broadcast"));
  EXPECT_TRUE(Becomes(start + "%y = gather(%x, %row, %column) {axis = 0}", "broadcast gather"));
  EXPECT_TRUE(Becomes(start + "%y = gather(%x, %range, %range) {axis = 0}", "gather"));
}

}  // namespace
}  // namespace geartrain::testing
