#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

constexpr char kSum[] = R"( {kind = "sum", axes = [0]} )";
constexpr char kOperands[] = "%x = input : f32[4] %mask = input : f32[4]\n";

// Defines %mean from %x and %mask. `counted` defines %counted, whose sum is the count.
std::string MaskedMean(const char* counted = "%counted = abs(%mask)") {
  return absl::StrCat(counted, " %masked = mul(%x, %mask) %total = reduce(%masked)", kSum,
                      "%count = reduce(%counted)", kSum,
                      "%n = reshape(%count) {shape = []} %mean = div(%total, %n)\n");
}

std::string CaseOf(const std::string& if_true, const std::string& if_false) {
  return absl::StrCat("%p = input : bool[] ", kOperands, "%loss = case(%p, %x, %mask) {if_true = {",
                      kOperands, if_true, "}, if_false = {", kOperands, if_false,
                      "}} output(%loss)");
}

constexpr char kZero[] = "%zero = constant {data = [0]} : f32[1] output(%zero)";

PassJob TwoRanks() { return {"means", "training: true", 2}; }

// The loss of a rank whose partner has the count `theirs`, which takes the place of the all_reduce.
double LossBeside(const std::string& ir, double theirs, const Tensors& inputs) {
  std::string text = After(ir, TwoRanks());
  const size_t call = text.find("all_reduce(");
  const size_t operands_end = text.find(')', call);
  text.replace(operands_end, text.find('}', call) + 1 - operands_end, ", %theirs)");
  text.replace(call, std::string("all_reduce").size(), "add");
  text.insert(text.rfind('\n', call),
              absl::StrCat(" %theirs = constant {data = [", theirs, "]} : f64[]"));
  return CallInTurn(text, {inputs})[0][0].values[0];
}

TestTensor Flag(double holds) { return {GT_BOOL, {}, {holds}}; }
TestTensor Values() { return {GT_F32, {4}, {1, 2, 4, 8}}; }
TestTensor Mask() { return {GT_F32, {4}, {1, 1, 0, 0}}; }
TestTensor NoLabels() { return {GT_F32, {4}, {0, 0, 0, 0}}; }

// This rank's total is 3, of 2 + 6 elements, and the two ranks' losses will be averaged.
constexpr double kWeighed = 2 * 3.0 / (2 + 6);

TEST(Means, WeighsARankByItsShareOfTheCount) {
  const std::string ir = absl::StrCat(kOperands, MaskedMean(), "output(%mean)");
  EXPECT_EQ(LossBeside(ir, 6, {Values(), Mask()}), kWeighed);
  EXPECT_EQ(LossBeside(ir, 6, {Values(), NoLabels()}), 0);
}

TEST(Means, AppliesAGuardToTheWholeCount) {
  const std::string ir = absl::StrCat(kOperands, MaskedMean(),
                                      "%least = constant {data = [12]} : f32[] %safe = max(%n, "
                                      "%least) %y = div(%total, %safe) output(%y)");
  EXPECT_EQ(LossBeside(ir, 6, {Values(), Mask()}), 2 * 3.0 / 12);
}

TEST(Means, FollowsLinearOpsAndLeavesAPenaltyAsItIs) {
  const std::string ir = absl::StrCat(kOperands, MaskedMean(), R"(
    %penalty = state {name = "w", trainable = 1, data = [10]} : f32[]
    %terms = pad(%mean, %penalty) {low = [1], high = [0]}
    %y = reduce(%terms))",
                                      kSum, "output(%y)");
  EXPECT_EQ(LossBeside(ir, 6, {Values(), Mask()}), 10 + kWeighed);
}

TEST(Means, WeighsAMeanInABranchAndKeepsTheCase) {
  const std::string ir = CaseOf(MaskedMean() + "output(%mean)", kZero);
  EXPECT_EQ(CountOps(After(ir, TwoRanks()), "case"), 1);
  EXPECT_EQ(LossBeside(ir, 6, {Flag(1), Values(), Mask()}), kWeighed);
  EXPECT_EQ(LossBeside(ir, 6, {Flag(0), Values(), Mask()}), 0);
}

TEST(Means, WeighsAMeanInANestedBranch) {
  std::string inner = CaseOf(MaskedMean() + "output(%mean)", kZero);
  inner.replace(0, inner.find("%loss"), "%p = constant {data = [1]} : bool[] ");
  EXPECT_EQ(LossBeside(CaseOf(kZero, inner), 6, {Flag(0), Values(), Mask()}), kWeighed);
}

// Each element of the mask chooses a weight, 0 or 1, from a table. Any other element is an error.
constexpr char kLookedUp[] = R"(
  %table = constant {data = [0, 1]} : f32[2]
  %index = convert(%mask) {dtype = i64}
  %counted = gather(%table, %index) {axis = 0})";

// As the mask, but an element of 8 is an error.
constexpr char kDivided[] = R"(
  %eight = constant {data = [8]} : i64[]
  %whole = convert(%mask) {dtype = i64}
  %divisor = sub(%eight, %whole)
  %one = div(%eight, %divisor)
  %factor = convert(%one) {dtype = f32}
  %counted = mul(%mask, %factor))";

TEST(Means, APartHasItsCountWhicheverBranchItTakes) {
  const std::string ir = CaseOf(MaskedMean(kLookedUp) + "output(%mean)", kZero);
  const auto own_count = [&](const Tensors& inputs) {
    std::string text = After(ir, TwoRanks());
    const size_t call = text.find("all_reduce(") + std::string("all_reduce").size();
    const std::string operand = text.substr(call, text.find(')', call) + 1 - call);
    text.erase(text.rfind('\n', call));
    return CallInTurn(absl::StrCat(text, " output", operand), {inputs})[0][0].values[0];
  };
  EXPECT_EQ(own_count({Flag(0), Values(), Mask()}), 2);
  EXPECT_EQ(own_count({Flag(0), Values(), /*out of range*/ Values()}), 4);
  EXPECT_ANY_THROW(own_count({Flag(1), Values(), Values()}));
}

TEST(Means, BranchesWithTheSameCountShareIt) {
  const std::string ir = CaseOf(MaskedMean(kDivided) + "output(%mean)",
                                MaskedMean(kDivided) + "%y = neg(%mean) output(%y)");
  EXPECT_THAT(After(ir, TwoRanks()), HasSubstr("{ranks = 2} : f64[1]"));
  EXPECT_EQ(LossBeside(ir, 6, {Flag(1), Values(), Mask()}), kWeighed);
  EXPECT_EQ(LossBeside(ir, 6, {Flag(0), Values(), Mask()}), -kWeighed);
}

TEST(Means, ACountThatMayFailStaysInItsBranch) {
  const std::string ir = CaseOf(MaskedMean(kDivided) + "output(%mean)", kZero);
  EXPECT_EQ(LossBeside(ir, 6, {Flag(1), Values(), Mask()}), kWeighed);
  EXPECT_EQ(LossBeside(ir, 6, {Flag(0), Values(), /*with an 8*/ Values()}), 0);
}

TEST(Means, KeepsARunningCountForAccumulation) {
  const std::string ir = absl::StrCat(kOperands, MaskedMean(), R"(
    %w = state {name = "w", trainable = 1, data = [2]} : f32[] %y = mul(%mean, %w) output(%y))");
  const std::string after = After(
      ir,
      {"means", R"({"training": true, "optimizer": {"type": "sgd"}, "accumulation_steps": 2})"});
  EXPECT_THAT(after, HasSubstr(R"("training/counted/0")"));
  EXPECT_EQ(CountOps(after, "output"), 2);
  EXPECT_EQ(CountOps(after, "all_reduce"), 0);
}

TEST(Means, LeavesOtherLossesAlone) {
  for (const char* loss : {"%y = neg(%total)", "%y = sqrt(%mean)", "%y = mul(%mean, %total)"}) {
    const std::string after =
        After(absl::StrCat(kOperands, MaskedMean(), loss, " output(%y)"), TwoRanks());
    EXPECT_EQ(CountOps(after, "all_reduce") + CountOps(after, "select"), 0) << after;
  }
}

TEST(Means, GivesBackACaseThatHoldsNoMean) {
  const std::string ir = CaseOf(absl::StrCat("%y = reduce(%x)", kSum, "output(%y)"), kZero);
  EXPECT_EQ(OpsOf(After(ir, TwoRanks())), "case reduce");
}

TEST(Means, DoesNothingForAWholeBatch) {
  EXPECT_TRUE(LeavesAlone(absl::StrCat(kOperands, MaskedMean(), "output(%mean)"),
                          {"means", "training: true"}));
}

}  // namespace
}  // namespace geartrain::testing
