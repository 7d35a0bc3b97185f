#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TestTensor Zeros(int64_t size) { return {GT_F32, {size}, std::vector<double>(size)}; }

absl::Status StatusOfRun(std::string_view ir, const Tensors& inputs) {
  return RunIr(ir, inputs, {.passes = true}).status();
}

TEST(Specialize, BindsAttributesAndKeepsTheOrderOfInputsAndOutputs) {
  constexpr char kIr[] = R"(
    symbol n in [1, 9]
    %x = input {example = [2]} : i64[n]
    %scale = input : i64[]
    %places = iota {size = n}
    %shifted = add(%x, %places)
    %total = reduce(%shifted) {kind = "sum", axes = [0]}
    %scaled = mul(%total, %scale)
    %twice = size {value = 2 * n}
    %tail = slice(%x) {starts = [1], shape = [n - 1], steps = [1]}
    output(%tail)
    output(%scale)
    output(%scaled)
    output(%twice))";
  const TestTensor ten = {GT_I64, {}, {10}};
  const auto got = RunIr(kIr, {{GT_I64, {3}, {4, 5, 6}}, ten}, {.passes = true});
  ASSERT_TRUE(got.ok()) << got.status();
  EXPECT_TRUE(Close(*got, {{GT_I64, {2}, {5, 6}}, ten, {GT_I64, {1}, {180}}, {GT_I64, {}, {6}}}));
}

constexpr char kEvenSizes[] = R"(
  symbol n in [1, 9]
  %x = input {example = [4]} : f32[n]
  %y = reshape(%x) {shape = [floordiv(n, 2), 2]} @{module = "pairs"}
  require {holds = eq(mod(n, 2), 0), message = "n is even"} @{module = "guard", line = "m.py:7"}
  output(%y))";

TEST(Specialize, DropsRequirementsThatHoldAndKeepsSources) {
  const auto text = RunPasses(kEvenSizes, "specialize");
  ASSERT_TRUE(text.ok()) << text.status();
  EXPECT_EQ(CountOps(*text, "require"), 0);
  EXPECT_EQ(CountOps(*text, "reshape"), 1);
  EXPECT_THAT(*text, AllOf(HasSubstr("f32[2, 2]"), HasSubstr("\"pairs\"")));
}

TEST(Specialize, ReportsARequirementAheadOfAShapeRule) {
  const absl::Status status = StatusOfRun(kEvenSizes, {Zeros(3)});
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(status.message(),
              AllOf(HasSubstr("n is even"), HasSubstr("guard"), HasSubstr("m.py:7")));
}

constexpr char kTwoSymbols[] = R"(
  symbol m in [1, 9]
  symbol n in [1, 9]
  %a = input {example = [2]} : f32[m]
  %b = input {example = [2]} : f32[n]
  %y = sub(%a, %b) @{module = "head", line = "m.py:9"}
  output(%y))";

TEST(Specialize, NamesTheNodeWhoseShapeRuleFails) {
  const absl::Status status = StatusOfRun(kTwoSymbols, {Zeros(2), Zeros(3)});
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(status.message(), AllOf(HasSubstr("head"), HasSubstr("m.py:9")));
}

TEST(Specialize, RefusesAShapeThatContradictsTheSymbolicOne) {
  EXPECT_THAT(StatusOfRun(kTwoSymbols, {Zeros(1), Zeros(3)}).message(),
              AllOf(HasSubstr("[3] instead of [1]"), HasSubstr("head")));
}

TEST(Specialize, RebuildsACaseWhoseSizesComeFromItsBodies) {
  constexpr char kIr[] = R"(
    symbol n in [1, 9]
    %x = input : f32[n]
    %take = input : bool[]
    %y = case(%take) {
      if_true = {%i = iota {size = n}  output(%i)},
      if_false = {%s = size {value = n}  %r = broadcast(%s) {shape = [n]}  output(%r)}}
    output(%y))";
  const auto got = RunIr(kIr, {Zeros(3), {GT_BOOL, {}, {0}}}, {.passes = true});
  ASSERT_TRUE(got.ok()) << got.status();
  EXPECT_TRUE(Close(*got, {{GT_I64, {3}, {3, 3, 3}}}));
}

TEST(Specialize, HoldsTheSizesOnlyToTheBranchThatIsTaken) {
  constexpr char kIr[] = R"(
    symbol n in [1, 9]
    %x = input {example = [4]} : f32[n]
    %take = input : bool[]
    %y = case(%take, %x) {
      if_true = {
        %a = input : f32[n]
        %r = slice(%a) {starts = [3], shape = [1], steps = [1]} @{module = "fourth"}
        output(%r)},
      if_false = {
        %a = input : f32[n]
        require {holds = eq(mod(n, 2), 0), message = "n is even"}
        %r = reduce(%a) {kind = "sum", axes = [0]}
        output(%r)}}
    output(%y))";
  const auto run = [&](int64_t size, double take) {
    return StatusOfRun(kIr, {Zeros(size), {GT_BOOL, {}, {take}}});
  };
  EXPECT_EQ(run(2, 0), absl::OkStatus());
  EXPECT_THAT(run(2, 1).message(), HasSubstr("fourth"));
  EXPECT_EQ(run(5, 1), absl::OkStatus());
  EXPECT_THAT(run(5, 0).message(), HasSubstr("n is even"));
  EXPECT_THAT(run(3, 1).message(), HasSubstr("do not suit"));
}

TEST(Specialize, LeavesFixedShapesAlone) {
  constexpr char kIr[] = "%x = input : f32[2]\n%unused = exp(%x)\n%y = neg(%x)\noutput(%y)";
  const auto text = RunPasses(kIr, "specialize");
  ASSERT_TRUE(text.ok()) << text.status();
  EXPECT_EQ(text, RunPasses(kIr, ""));
}

}  // namespace
}  // namespace geartrain::testing
