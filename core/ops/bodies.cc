// The ops that run other graphs.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

bool IsCondition(const Type& type) { return type.dtype == GT_BOOL && type.rank() == 0; }

// Checks that the operands from `first` on are the body's inputs, and gives its outputs.
// Those from `first_sliced` up to `end_sliced` have one more axis.
absl::StatusOr<Types> CallBody(const Node& node, const Graph& body, size_t first,
                               size_t first_sliced = 0, size_t end_sliced = 0) {
  Types outputs;
  size_t inputs = 0;
  for (const Node& inner : body) {
    if (inner.role() == OpRole::kOutput) outputs.push_back(inner.operand_type(0));
    if (inner.role() != OpRole::kInput) continue;
    const size_t operand = first + inputs;
    Type taken = inner.result_type();
    if (operand >= first_sliced && operand < end_sliced)
      taken.shape.insert(taken.shape.begin(), node.Int("length"));
    GT_REQUIRE(operand >= node.operands.size() || MayEqual(taken, node.operand_type(operand)),
               "the body's input ", inputs, " is ", inner.result_type().text());
    ++inputs;
  }
  GT_REQUIRE(first + inputs == node.operands.size(), "the body has ", inputs, " inputs");
  GT_REQUIRE(!outputs.empty(), "the body has no output");
  return outputs;
}

absl::StatusOr<Types> InferFusion(const Node& node) {
  for (const Node& inner : node.body())
    GT_REQUIRE(!inner.Has(GT_TRAIT_BODIES), "its body cannot hold a body");
  return CallBody(node, node.body(), 0);
}

absl::StatusOr<Types> InferLoop(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Types outputs, CallBody(node, node.body(), 1));
  GT_REQUIRE(IsCondition(node.operand_type(0)) && IsCondition(outputs[0]),
             "the first operand and the body's first output must be bool[]");
  GT_REQUIRE(outputs.size() > 1 && outputs.size() <= node.operands.size(), "the body carries ",
             outputs.size() - 1, " of its ", node.operands.size() - 1, " inputs");
  Types results;
  for (size_t i = 1; i < outputs.size(); ++i) {
    const Type& type = results.emplace_back(node.operand_type(i));
    GT_REQUIRE(MayEqual(outputs[i], type), "the body turns ", type.text(), " into ",
               outputs[i].text());
  }
  return results;
}

absl::StatusOr<Types> InferScanLoop(const Node& node) {
  const int64_t carried = node.Int("carried");
  const int64_t sliced = node.Int("sliced");
  const int64_t count = std::ssize(node.operands) - 1;
  GT_REQUIRE(node.operand_type(0) == (Type{GT_I64, {}}), "the first operand must be i64[]");
  GT_REQUIRE(carried >= 0 && carried <= count && sliced >= 0 && sliced <= count - carried,
             "it carries or slices more operands than it has");
  GT_REQUIRE(MayBeAtMost(0, node.Int("length")), "the length is negative");
  GT_ASSIGN_OR_RETURN(Types results,
                      CallBody(node, node.body(), 1, 1 + carried, 1 + carried + sliced));
  GT_REQUIRE(std::ssize(results) >= carried, "the body gives ", results.size(), " of the ", carried,
             " values that it carries");
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    Type& result = results[i];
    if (i >= carried) {
      result.shape.insert(result.shape.begin(), node.Int("length"));
      continue;
    }
    const Type& type = node.operand_type(1 + i);
    GT_REQUIRE(MayEqual(result, type), "the body turns ", type.text(), " into ", result.text());
    result = type;
  }
  return results;
}

absl::StatusOr<Types> InferCase(const Node& node) {
  GT_REQUIRE(IsCondition(node.operand_type(0)), "the first operand must be bool[]");
  GT_ASSIGN_OR_RETURN(const Types results, CallBody(node, *node.bodies()[0], 1));
  GT_ASSIGN_OR_RETURN(const Types others, CallBody(node, *node.bodies()[1], 1));
  GT_REQUIRE(results.size() == others.size(), "the bodies have ", results.size(), " and ",
             others.size(), " outputs");
  for (size_t i = 0; i < results.size(); ++i) {
    GT_REQUIRE(MayEqual(results[i], others[i]), "the bodies' output ", i, " is ", results[i].text(),
               " and ", others[i].text());
  }
  return results;
}

}  // namespace

std::vector<OpDef> BodyOps() {
  constexpr uint32_t kControlFlow = GT_TRAIT_BODIES | GT_TRAIT_CONTROL_FLOW | GT_TRAIT_DTYPE_BOUND;
  const auto body = [](const char* name) { return AttrDef{name, AttrType::kGraph}; };
  return {
      {.name = "fusion",
       .max_operands = kAnyCount,
       .attrs = {body("body")},
       .traits = GT_TRAIT_BODIES | GT_TRAIT_DTYPE_BOUND,
       .role = OpRole::kFusion,
       .infer = InferFusion},
      // It fails when it goes on for too long.
      {.name = "loop",
       .min_operands = 2,
       .max_operands = kAnyCount,
       .attrs = {body("body")},
       .traits = kControlFlow | GT_TRAIT_MAY_FAIL,
       .role = OpRole::kLoop,
       .infer = InferLoop},
      {.name = "scan_loop",
       .min_operands = 1,
       .max_operands = kAnyCount,
       .attrs = {body("body"),
                 {"length", AttrType::kDim},
                 {"carried", AttrType::kInt},
                 {"sliced", AttrType::kInt},
                 Flag("reverse")},
       .traits = kControlFlow,
       .role = OpRole::kScanLoop,
       .infer = InferScanLoop},
      {.name = "case",
       .min_operands = 1,
       .max_operands = kAnyCount,
       .attrs = {body("if_true"), body("if_false")},
       .traits = kControlFlow,
       .role = OpRole::kCase,
       .infer = InferCase},
  };
}

}  // namespace geartrain::ops
