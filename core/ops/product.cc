// The ops that contract operands with each other.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

Shape BatchOf(const Type& type) { return {type.shape.begin(), type.shape.end() - 2}; }

absl::StatusOr<Types> InferMatmul(const Node& node) {
  const Type& a = node.operand_type(0);
  const Type& b = node.operand_type(1);
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_REQUIRE(a.rank() >= 2 && b.rank() >= 2, "both ranks must be at least 2");
  const int64_t swap_a = node.Int("transpose_a");
  const int64_t swap_b = node.Int("transpose_b");
  const Dim depth_a = a.dim(a.rank() - 1 - swap_a);
  const Dim depth_b = b.dim(b.rank() - 2 + swap_b);
  GT_REQUIRE(MayEqual(depth_a, depth_b), "the inner sizes ", depth_a, " and ", depth_b, " differ");
  GT_ASSIGN_OR_RETURN(Shape shape, Broadcast(BatchOf(a), BatchOf(b)));
  shape.push_back(a.shape[a.rank() - 2 + swap_a]);
  shape.push_back(b.shape[b.rank() - 1 - swap_b]);
  return Types{{a.dtype, shape}};
}

void RelateMatmul(const Node& node, IndexMap& map) {
  const Shape batch = BatchOf(node.result_type());
  const std::string labels = Letters(batch.size());
  const std::string row = Letters(1, batch.size());
  const std::string depth = Letters(1, batch.size() + 1);
  const std::string column = Letters(1, batch.size() + 2);
  map.operands[0] = BroadcastLabels(BatchOf(node.operand_type(0)), batch, labels) +
                    (node.Int("transpose_a") != 0 ? depth + row : row + depth);
  map.operands[1] = BroadcastLabels(BatchOf(node.operand_type(1)), batch, labels) +
                    (node.Int("transpose_b") != 0 ? column + depth : depth + column);
  map.results[0] = labels + row + column;
}

int ChannelAxis(const Node& node) {
  return node.Int("channels_last") != 0 ? node.operand_type(0).rank() - 1 : 1;
}

absl::Status CheckConv(const Node& node) {
  const Type& x = node.operand_type(0);
  const Type& filter = node.operand_type(1);
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_REQUIRE(x.rank() >= 3 && filter.rank() == x.rank(),
             "the operands need one rank of at least 3");
  for (const char* name : {"strides", "dilations", "input_dilations"}) {
    GT_RETURN_IF_ERROR(CheckSmallList(node, name, x.rank() - 2, 1));
  }
  for (const char* name : {"low", "high"}) {
    GT_RETURN_IF_ERROR(CheckSmallList(node, name, x.rank() - 2, -kMaxSmall));
  }
  GT_RETURN_IF_ERROR(CheckSmallList(node, "groups", 1, 1));
  const Dim groups = node.Int("groups");
  GT_REQUIRE(MayEqual(Mod(filter.dim(0), groups), 0), groups, " groups do not divide ",
             filter.dim(0), " filters");
  GT_REQUIRE(MayEqual(filter.dim(1) * groups, x.dim(ChannelAxis(node))), "the filter takes ",
             filter.dim(1) * groups, " channels, not ", x.dim(ChannelAxis(node)));
  return absl::OkStatus();
}

absl::StatusOr<Types> InferConv(const Node& node) {
  GT_RETURN_IF_ERROR(CheckConv(node));
  const Type& filter = node.operand_type(1);
  Type result = node.operand_type(0);
  result.shape[ChannelAxis(node)] = filter.shape[0];
  const int first = ChannelAxis(node) == 1 ? 2 : 1;
  for (int i = 0; i < result.rank() - 2; ++i) {
    const auto at = [&](const char* name) { return Dim(node.Ints(name)[i]); };
    GT_REQUIRE(filter.dim(2 + i) != 0, "the filter's window is empty");
    Dim size = result.dim(first + i);
    if (at("input_dilations") != 1) size = Max((size - 1) * at("input_dilations") + 1, 0);
    result.shape[first + i] = WindowCount(size + at("low") + at("high"), filter.dim(2 + i),
                                          at("strides"), at("dilations"))
                                  .raw();
  }
  return Types{result};
}

void RelateConv(const Node& node, IndexMap& map) {
  map.operands[0][0] = map.results[0][0] = 'a';
  if (node.Int("groups") != 1) return;
  map.operands[0][ChannelAxis(node)] = map.operands[1][1] = 'b';
  map.results[0][ChannelAxis(node)] = map.operands[1][0] = 'c';
}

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
  if (node.operands.size() == 4) {
    const Type& mask = node.operand_type(3);
    GT_REQUIRE(mask.dtype == GT_BOOL || mask.dtype == q.dtype,
               "the mask must be bool or have the queries' dtype");
    GT_REQUIRE(BroadcastsTo(mask.shape, ScoresShape(node)), "the mask does not broadcast to ",
               ShapeText(ScoresShape(node)));
  }
  return Types{{q.dtype, {q.shape[0], q.shape[1], q.shape[2], v.shape[3]}}};
}

// Keys are normalized over, and a causal query depends on its place.
void RelateAttention(const Node& node, IndexMap& map) {
  const std::string heads =
      node.operand_type(0).dim(1) == node.operand_type(1).dim(1) ? "ab" : "a*";
  const std::string rows = heads + (node.Int("causal") != 0 ? "*" : "c");
  map.operands[0] = rows + "*";
  map.operands[1] = heads + "**";
  map.operands[2] = heads + "*d";
  map.results[0] = rows + "d";
  if (node.operands.size() == 4) {
    map.operands[3] = BroadcastLabels(node.operand_type(3).shape, ScoresShape(node), rows + "*");
  }
}

}  // namespace

std::vector<OpDef> ProductOps() {
  return {
      {.name = "matmul",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = {Flag("transpose_a"), Flag("transpose_b")},
       .dtypes = DtypeClass::kNumber,
       .infer = InferMatmul,
       .relate = RelateMatmul},
      {.name = "conv",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = {Ints("strides"),
                 Ints("dilations"),
                 Ints("input_dilations"),
                 Dims("low"),
                 Dims("high"),
                 {"groups", AttrType::kInt, /*optional=*/true, /*default_int=*/1},
                 Flag("channels_last")},
       .dtypes = DtypeClass::kNumber,
       .infer = InferConv,
       .relate = RelateConv},
      {.name = "attention",
       .min_operands = 3,
       .max_operands = 4,
       .attrs = {{"scale", AttrType::kFloat}, Flag("causal")},
       .dtypes = DtypeClass::kFloat,
       .traits = GT_TRAIT_COMPOSITE,
       .infer = InferAttention,
       .relate = RelateAttention},
  };
}

}  // namespace geartrain::ops
