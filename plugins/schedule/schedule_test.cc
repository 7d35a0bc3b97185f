#include <string>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "tests/support/ir_testing.h"

namespace geartrain::testing {
namespace {

// The ops in their order, without inputs and outputs.
std::string Order(const std::string& ir) {
  const std::string text = RunPasses(ir, "schedule").value();
  std::string order;
  for (size_t at = text.find(" = "); at != std::string::npos;
       at = text.find(" = ", text.find('\n', at))) {
    const std::string op = text.substr(at + 3, text.find('(', at) - at - 3);
    if (op != "input") absl::StrAppend(&order, op, " ");
  }
  return order;
}

constexpr char kSum[] = R"({kind = "sum", axes = [0]})";

TEST(Schedule, ReducesEachLargeValueBeforeMakingTheNext) {
  const std::string ir = absl::StrCat(
      "%x = input : f32[999] %a = exp(%x) %b = sin(%x) %r = reshape(%a) {shape = [999, 1]} %c = "
      "reduce(%r)",
      kSum, "%d = reduce(%b)", kSum, "%y = add(%c, %d) output(%y) output(%c)");
  EXPECT_EQ(Order(ir), "exp reshape reduce sin reduce add ");
  EXPECT_TRUE(MatchesReference(ir, {.passes = true}));
}

TEST(Schedule, MakesAValueJustAheadOfItsUse) {
  const std::string ir = absl::StrCat(
      "%x = input : f32[999] %early = cos(%x) %a = exp(%x) %b = sin(%a) %c = reduce(%b)", kSum,
      "%y = add(%c, %early) output(%y)");
  EXPECT_EQ(Order(ir), "exp sin reduce cos add ");
}

TEST(Schedule, LeavesAnOrderThatItCannotBetter) {
  EXPECT_EQ(Order("%x = input : f32[9] %a = exp(%x) %b = sin(%x) %y = add(%b, %a) output(%y)"),
            "exp sin add ");
}

TEST(Schedule, OrdersEachBranchAndKeepsItsInputsAndOutputs) {
  const std::string body = absl::StrCat(
      "{ %x = input : f32[999] %w = input : f32[999] %early = cos(%w) %a = exp(%x) %b = sin(%a) ",
      "%c = reduce(%b)", kSum, "%y = add(%c, %early) output(%y) output(%c) }");
  const std::string ir = absl::StrCat(
      "%p = input : bool[] %x = input : f32[999] %w = input : f32[999] %y, %z = case(%p, %x, %w) ",
      "{if_true = ", body, ", if_false = ", body, "} output(%z) output(%y)");
  const std::string text = RunPasses(ir, "schedule").value();
  EXPECT_LT(text.find("reduce("), text.find("cos(")) << text;
  EXPECT_LT(text.rfind("reduce("), text.rfind("cos(")) << text;
  EXPECT_TRUE(MatchesReference(ir, {.passes = true}));
}

}  // namespace
}  // namespace geartrain::testing
