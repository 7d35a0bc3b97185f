// The ops that a group of ranks runs together, and the marks from which passes make them.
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

absl::StatusOr<Types> InferAllToAll(const Node& node) {
  GT_RETURN_IF_ERROR(CheckGroup(node));
  GT_RETURN_IF_ERROR(CheckList(node, "rows", 1, 0));
  const Type& counts = node.operand_type(1);
  const int64_t ranks = node.Int("ranks");
  GT_REQUIRE(counts.dtype == GT_I64 && counts.rank() == 3 && counts.fixed() &&
                 counts.shape[0] == ranks && counts.shape[1] == ranks,
             "the counts must be i64[ranks, ranks, groups]");
  Type result = node.operand_type(0);
  GT_REQUIRE(result.rank() > 0, "the operand must have rows");
  result.shape[0] = node.Int("rows");
  return Types{result};
}

absl::Status CheckPeer(const Node& node) {
  constexpr int64_t kMostTags = 1 << 15;
  GT_RETURN_IF_ERROR(CheckGroup(node));
  GT_REQUIRE(node.Int("member") >= 0 && node.Int("member") < node.Int("ranks"),
             "the group has no such member");
  GT_REQUIRE(node.Int("tag") >= 0 && node.Int("tag") < kMostTags, "the tag is out of range");
  return absl::OkStatus();
}

absl::StatusOr<Types> InferSend(const Node& node) {
  GT_RETURN_IF_ERROR(CheckPeer(node));
  return Types{{GT_BOOL, {}}};
}

absl::StatusOr<Types> InferReceive(const Node& node) {
  GT_RETURN_IF_ERROR(CheckPeer(node));
  const Type result = {static_cast<gt_dtype>(node.Int("dtype")), node.Ints("shape")};
  GT_RETURN_IF_ERROR(CheckType(result));
  return Types{result};
}

absl::StatusOr<Types> InferIndex(const Node& /*node*/) { return Types{{GT_I64, {}}}; }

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

OpDef Transfer(const char* name, size_t operands, decltype(OpDef::infer) infer,
               const std::vector<AttrDef>& attrs) {
  OpDef def = Collective(name, infer, nullptr);
  def.min_operands = def.max_operands = operands;
  def.attrs.insert(def.attrs.end(), attrs.begin(), attrs.end());
  return def;
}

}  // namespace

std::vector<OpDef> CollectiveOps() {
  OpDef all_reduce = Collective("all_reduce", InferAllReduce, RelateBroadcast);
  all_reduce.attrs.push_back(Kind({"sum", "max"}, /*optional=*/true));
  const AttrDef member = {"member", AttrType::kInt};
  const AttrDef tag = {"tag", AttrType::kInt, /*optional=*/true};
  return {all_reduce,
          Collective("all_gather", InferAllGather, RelateAllGather),
          Collective("reduce_scatter", InferReduceScatter, RelateReduceScatter),
          Transfer("all_to_all", 2, InferAllToAll, {{"rows", AttrType::kDim}, Flag("back")}),
          Transfer("send", 1, InferSend, {member, tag}),
          Transfer("receive", 0, InferReceive,
                   {member, tag, {"dtype", AttrType::kDtype}, Dims("shape")}),
          {.name = "hand_over",
           .min_operands = 1,
           .max_operands = 1,
           .attrs = {{"from", AttrType::kInt}, {"to", AttrType::kInt}},
           .infer = InferSame,
           .relate = RelateBroadcast},
          {.name = "microbatch", .infer = InferIndex},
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
