// The ops that a group of ranks runs together.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

absl::Status CheckGroup(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSmallList(node, "ranks", 1, 2));
  return CheckSmallList(node, "stride", 1, 1);
}

absl::Status CheckReduction(const Node& node) {
  const gt_dtype dtype = node.operand_type(0).dtype;
  GT_REQUIRE(dtype == GT_F32 || dtype == GT_F64 || dtype == GT_I64,
             "the op takes f32, f64 and i64 only");
  return CheckGroup(node);
}

absl::StatusOr<Types> InferAllReduce(const Node& node) {
  GT_RETURN_IF_ERROR(CheckReduction(node));
  return Types{node.operand_type(0)};
}

absl::StatusOr<Types> InferAllGather(const Node& node) {
  GT_RETURN_IF_ERROR(CheckGroup(node));
  Type result = node.operand_type(0);
  result.shape.insert(result.shape.begin(), node.Int("ranks"));
  return Types{result};
}

void RelateAllGather(const Node& node, IndexMap& map) {
  map.operands[0] = Letters(node.operand_type(0).rank());
  map.results[0] = "*" + map.operands[0];
}

absl::StatusOr<Types> InferReduceScatter(const Node& node) {
  GT_RETURN_IF_ERROR(CheckReduction(node));
  Type result = node.operand_type(0);
  GT_REQUIRE(result.rank() > 0 && result.shape[0] == node.Int("ranks"),
             "the first axis must have a place for each rank");
  result.shape.erase(result.shape.begin());
  return Types{result};
}

void RelateReduceScatter(const Node& node, IndexMap& map) {
  map.results[0] = Letters(node.result_type().rank());
  map.operands[0] = "*" + map.results[0];
}

absl::StatusOr<Types> InferSame(const Node& node) { return Types{node.operand_type(0)}; }

OpDef Collective(const char* name, decltype(OpDef::infer) infer, decltype(OpDef::relate) relate) {
  return {.name = name,
          .min_operands = 1,
          .max_operands = 1,
          .attrs = {{"ranks", AttrType::kInt},
                    {"stride", AttrType::kInt, /*optional=*/true, /*default_int=*/1},
                    {"order", AttrType::kInt, /*optional=*/true}},
          .traits = GT_TRAIT_PINNED | GT_TRAIT_COLLECTIVE,
          .infer = infer,
          .relate = relate};
}

}  // namespace

std::vector<OpDef> CollectiveOps() {
  OpDef all_reduce = Collective("all_reduce", InferAllReduce, RelateBroadcast);
  all_reduce.attrs.push_back(Kind({"sum", "max"}, /*optional=*/true));
  return {all_reduce,
          Collective("all_gather", InferAllGather, RelateAllGather),
          Collective("reduce_scatter", InferReduceScatter, RelateReduceScatter),
          {.name = "wait",
           .min_operands = 1,
           .max_operands = 1,
           .traits = GT_TRAIT_PINNED | GT_TRAIT_NO_KERNEL | GT_TRAIT_IDENTITY,
           .role = OpRole::kWait,
           .infer = InferSame,
           .relate = RelateBroadcast},
          {.name = "fan_out",
           .min_operands = 1,
           .max_operands = 1,
           .attrs = {{"ranks", AttrType::kInt},
                     {"stride", AttrType::kInt, /*optional=*/true, /*default_int=*/1}},
           .dtypes = DtypeClass::kFloat,
           .traits = GT_TRAIT_IDENTITY,
           .infer = InferSame,
           .relate = RelateBroadcast}};
}

}  // namespace geartrain::ops
