#include <string>

#include "absl/strings/str_cat.h"
#include "tests/support/pass_testing.h"

namespace geartrain::testing {
namespace {

using ::testing::HasSubstr;

// The backward pass reads what is inside both modules, and what passes between them.
std::string TwoModules(const char* rows = "4") {
  return absl::StrCat("%x = input : f32[", rows, R"(]
    %w = state {name = "w", trainable = 1, data = [0.5]} : f32[]
    %a = mul(%x, %w) @{module = "layers.0.linear"}
    %b = exp(%a) @{module = "layers.0.activation"}
    %c = sin(%b) @{module = "layers.1.linear"}
    %d = tanh(%c) @{module = "layers.1.activation"}
    %loss = reduce(%d) {kind = "sum", axes = [0]}
    output(%loss)
    %of_c = sub(%c, %loss) @{category = "gradients"}
    %of_b = div(%of_c, %b) @{category = "gradients"}
    %of_a = add(%of_b, %a) @{category = "gradients"}
    output(%of_a))");
}

PassJob Recomputing(const char* config) {
  return {"recompute", absl::StrCat("training: true ", config)};
}

TEST(Recompute, RepeatsTheInsideOfEachModuleWhereItIsNeeded) {
  const std::string after = After(TwoModules(), Recomputing(R"(recompute: "layers.*")"));
  EXPECT_EQ(OpsOf(after), "mul exp sin tanh reduce sin sub div mul add");
  const Tensors inputs = RandomInputs(TwoModules()).value();
  EXPECT_TRUE(Close(RunIr(after, inputs).value(), RunIr(TwoModules(), inputs).value(), 0));
}

TEST(Recompute, RepeatsOnlyTheNamedModule) {
  EXPECT_EQ(OpsOf(After(TwoModules(), Recomputing(R"(recompute: "layers.0")"))),
            "mul exp sin tanh reduce sub div mul add");
}

TEST(Recompute, RepeatsWhatABudgetDemandsAndNoMore) {
  const std::string ir = TwoModules("1000000");
  EXPECT_EQ(CountOps(After(ir, Recomputing("memory_budget: 16000000")), "mul"), 2);
  EXPECT_TRUE(LeavesAlone(ir, Recomputing("memory_budget: 20000000")));
  EXPECT_TRUE(LeavesAlone(ir, Recomputing("")));
}

// Its branch looks like a training step, and takes 16 MB.
constexpr char kBackwardCase[] = R"(
  %p = input : bool[] @{category = "gradients"}
  %g = case(%p, %loss) {
    if_true = {
      %v = input : f32[1]
      %wide = broadcast(%v) {shape = [4000000]} @{module = "layers.0.linear"}
      %sum = reduce(%wide) {kind = "sum", axes = [0]} @{module = "layers.0.activation"}
      %top = reduce(%wide) {kind = "max", axes = [0]} @{category = "gradients"}
      %y = add(%sum, %top) @{category = "gradients"}
      output(%y)
    },
    if_false = { %v = input : f32[1] %n = neg(%v) @{category = "gradients"} output(%n) }
  } @{category = "gradients"}
)";

std::string WithBackwardCase(std::string ir) {
  return ir.insert(ir.find("%of_c"), kBackwardCase) + " output(%g)";
}

TEST(Recompute, DoesNotTakeABranchForTheTrainingStep) {
  EXPECT_THAT(OpsOf(After(WithBackwardCase(TwoModules()), Recomputing(R"(recompute: "layers.*")"))),
              HasSubstr("case broadcast reduce reduce add neg sin sub"));
}

TEST(Recompute, CountsABranchAgainstTheBudget) {
  EXPECT_GT(CountOps(After(WithBackwardCase(TwoModules("1000000")),
                           Recomputing("memory_budget: 26000000")),
                     "mul"),
            1);
}

TEST(Recompute, AGlobMustMatchAModuleIfOnlyInABranch) {
  const std::string ir = R"(
    %p = input : bool[]
    %w = state {name = "w", trainable = 1, data = [0.5]} : f32[]
    %loss = case(%p, %w) {
      if_true = { %v = input : f32[] %e = exp(%v) @{module = "expert"} output(%e) },
      if_false = { %v = input : f32[] output(%v) }}
    output(%loss)
    %of_w = neg(%w) @{category = "gradients"}
    output(%of_w))";
  EXPECT_TRUE(LeavesAlone(ir, Recomputing(R"(recompute: "expert")")));
  EXPECT_THAT(ErrorOf(ir, Recomputing(R"(recompute: "export")")),
              HasSubstr("'export' matches no module"));
}

}  // namespace
}  // namespace geartrain::testing
