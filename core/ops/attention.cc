// Attention, and the forms of it that training needs. In each the optional mask comes last.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

bool HasMask(const Node& node) { return node.operands.size() == node.def->max_operands; }

Shape ScoresShape(const Node& node) {
  Shape scores = node.operand_type(0).shape;
  scores[3] = node.operand_type(1).shape[2];
  return scores;
}

absl::StatusOr<Types> InferAttention(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node, 0, 3));
  for (const Value* operand : node.operands) {
    GT_REQUIRE(operand->type.rank() == 4, "every operand must have rank 4");
  }
  const Type& q = node.operand_type(0);
  const Type& k = node.operand_type(1);
  const Type& v = node.operand_type(2);
  GT_REQUIRE(MayEqual(q.dim(0), k.dim(0)) && MayEqual(q.dim(0), v.dim(0)),
             "the batch sizes differ");
  GT_REQUIRE(MayEqual(q.dim(3), k.dim(3)), "queries and keys differ in width");
  GT_REQUIRE(MayEqual(k.dim(1), v.dim(1)) && MayEqual(k.dim(2), v.dim(2)),
             "keys and values differ in number");
  GT_REQUIRE(q.dim(1) == k.dim(1) || MayEqual(Mod(q.dim(1), k.dim(1)), 0), k.dim(1),
             " groups do not divide ", q.dim(1), " heads");
  if (HasMask(node)) {
    const Type& mask = node.operands.back()->type;
    GT_REQUIRE(mask.dtype == GT_BOOL || mask.dtype == q.dtype,
               "the mask must be bool or have the queries' dtype");
    GT_REQUIRE(BroadcastsTo(mask.shape, ScoresShape(node)), "the mask does not broadcast to ",
               ShapeText(ScoresShape(node)));
  }
  return Types{{q.dtype, {q.shape[0], q.shape[1], q.shape[2], v.shape[3]}}};
}

absl::StatusOr<Types> InferWithDropout(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Types types, InferAttention(node));
  Shape rows = ScoresShape(node);
  rows[3] = 1;
  GT_REQUIRE(node.operand_type(3).dtype == GT_I64 && BroadcastsTo(node.operand_type(3).shape, rows),
             "the seeds must be i64, and broadcast to ", ShapeText(rows));
  const double dropout = std::get<double>(node.Get("dropout"));
  GT_REQUIRE(dropout >= 0 && dropout < 1, "dropout must be at least 0 and below 1");
  return types;
}

absl::StatusOr<Types> InferGradient(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Types forward, InferWithDropout(node));
  GT_REQUIRE(MayEqual(forward[0], node.operand_type(4)), "the gradient must be ",
             forward[0].text());
  return Types{node.operand_type(0), node.operand_type(1), node.operand_type(2)};
}

// Keys are normalized over, and a causal query depends on its place.
void RelateAttention(const Node& node, IndexMap& map) {
  const std::string heads =
      node.operand_type(0).dim(1) == node.operand_type(1).dim(1) ? "ab" : "a*";
  const bool gradient = node.results.size() == 3;
  const bool causal = node.Has(GT_TRAIT_ATTENTION) && node.Int("causal") != 0;
  const std::string rows = heads + (gradient || causal ? "*" : "c");
  map.operands[0] = rows + "*";
  map.operands[1] = heads + "**";
  map.operands[2] = heads + (gradient ? "**" : "*d");
  map.results[0] = rows + "d";
  for (size_t i = 3; i < node.operands.size(); ++i) {
    map.operands[i] = BroadcastLabels(node.operand_type(i).shape, ScoresShape(node), rows + "*");
  }
  if (!gradient) return;
  map.operands[4] = rows + "*";
  for (size_t i = 0; i < map.results.size(); ++i) map.results[i] = map.operands[i];
}

OpDef Form(const char* name, size_t operands, decltype(OpDef::infer) infer) {
  std::vector<AttrDef> attrs = {{"scale", AttrType::kFloat}, Flag("causal")};
  if (infer != InferAttention) attrs.push_back({"dropout", AttrType::kFloat});
  return {.name = name,
          .min_operands = operands,
          .max_operands = operands + 1,
          .attrs = std::move(attrs),
          .dtypes = DtypeClass::kFloat,
          .traits = GT_TRAIT_COMPOSITE | GT_TRAIT_ATTENTION | GT_TRAIT_PRODUCT | GT_TRAIT_SUMS,
          .infer = infer,
          .relate = RelateAttention};
}

// The passes' rules for attention do not hold for it, so it lacks that trait.
OpDef Plain() {
  OpDef def = Form("plain_attention", 3, InferAttention);
  def.attrs = {{"scale", AttrType::kFloat}, {"fill", AttrType::kFloat}};
  def.traits = GT_TRAIT_COMPOSITE | GT_TRAIT_SUMS;
  return def;
}

}  // namespace

std::vector<OpDef> AttentionOps() {
  return {Form("attention", 3, InferAttention), Form("dropout_attention", 4, InferWithDropout),
          Form("attention_gradient", 5, InferGradient), Plain()};
}

}  // namespace geartrain::ops
