// Dead code, common subexpressions and constant folding.
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "plugins/simplify/rule_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

TEST(DeadCode, GoesButInputsAndUpdatesStay) {
  constexpr char kIr[] = R"(
    %x = input : f32[2]
    %unused = input : f32[2]
    %a = exp(%x)
    %b = mul(%a, %a)
    %c = sin(%x)
    update(%x, %c)
    %y = neg(%x))";
  EXPECT_EQ(OpsLeft(kIr), "sin neg");
  EXPECT_EQ(CountOps(Simplified(kIr), "input"), 2);
}

TEST(CommonSubexpressions, MergeOnlyWhereOperandsAndAttributesAgree) {
  const auto pair = [](const char* p, const char* q) {
    return absl::StrCat("%a = input : f32[2, 2]\n%b = input : f32[2, 2]\n%p = ", p, "\n%q = ", q,
                        "\n%y = atan2(%p, %q)");
  };
  EXPECT_TRUE(Becomes(pair("add(%a, %b)", "add(%b, %a)"), "add atan2"));
  EXPECT_TRUE(Becomes(pair("sub(%a, %b)", "sub(%b, %a)"), "sub sub atan2"));
  EXPECT_TRUE(
      Becomes(pair("softmax(%a) {axis = 0}", "softmax(%a) {axis = 1}"), "softmax softmax atan2"));
}

TEST(CommonSubexpressions, SmallConstantsGoByTheirBits) {
  const auto pair = [](const char* first, const char* second) {
    return absl::StrCat("%x = input : f32[2]\n%a = constant {", first, "} : f32[2]\n",
                        "%b = constant {", second, "} : f32[2]\n",
                        "%p = div(%x, %a)\n%y = div(%x, %b)\noutput(%p)");
  };
  EXPECT_TRUE(Becomes(pair("data = [0, 1]", "data = [0, 1], name = \"b\""), "div"));
  EXPECT_TRUE(Becomes(pair("data = [0, 1]", "data = [-0.0, 1]"), "div div"));
  EXPECT_TRUE(Becomes(pair("data = [0, 1], name = \"a\", trainable = 1",
                           "data = [0, 1], name = \"b\", trainable = 1"),
                      "div div"));
}

TEST(CommonSubexpressions, LargeConstantsGoByTheirBuffer) {
  EXPECT_TRUE(Becomes(R"(
    %x = input : f32[100, 2]
    %w = constant {data = random} : f32[100, 2]
    %other = constant {data = random} : f32[100, 2]
    %flat = reshape(%w) {shape = [200]}
    %again = reshape(%flat) {shape = [100, 2]}
    %p = sub(%x, %w)
    %q = sub(%x, %again)
    %y = sub(%x, %other)
    output(%p)
    output(%q))",
                      "sub sub"));
}

TEST(Folding, FoldsChainsAndBothResultsOfASort) {
  EXPECT_TRUE(Becomes(R"(
    %w = constant {data = [3, 1, 2]} : i64[3]
    %places = iota {size = 3}
    %sum = add(%w, %places)
    %y, %order = sort(%sum) {axis = 0}
    output(%order))",
                      "", "[2, 3, 4]"));
}

TEST(Folding, SeesThroughBroadcastOperands) {
  EXPECT_TRUE(Becomes(R"(
    %w = constant {data = [1, 2]} : i32[2]
    %wide = broadcast(%w) {shape = [2, 2]}
    %y = scan(%wide) {kind = "sum", axis = 0})",
                      "", "[1, 2, 2, 4]"));
}

TEST(Folding, LeavesWhatWouldTakeMuchMemory) {
  EXPECT_TRUE(Becomes("%w = constant {data = [1, 2]} : f32[2]\n%y = broadcast(%w) {shape = [3, 2]}",
                      "broadcast"));
  EXPECT_EQ(OpsLeft(R"(
    %row = constant {data = random} : f32[2000]
    %column = constant {data = random} : f32[2000, 1]
    %y = add(%row, %column))"),
            "add");
  EXPECT_EQ(OpsLeft("%y = iota {size = 1000000000000}"), "iota");
}

TEST(Folding, LeavesStateAndSymbolicSizes) {
  EXPECT_EQ(OpsLeft(R"(
    symbol n in [1, 9]
    %x = input {example = [2]} : i64[n]
    %count = state {data = [1]} : i64[]
    %next = neg(%count)
    %y = size {value = n}
    update(%count, %next))"),
            "state neg size");
}

TEST(Folding, AFailureWaitsForTheRun) {
  constexpr char kIr[] = R"(
    %w = constant {data = [1, 2]} : f32[2]
    %index = constant {data = [1, 2]} : i64[2]
    %y = gather(%w, %index) {axis = 0})";
  EXPECT_EQ(OpsLeft(kIr), "gather");
  EXPECT_THAT(RunIr(absl::StrCat(kIr, "\noutput(%y)"), {}, {.passes = true}).status().message(),
              HasSubstr("index 2 "));
}

TEST(Constants, AUniformOneBecomesABroadcastUnlessItIsAWeight) {
  EXPECT_TRUE(Becomes("%y = constant {data = [2, 2, 2]} : f32[3]", "broadcast", "f32[]"));
  EXPECT_TRUE(Becomes("%y = constant {data = [0, 0, -0.0]} : f32[3]", ""));
  EXPECT_TRUE(Becomes(R"(%y = constant {data = [2, 2, 2], name = "w"} : f32[3])", ""));
  EXPECT_TRUE(Becomes(R"(
    %x = input : f32[2, 2]
    %w = constant {data = [2, 2, 2, 2]} : f32[2, 2]
    %y = matmul(%x, %w))",
                      "matmul"));
}

TEST(Constants, AnEmptyResultIsOne) {
  EXPECT_TRUE(Becomes("%x = input : f32[2, 0]\n%y = exp(%x)", ""));
  EXPECT_TRUE(Becomes("%x = iota {size = 0}\n%y, %order = sort(%x) {axis = 0}", ""));
}

// Quadratic work would not finish within the test's time limit.
TEST(Sweep, HandlesALongGraph) {
  constexpr int kLinks = 20000;
  std::string ir = "%v0 = input : f32[2, 3]\n";
  for (int i = 0; i < kLinks; ++i) {
    absl::StrAppendFormat(&ir, R"(
      %%one%1$d = constant {data = [1]} : f32[]
      %%t%1$d = transpose(%%v%1$d) {permutation = [1, 0]}
      %%u%1$d = mul(%%t%1$d, %%one%1$d)
      %%w%1$d = transpose(%%u%1$d) {permutation = [1, 0]}
      %%v%2$d = sin(%%w%1$d))",
                          i, i + 1);
  }
  const std::string text = Simplified(absl::StrCat(ir, "\n%y = cos(%v", kLinks, ")"));
  EXPECT_EQ(CountOps(text, "sin"), kLinks);
  EXPECT_EQ(CountOps(text, "transpose") + CountOps(text, "mul"), 0);
}

}  // namespace
}  // namespace geartrain::testing
