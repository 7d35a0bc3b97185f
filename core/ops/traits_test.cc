#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_cat.h"
#include "core/ops/ops.h"
#include "core/text/text.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

class Traits : public ::testing::Test {
 protected:
  static absl::StatusOr<GraphRef> Parse(std::string_view node) {
    return ParseGraph(absl::StrCat(
        "geartrain-ir 1 %f = input : f32[4] %i = input : i64[4] %c = input : bool[] %y = ", node));
  }
  const Node& NodeOf(std::string_view text) {
    graph_ = Parse(text).value();
    const Node* last = graph_->first_node();
    while (last->next != nullptr) last = last->next;
    return *last;
  }
  static std::string Case(std::string_view if_true, std::string_view if_false = "output(%a)") {
    return absl::StrCat("case(%c, %i) {if_true = { %a = input : i64[4] ", if_true,
                        " }, if_false = { %a = input : i64[4] ", if_false, " }}");
  }

 private:
  GraphRef graph_;
};

TEST_F(Traits, FailingDependsOnTheDtypeAndTheKind) {
  for (const char* node :
       {"div(%i, %i)", "rem(%i, %i)", "gather(%f, %i) {axis = 0}", "assert(%c) {message = \"no\"}",
        "special(%f, %f) {kind = \"legendre_p\"}"})
    EXPECT_TRUE(NodeOf(node).Has(GT_TRAIT_MAY_FAIL)) << node;
  for (const char* node : {"div(%f, %f)", "add(%i, %i)", "special(%f, %f) {kind = \"zeta\"}"})
    EXPECT_FALSE(NodeOf(node).Has(GT_TRAIT_MAY_FAIL)) << node;
}

TEST_F(Traits, ANodeFailsAndStaysAsItsBodiesDo) {
  EXPECT_FALSE(NodeOf(Case("output(%a)")).Has(GT_TRAIT_MAY_FAIL | GT_TRAIT_PINNED));
  const Node& divides = NodeOf(Case("output(%a)", "%q = div(%a, %a) output(%q)"));
  EXPECT_TRUE(divides.Has(GT_TRAIT_MAY_FAIL));
  EXPECT_FALSE(divides.Has(GT_TRAIT_PINNED));
  EXPECT_TRUE(NodeOf(Case("%e = eq(%a, %a) %h = assert(%e) {message = \"no\"} output(%a)"))
                  .Has(GT_TRAIT_PINNED));
}

TEST_F(Traits, OperandsAreLinearOrHaveANeutralPadding) {
  EXPECT_EQ(NodeOf("div(%f, %f)").operand_traits(0).flags, GT_OPERAND_LINEAR);
  EXPECT_EQ(NodeOf("div(%f, %f)").operand_traits(1).flags, GT_OPERAND_SENSITIVE);
  EXPECT_EQ(NodeOf("div(%i, %i)").operand_traits(0).flags, 0);
  EXPECT_EQ(NodeOf("div(%i, %i)").operand_traits(1).neutral_padding, 1);
  const auto reduced = [&](const char* kind) {
    return NodeOf(absl::StrCat("reduce(%f) {axes = [0], kind = \"", kind, "\"}")).operand_traits(0);
  };
  EXPECT_EQ(reduced("sum").flags, GT_OPERAND_ADDITIVE);
  EXPECT_EQ(reduced("max").flags, 0);
  EXPECT_EQ(reduced("max").neutral_padding, -INFINITY);
  EXPECT_EQ(reduced("mean").neutral_padding, std::nullopt);
}

TEST_F(Traits, EveryOpWithAGraphSaysSo) {
  for (const OpDef& def : AllOps()) {
    EXPECT_EQ(std::ranges::count(def.attrs, AttrType::kGraph, &AttrDef::type) > 0,
              (def.traits & GT_TRAIT_BODIES) != 0)
        << def.name;
  }
}

TEST_F(Traits, TheBodiesOfACaseMustAgree) {
  EXPECT_THAT(Outcome(Parse(Case("output(%a) output(%a)"))), HasSubstr("have 2 and 1 outputs"));
  EXPECT_THAT(Outcome(Parse(Case("%e = eq(%a, %a) output(%e)"))),
              HasSubstr("output 0 is bool[4] and i64[4]"));
  EXPECT_THAT(Outcome(Parse(Case("%b = input : f32[] output(%a)"))),
              HasSubstr("the body has 2 inputs"));
}

}  // namespace
}  // namespace geartrain::testing
