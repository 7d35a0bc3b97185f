// The ops that bring values in and out of a graph.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

using enum AttrType;

// From within a body, nothing is known of what reads its outputs.
OperandTraits OutputOperand(const Node& node, size_t /*index*/) {
  if (node.graph == nullptr || !node.graph->is_body()) return {};
  return {GT_OPERAND_SENSITIVE};
}

Type DeclaredType(const Node& node) {
  return {static_cast<gt_dtype>(node.Int("dtype")), node.Ints("shape")};
}

absl::StatusOr<Types> InferInput(const Node& node) {
  if (!node.Ints("example").empty()) {
    GT_RETURN_IF_ERROR(CheckList(node, "example", node.Ints("shape").size(), 0));
  }
  return Types{DeclaredType(node)};
}

absl::StatusOr<Types> InferStored(const Node& node) {
  const Type type = DeclaredType(node);
  GT_RETURN_IF_ERROR(CheckType(type));
  GT_REQUIRE(node.data().size() == type.bytes(), type.text(), " needs ", type.bytes(),
             " bytes, but the data has ", node.data().size());
  return Types{type};
}

absl::StatusOr<Types> InferState(const Node& node) {
  return node.data().size() == 0 ? Types{DeclaredType(node)} : InferStored(node);
}

absl::StatusOr<Types> InferDetach(const Node& node) {
  GT_REQUIRE(MayEqual(node.operand_type(0), node.operands.back()->type),
             "the operands must have one type");
  return Types{node.operand_type(0)};
}

absl::StatusOr<Types> InferIncomingGradient(const Node& node) {
  return Types{node.operand_type(0)};
}

absl::StatusOr<Types> InferCustomGradient(const Node& node) {
  const int64_t count = node.Int("results");
  const int64_t pairs = std::ssize(node.operands) / 2;
  GT_REQUIRE(count > 0 && count <= pairs && node.operands.size() % 2 == 0,
             "each result and each argument needs its gradient");
  Types results;
  for (int64_t i = 0; i < count; ++i) {
    GT_REQUIRE(
        MayEqual(results.emplace_back(node.operand_type(2 * i)), node.operand_type(2 * i + 1)),
        "result ", i, " and its gradient must have one type");
  }
  return results;
}

absl::StatusOr<Types> InferOutput(const Node& /*node*/) { return Types{}; }

absl::StatusOr<Types> InferUpdate(const Node& node) {
  const OpRole target = node.operands[0]->node->role();
  GT_REQUIRE(target == OpRole::kInput || target == OpRole::kState,
             "the target must be an input or a state");
  GT_REQUIRE(MayEqual(node.operand_type(0), node.operand_type(1)),
             "the value must have the target's type");
  return Types{};
}

absl::StatusOr<Types> InferRequire(const Node& node) {
  GT_REQUIRE(node.Int("holds") != 0, node.String("message"));
  return Types{};
}

absl::StatusOr<Types> InferIota(const Node& node) { return Types{{GT_I64, node.Ints("size")}}; }

absl::StatusOr<Types> InferSize(const Node& /*node*/) { return Types{{GT_I64, {}}}; }

absl::Status CheckNumbers(const Node& node) {
  for (const Value* operand : node.operands)
    GT_REQUIRE(operand->type == (Type{GT_I64, {}}), "the operands must be i64[]");
  return absl::OkStatus();
}

absl::StatusOr<Types> InferDataSize(const Node& node) {
  GT_RETURN_IF_ERROR(CheckNumbers(node));
  const Dim symbol = node.Int("symbol");
  std::vector<Dim> used;
  symbol.CollectSymbols(used);
  GT_REQUIRE(used == std::vector{symbol}, "it must define one symbol");
  GT_REQUIRE(node.Ints("bound").size() <= 1, "it has one bound at most");
  return Types{};
}

absl::StatusOr<Types> InferWithinRoom(const Node& node) {
  GT_RETURN_IF_ERROR(CheckNumbers(node));
  return Types{node.operand_type(0)};
}

OperandTraits Checked(const Node& /*node*/, size_t /*index*/) { return {GT_OPERAND_CHECKED, 0}; }

void RelateResult(const Node& node, IndexMap& map) {
  map.results[0] = Letters(node.result_type().rank());
}

// The result is there because only a node with a result gets a kernel.
absl::StatusOr<Types> InferAssert(const Node& node) {
  GT_REQUIRE(node.operand_type(0).dtype == GT_BOOL, "the condition must be bool");
  return Types{{GT_BOOL, {}}};
}

OperandTraits Asserted(const Node& /*node*/, size_t /*index*/) { return {GT_OPERAND_CHECKED, 1}; }

void RelateOperands(const Node& node, IndexMap& map) {
  for (std::string& labels : map.operands) labels = Letters(node.operand_type(0).rank());
}

}  // namespace

std::vector<OpDef> StructureOps() {
  constexpr uint32_t kPinned = GT_TRAIT_PINNED | GT_TRAIT_NO_KERNEL;
  const AttrDef dtype = {"dtype", kDtype};
  const AttrDef name = {"name", kString, /*optional=*/true};
  const AttrDef data = {"data", kBuffer};
  return {
      {.name = "input",
       .attrs = {dtype, Dims("shape"), name, {"example", kInts, /*optional=*/true}},
       .traits = kPinned,
       .role = OpRole::kInput,
       .infer = InferInput,
       .relate = RelateResult},
      {.name = "constant",
       .attrs = {dtype, Ints("shape"), data, name, Flag("trainable")},
       .traits = GT_TRAIT_NO_KERNEL | GT_TRAIT_STORED,
       .role = OpRole::kConstant,
       .infer = InferStored,
       .relate = RelateResult},
      {.name = "state",
       .attrs = {dtype, Ints("shape"), data, name, Flag("trainable")},
       .traits = kPinned | GT_TRAIT_STORED,
       .role = OpRole::kState,
       .infer = InferState,
       .relate = RelateResult},
      {.name = "output",
       .min_operands = 1,
       .max_operands = 1,
       .traits = kPinned | GT_TRAIT_SINK,
       .role = OpRole::kOutput,
       .infer = InferOutput,
       .relate = RelateOperands,
       .operand = OutputOperand},
      {.name = "update",
       .min_operands = 2,
       .max_operands = 2,
       .traits = kPinned | GT_TRAIT_SINK,
       .role = OpRole::kUpdate,
       .infer = InferUpdate,
       .relate = RelateOperands},
      {.name = "require",
       .attrs = {{"holds", kDim}, {"message", kString}},
       .traits = kPinned,
       .role = OpRole::kRequire,
       .infer = InferRequire},
      {.name = "assert",
       .min_operands = 1,
       .max_operands = 1,
       .attrs = {{"message", kString}},
       .traits = GT_TRAIT_PINNED,
       .infer = InferAssert,
       .relate = RelateOperands,
       .operand = Asserted},
      {.name = "live_size",
       .attrs = {{"value", kDim}},
       .role = OpRole::kLiveSize,
       .infer = InferSize},
      {.name = "data_size",
       .min_operands = 1,
       .max_operands = 1,
       .attrs = {{"symbol", kDim}, {"bound", kDims, /*optional=*/true}},
       .traits = kPinned,
       .role = OpRole::kDataSize,
       .infer = InferDataSize},
      {.name = "within_room",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = {{"room", kString}},
       .infer = InferWithinRoom,
       .operand = Checked},
      {.name = "detach",
       .min_operands = 1,
       .max_operands = 2,
       .dtypes = DtypeClass::kFloat,
       .traits = GT_TRAIT_IDENTITY,
       .infer = InferDetach,
       .relate = RelateBroadcast},
      {.name = "incoming_gradient",
       .min_operands = 1,
       .max_operands = 1,
       .attrs = {{"name", kString}},
       .dtypes = DtypeClass::kFloat,
       .infer = InferIncomingGradient,
       .relate = RelateBroadcast},
      {.name = "custom_gradient",
       .min_operands = 2,
       .max_operands = kAnyCount,
       .attrs = {{"results", kInt}},
       .dtypes = DtypeClass::kFloat,
       .infer = InferCustomGradient},
      {.name = "iota", .attrs = {{"size", kDim}}, .infer = InferIota},
      {.name = "size", .attrs = {{"value", kDim}}, .infer = InferSize},
  };
}

}  // namespace geartrain::ops
