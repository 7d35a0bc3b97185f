#include "core/ops/ops.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "core/text/text.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

constexpr char kInputs[] = R"(geartrain-ir 1
symbol s in [1, 64]
%m = input : f32[4, 6]    %row = input : f32[6]      %one = input : f32[]
%i = input : i64[5]       %col = input : i64[3, 1]   %b = input : bool[4, 1]
%d = input : f32[s, 6]    %none = input : f32[0, 6]  %img = input : f32[2, 4, 9]
%w = input : f32[8, 4, 3] %q = input : f32[2, 4, 5, 8] %k = input : f32[2, 2, 7, 8]
%sq = input : f32[4, 4]   %tau = input : f32[2, 4]
)";

// The result's type and the index map, or else the error.
std::string Infer(std::string_view node) {
  const absl::StatusOr<GraphRef> graph = ParseGraph(absl::StrCat(kInputs, "%result = ", node));
  if (!graph.ok()) return Outcome(graph);
  EXPECT_EQ(Outcome(Verify(**graph)), "OK");
  const Node* last = (*graph)->first_node();
  while (last->next != nullptr) last = last->next;
  return absl::StrCat(last->result_type().text(","), " ", IndexMapText(*last));
}

TEST(Ops, InferTypesAndIndexMaps) {
  const std::pair<const char*, const char*> cases[] = {
      {"add(%m, %row)", "f32[4,6] ab,b->ab"},
      {"add(%d, %m)", "f32[4,6] ab,ab->ab"},
      {"lt(%i, %col)", "bool[3,5] b,a1->ab"},
      {"select(%b, %one, %row)", "f32[4,6] a1,,b->ab"},
      {"convert(%d) {dtype = bf16}", "bf16[s,6] ab->ab"},
      {"iota {size = 2 * s}", "i64[2 * s] ->*"},
      {"reshape(%d) {shape = [s, 2, 3]}", "f32[s,2,3] a*->a**"},
      {"reshape(%m) {shape = [6, 4]}", "f32[6,4] **->**"},
      {"transpose(%img) {permutation = [2, 0, 1]}", "f32[9,2,4] abc->cab"},
      {"broadcast(%b) {shape = [s, 4, 3]}", "bool[s,4,3] b1->abc"},
      {"slice(%m) {starts = [0, 1], shape = [4, 3], steps = [1, 2]}", "f32[4,3] a*->a*"},
      {"slice(%m) {starts = [4, 0], shape = [0, 6], steps = [3, 1]}", "f32[0,6] *b->*b"},
      {"reverse(%m) {axes = [0]}", "f32[4,6] *b->*b"},
      {"update_slice(%d, %m) {starts = [1, 0], steps = [1, 1]}", "f32[s,6] *b,*b->*b"},
      {"concat(%d, %m, %d) {axis = 0}", "f32[2 * s + 4,6] *b,*b,*b->*b"},
      {"pad(%m, %one) {low = [0, s], high = [0, 1]}", "f32[4,s + 7] a*,->a*"},
      {"gather(%img, %col, %i) {axis = 1}", "f32[2,3,5] a**,b1,c->abc"},
      {"scatter(%i, %col, %col) {axis = 0}", "i64[5] *,ab,ab->*"},
      {"reduce(%img) {kind = \"mean\", axes = [0, 2]}", "f32[1,4,1] abc->1b1"},
      {"arg_reduce(%m) {kind = \"max\", axis = 1}", "i64[4,1] ab->a1"},
      {"scan(%m) {kind = \"sum\", axis = 1}", "f32[4,6] a*->a*"},
      {"window_reduce(%m) {kind = \"max\", window = [1, 3], strides = [1, 2], dilations = [1, 1], "
       "low = [0, 1], high = [0, 1]}",
       "f32[4,3] a*->a*"},
      {"matmul(%d, %m) {transpose_b = 1}", "f32[s,4] ab,cb->ac"},
      {"matmul(%m, %img) {transpose_a = 1}", "f32[2,6,9] cb,acd->abd"},
      {"conv(%img, %w) {strides = [2], dilations = [2], input_dilations = [3], low = [-1], high = "
       "[0]}",
       "f32[2,8,10] ab*,cb*->ac*"},
      {"layer_norm(%d, %row, %row) {epsilon = 1e-5}", "f32[s,6] a*,*,*->a*"},
      {"attention(%q, %k, %k) {scale = 1}", "f32[2,4,5,8] a*c*,a***,a**d->a*cd"},
      {"special(%m, %row) {kind = \"zeta\"}", "f32[4,6] ab,b->ab"},
      {"assert(%b) {message = \"no\"}", "bool[] ab->"},
      {"triangular_solve(%sq, %m)", "f32[4,6] **,**->**"},
      {"reflect(%img, %tau, %img)", "f32[2,4,9] a**,a*,a**->a**"},
  };
  for (const auto& [node, want] : cases) EXPECT_EQ(Infer(node), want) << node;
}

TEST(Ops, RefuseMalformedNodes) {
  const std::pair<const char*, const char*> cases[] = {
      {"ad(%m, %m)", "did you mean 'add'"},
      {"add(%m)", "at least 2 operands"},
      {"neg(%m, %m)", "at most 1 operands"},
      {"add(%row, %i)", "different dtypes"},
      {"add(%m, %img)", "do not broadcast"},
      {"add(%b, %b)", "numbers only"},
      {"exp(%i)", "floats only"},
      {"not(%m)", "integers and bool only"},
      {"shift_left(%b, %b)", "integers only"},
      {"select(%m, %m, %m)", "must be bool"},
      {"softmax(%m)", "'axis' is missing"},
      {"softmax(%m) {axis = -1}", "out of range"},
      {"softmax(%m) {axis = s}", "cannot be symbolic"},
      {"softmax(%m) {axis = 0, log = 2}", "must be 0 or 1"},
      {"softmax(%m) {axis = 0, axis = 0}", "given twice"},
      {"input : f32[-1]", "negative"},
      {"input : f32[0, 4294967296, 4294967296]", "too large"},
      {"input : f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "limit on rank"},
      {"input {example = [1, 2]} : f32[s]", "needs 1 entries"},
      {"iota {size = floordiv(s, 0)}", "divides by zero"},
      {"constant {data = [1]} : f32[2]", "needs 8 bytes"},
      {"reshape(%m) {shape = [5, 5]}", "number of elements"},
      {"reshape(%m) {shape = [-4, -6]}", "negative"},
      {"transpose(%m) {permutation = [1, 1]}", "distinct axes"},
      {"broadcast(%m) {shape = [6]}", "does not broadcast"},
      {"slice(%row) {starts = [2], shape = [3], steps = [2]}", "do not fit"},
      {"slice(%row) {starts = [7], shape = [0], steps = [1]}", "do not fit"},
      {"slice(%row) {starts = [-1], shape = [1], steps = [1]}", "below 0"},
      {"slice(%row) {starts = [0], shape = [2], steps = [0]}", "below 1"},
      {"slice(%d) {starts = [1, 0], shape = [s, 6], steps = [1, 1]}", "do not fit"},
      {"update_slice(%m, %row) {starts = [0, 0], steps = [1, 1]}", "needs rank 2"},
      {"concat(%m, %none) {axis = 1}", "differs along"},
      {"pad(%row, %row) {low = [0], high = [0]}", "rank 0"},
      {"gather(%row, %i, %i) {axis = 0}", "higher rank"},
      {"gather(%m, %row) {axis = 0}", "must be i64"},
      {"scatter(%m, %m, %i) {axis = 0}", "must have the shape [5, 6]"},
      {"reduce(%m) {kind = \"sum\", axes = [1, 0]}", "must ascend"},
      {"reduce(%m) {kind = \"median\", axes = [0]}", "must be one of"},
      {"reduce(%i) {kind = \"mean\", axes = [0]}", "floats only"},
      {"reduce(%none) {kind = \"max\", axes = [0]}", "is empty"},
      {"matmul(%m, %m)", "inner sizes"},
      {"conv(%img, %w) {strides = [1], dilations = [1], input_dilations = [1], low = [0], high = "
       "[0], groups = 2}",
       "takes 8 channels"},
      {"conv(%img, %w) {strides = [1], dilations = [9], input_dilations = [1], low = [0], high = "
       "[0]}",
       "negative"},
      {"rms_norm(%m, %one) {epsilon = 0}", "must have the shape [6]"},
      {"attention(%k, %q, %q) {scale = 1}", "do not divide"},
      {"attention(%q, %k, %k, %q) {scale = 1}", "mask does not broadcast"},
      {"special(%m) {kind = \"zeta\"}", "takes 2 operands"},
      {"special(%m, %m) {kind = \"erfc\"}", "takes 1 operands"},
      {"assert(%m) {message = \"no\"}", "must be bool"},
      {"cholesky(%row)", "at least 2"},
      {"matrix_exp(%m)", "must be square"},
      {"swap_rows(%m, %i)", "more pivots than rows"},
      {"swap_rows(%m, %row)", "must be i64[] with one more axis"},
      {"triangular_solve(%sq, %none)", "must be f32[4] with one more axis"},
      {"reflect(%m, %row, %m)", "more scales than reflectors"},
      {"update(%m, %row)", "target's type"},
      {"require {holds = lt(s, 1), message = \"too long\"}", ": too long"},
      {"fusion(%m) {body = {%x = input : f32[6] output(%x)}}", "body's input 0"},
      {"fusion {body = {%x = state {data = [1]} : f32[] output(%x)}}", "cannot hold"},
  };
  for (const auto& [node, want] : cases) EXPECT_THAT(Infer(node), HasSubstr(want)) << node;
}

struct Editing : ::testing::Test {
  Node* Add(std::string_view op, std::vector<Value*> operands, Node* before = nullptr) {
    return CreateNode(*graph, before, op, operands, {}, nullptr).value();
  }

  const GraphRef graph =
      ParseGraph("geartrain-ir 1 %x = input : f32[2] %y = input : f32[3]").value();
  Value* const x = graph->first_node()->results[0];
  Value* const y = graph->first_node()->next->results[0];
};

TEST_F(Editing, RefusesWhatOnlyThePluginInterfaceCanSay) {
  const GraphRef other = graph->Clone();
  const double real = 0;
  const auto create = [&](Value* operand, gt_attr attr) {
    return Outcome(CreateNode(*graph, nullptr, "softmax", {operand}, {attr}, nullptr));
  };
  const int64_t zeros[] = {0, 0};
  const gt_attr axis = {"axis", GT_ATTR_INTS, 1, zeros};
  EXPECT_THAT(create(nullptr, axis), HasSubstr("null or in another graph"));
  EXPECT_THAT(create(other->first_node()->results[0], axis), HasSubstr("null or in another graph"));
  EXPECT_THAT(create(x, {"axis", GT_ATTR_FLOAT, 1, &real}), HasSubstr("must hold integers"));
  EXPECT_THAT(create(x, {"axis", GT_ATTR_INTS, 2, zeros}), HasSubstr("one integer"));
  EXPECT_THAT(create(x, {"axis", GT_ATTR_INTS, 1, nullptr}), HasSubstr("is null"));
  EXPECT_EQ(graph->size(), 2);
  EXPECT_TRUE(x->uses.empty());
}

TEST_F(Editing, KeepsUseLists) {
  Node* sum = Add("add", {x, x});
  Node* negated = Add("neg", {x}, sum);
  Node* output = Add("output", {sum->results[0]});
  EXPECT_EQ(x->uses.size(), 3);
  EXPECT_EQ(Outcome(graph->SetOperand(sum, 0, negated->results[0])), "OK");
  EXPECT_THAT(Outcome(graph->SetOperand(sum, 1, y)), HasSubstr("cannot replace"));
  EXPECT_THAT(Outcome(graph->Erase(sum)), HasSubstr("still uses"));
  EXPECT_EQ(Outcome(graph->ReplaceUses(sum->results[0], x)), "OK");
  EXPECT_EQ(Outcome(graph->Erase(sum)), "OK");
  EXPECT_EQ(output->operands[0], x);
  EXPECT_EQ(x->uses.size(), 2);
  EXPECT_EQ(Outcome(Verify(*graph)), "OK");
}

TEST_F(Editing, VerifierFindsWhatEditsBreak) {
  Node* late = Add("neg", {x});
  Node* early = Add("neg", {late->results[0]}, late);
  EXPECT_THAT(Outcome(Verify(*graph)), HasSubstr("is used before"));
  ASSERT_EQ(Outcome(graph->Erase(early)), "OK");

  late->results[0]->type.shape = {7};
  EXPECT_THAT(Outcome(Verify(*graph)), HasSubstr("should be f32[2]"));
  ASSERT_EQ(Outcome(graph->Erase(late)), "OK");

  Add("update", {x, x});
  Add("update", {x, x});
  EXPECT_THAT(Outcome(Verify(*graph)), HasSubstr("updated twice"));
  x->uses.clear();
  EXPECT_THAT(Outcome(Verify(*graph)), HasSubstr("does not list this use"));
}

}  // namespace
}  // namespace geartrain::testing
