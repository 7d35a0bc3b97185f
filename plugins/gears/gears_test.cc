#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/support/ir_model.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

constexpr char kInput[] = "symbol n in [1, 99]\n%x = input {example = [3]} : f32[n]\n";

std::string Geared(std::string_view ir) {
  const absl::StatusOr<std::string> text = RunPasses(
      absl::StrCat("metadata gears.symbols = \"n\"\n", kInput, ir, "\noutput(%y)"), "gears");
  if (!text.ok()) ADD_FAILURE() << text.status();
  return text.value_or("");
}

// Whether a call of this size, with a gear of 8, gives what an exact plan gives.
::testing::AssertionResult IsExact(std::string_view ir, int64_t size, bool strict = true) {
  const std::string text = absl::StrCat("geartrain-ir 1\n", kInput, ir, "\noutput(%y)");
  const ModelOptions options = {
      .device = "reference",
      .config = absl::StrCat("shape_handling {type: BATCHSIZE gears: 8 value: 1000} strict_gears: ",
                             strict ? "true" : "false")};
  const absl::StatusOr<ModelPtr> model = LoadModel(TemporaryFile(text).path(), options);
  if (!model.ok()) return ::testing::AssertionFailure() << model.status();
  const Tensors inputs = {RandomTensor(GT_F32, {size}, 1)};
  const absl::StatusOr<Tensors> got = RunModel(model->get(), inputs);
  if (!got.ok()) return ::testing::AssertionFailure() << got.status();
  const absl::StatusOr<Tensors> want = RunIr(text, inputs, {.passes = true});
  if (!want.ok()) return ::testing::AssertionFailure() << want.status();
  return Close(*got, *want);
}

TEST(Gears, MasksWhatIsReduced) {
  for (const char* kind : {"sum", "product", "max", "min", "mean"}) {
    const std::string ir = absl::StrCat("%y = reduce(%x) {axes = [0], kind = \"", kind, "\"}");
    EXPECT_EQ(CountOps(Geared(ir), "select"), 1) << kind;
    EXPECT_TRUE(IsExact(ir, 5)) << kind;
  }
}

TEST(Gears, MasksAnIntegerDivisor) {
  EXPECT_TRUE(IsExact(R"(
    %i = iota {size = n}  %count = size {value = n}  %left = sub(%count, %i)
    %y = div(%count, %left))",
                      5));
}

TEST(Gears, LeavesAloneWhatKeepsThePlacesApart) {
  const std::string text = Geared(R"(
    %e = exp(%x)  %q = div(%x, %e)  %y = scan(%q) {kind = "sum", axis = 0})");
  EXPECT_THAT(text, HasSubstr("\"exact\""));
  EXPECT_EQ(CountOps(text, "select"), 0);
}

// A case that takes `if_true` where the input's size is below 6.
std::string Branching(std::string_view if_true) {
  return absl::StrCat(R"(%s = size {value = lt(n, 6)}
    %take = convert(%s) {dtype = bool}
    %y = case(%take, %x) {
      if_false = {%a = input : f32[n]  %r = reverse(%a) {axes = [0]}  output(%r)},
      if_true = {%a = input : f32[n]
  )",
                      if_true, " output(%r)}}");
}

TEST(Gears, PassesTrueSizesIntoBranches) {
  const std::string ir = Branching(R"(
    %m = reduce(%a) {kind = "mean", axes = [0]}  %r = sub(%a, %m))");
  EXPECT_TRUE(IsExact(ir, 5));
  EXPECT_TRUE(IsExact(ir, 7));
  const std::string text = Geared(ir);
  EXPECT_EQ(CountOps(text, "case"), 1);
  EXPECT_LT(text.rfind("live_size"), text.find("case("));
}

TEST(Gears, EntersALoopInABranch) {
  EXPECT_TRUE(IsExact(Branching(R"(
    %go = constant {data = [1]} : bool[]
    %r = loop(%go, %a) {body = {
      %b = input : f32[n]  %half = constant {data = [0.5]} : f32[]  %next = mul(%b, %half)
      %top = reduce(%next) {kind = "max", axes = [0]}  %scalar = reshape(%top) {shape = []}
      %least = constant {data = [0.01]} : f32[]  %more = lt(%least, %scalar)
      output(%more)  output(%next)}})"),
                      5));
}

TEST(Gears, LeavesToAnExactPlanWhatABranchRefusesOnlyWhenPadded) {
  const std::string ir =
      Branching(R"(require {holds = lt(n, 6), message = "short"}  %r = neg(%a))");
  EXPECT_TRUE(IsExact(ir, 5, /*strict=*/false));
  EXPECT_TRUE(IsExact(ir, 7, /*strict=*/false));
}

TEST(Gears, ChecksTheTrueSizesAgainstABranch) {
  const std::string ir =
      Branching(R"(require {holds = lt(6, n), message = "too short"}  %r = neg(%a))");
  EXPECT_THAT(IsExact(ir, 5, /*strict=*/true).message(), HasSubstr("too short"));
}

TEST(Gears, FindsAnObstacleInABranch) {
  const std::string text = Geared(Branching(R"(
    %row = reshape(%a) {shape = [1, n]}  %square = broadcast(%row) {shape = [n, n]}
    %l = cholesky(%square)  %sums = reduce(%l) {kind = "sum", axes = [0]}
    %r = reshape(%sums) {shape = [n]})"));
  EXPECT_THAT(text, HasSubstr("cholesky mixes the places"));
  EXPECT_THAT(text, ::testing::Not(HasSubstr("live_size")));
}

}  // namespace
}  // namespace geartrain::testing
