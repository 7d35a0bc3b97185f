// The ops that move elements without computing with them.
#include <bitset>

#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

absl::Status CheckDistinctAxes(const Node& node, std::string_view name) {
  const int rank = node.operand_type(0).rank();
  std::bitset<GT_MAX_RANK> seen;
  for (const int64_t axis : node.Ints(name)) {
    GT_REQUIRE(axis >= 0 && axis < rank && !seen[axis], "'", name, "' is ",
               ShapeText(node.Ints(name)), ", but needs distinct axes below ", rank);
    seen[axis] = true;
  }
  return absl::OkStatus();
}

absl::StatusOr<Types> InferReshape(const Node& node) {
  const Type& x = node.operand_type(0);
  const Type result = {x.dtype, node.Ints("shape")};
  GT_RETURN_IF_ERROR(CheckType(result));
  GT_REQUIRE(MayEqual(ElementCount(x.shape), ElementCount(result.shape)), "the shape ",
             ShapeText(result.shape), " has a different number of elements");
  return Types{result};
}

// An axis survives where its size, and the product of the sizes ahead of it, are both kept.
void RelateReshape(const Node& node, IndexMap& map) {
  const Type& x = node.operand_type(0);
  const Type& result = node.result_type();
  const std::string letters = Letters(x.rank());
  Dim ahead = 1;
  for (int i = 0; i < x.rank(); ahead = ahead * x.dim(i++)) {
    Dim result_ahead = 1;
    for (int j = 0; j < result.rank() && ahead != 0;
         result_ahead = result_ahead * result.dim(j++)) {
      if (map.results[0][j] != '*' || ahead != result_ahead || x.dim(i) != result.dim(j)) continue;
      map.operands[0][i] = map.results[0][j] = letters[i];
      break;
    }
  }
}

absl::StatusOr<Types> InferTranspose(const Node& node) {
  const Type& x = node.operand_type(0);
  GT_RETURN_IF_ERROR(CheckList(node, "permutation", x.rank(), 0));
  GT_RETURN_IF_ERROR(CheckDistinctAxes(node, "permutation"));
  Type result = {x.dtype, {}};
  for (const int64_t axis : node.Ints("permutation")) result.shape.push_back(x.shape[axis]);
  return Types{result};
}

void RelateTranspose(const Node& node, IndexMap& map) {
  const Shape& permutation = node.Ints("permutation");
  map.operands[0] = Letters(permutation.size());
  for (size_t i = 0; i < permutation.size(); ++i)
    map.results[0][i] = map.operands[0][permutation[i]];
}

absl::StatusOr<Types> InferBroadcast(const Node& node) {
  const Shape& shape = node.Ints("shape");
  GT_REQUIRE(BroadcastsTo(node.operand_type(0).shape, shape), "the operand does not broadcast to ",
             ShapeText(shape));
  return Types{{node.operand_type(0).dtype, shape}};
}

absl::Status CheckSlice(const Node& node, const Shape& shape) {
  const Type& x = node.operand_type(0);
  GT_REQUIRE(shape.size() == x.shape.size(), "the slice ", ShapeText(shape), " needs rank ",
             x.rank());
  GT_RETURN_IF_ERROR(CheckList(node, "starts", x.rank(), 0));
  GT_RETURN_IF_ERROR(CheckSmallList(node, "steps", x.rank(), 1));
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim start = node.Ints("starts")[axis];
    const Dim step = node.Ints("steps")[axis];
    const Dim count = shape[axis];
    const Dim end = count.bounds().min > 0 ? start + (count - 1) * step + 1 : start;
    GT_REQUIRE(MayBeAtMost(end, x.dim(axis)), count, " elements from ", start, " in steps of ",
               step, " do not fit axis ", axis);
  }
  return absl::OkStatus();
}

// Letters for the axes that a slice of this shape leaves whole.
std::string UncutLabels(const Node& node, const Shape& shape) {
  std::string labels = Letters(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != node.operand_type(0).shape[axis]) labels[axis] = '*';
  }
  return labels;
}

absl::StatusOr<Types> InferSlice(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSlice(node, node.Ints("shape")));
  return Types{{node.operand_type(0).dtype, node.Ints("shape")}};
}

// Serves slice and pad, where an axis that keeps its size is untouched.
void RelateResized(const Node& node, IndexMap& map) {
  map.operands[0] = map.results[0] = UncutLabels(node, node.result_type().shape);
}

absl::StatusOr<Types> InferReverse(const Node& node) {
  GT_RETURN_IF_ERROR(CheckDistinctAxes(node, "axes"));
  return Types{node.operand_type(0)};
}

void RelateReverse(const Node& node, IndexMap& map) {
  map.results[0] = Letters(node.result_type().rank());
  for (const int64_t axis : node.Ints("axes")) map.results[0][axis] = '*';
  map.operands[0] = map.results[0];
}

absl::StatusOr<Types> InferUpdateSlice(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_RETURN_IF_ERROR(CheckSlice(node, node.operand_type(1).shape));
  return Types{node.operand_type(0)};
}

void RelateUpdateSlice(const Node& node, IndexMap& map) {
  map.operands[0] = map.operands[1] = map.results[0] =
      UncutLabels(node, node.operand_type(1).shape);
}

absl::StatusOr<Types> InferConcat(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_ASSIGN_OR_RETURN(const int axis, CheckedAxis(node));
  Type result = node.operand_type(0);
  for (size_t i = 1; i < node.operands.size(); ++i) {
    Shape shape = node.operand_type(i).shape;
    GT_REQUIRE(shape.size() == result.shape.size(), "operand ", i, " has a different rank");
    shape[axis] = result.shape[axis] = (result.dim(axis) + shape[axis]).raw();
    GT_REQUIRE(MayEqual(shape, result.shape), "operand ", i, " differs along an axis other than ",
               axis);
  }
  return Types{result};
}

absl::StatusOr<Types> InferPad(const Node& node) {
  Type result = node.operand_type(0);
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_REQUIRE(node.operand_type(1).rank() == 0, "the fill must have rank 0");
  GT_RETURN_IF_ERROR(CheckList(node, "low", result.rank(), 0));
  GT_RETURN_IF_ERROR(CheckList(node, "high", result.rank(), 0));
  for (int axis = 0; axis < result.rank(); ++axis) {
    result.shape[axis] =
        (result.dim(axis) + node.Ints("low")[axis] + node.Ints("high")[axis]).raw();
  }
  return Types{result};
}

// The shape that the indices, which are the operands from `first` on, read from the first operand.
absl::StatusOr<Shape> GatheredShape(const Node& node, size_t first) {
  const Shape& x = node.operand_type(0).shape;
  const size_t count = node.operands.size() - first;
  GT_ASSIGN_OR_RETURN(const int axis, CheckedAxis(node));
  GT_REQUIRE(axis + count <= x.size(), count, " indices from axis ", axis, " need a higher rank");
  Shape shape;
  for (size_t i = first; i < node.operands.size(); ++i) {
    GT_REQUIRE(node.operand_type(i).dtype == GT_I64, "indices must be i64");
    GT_ASSIGN_OR_RETURN(shape, Broadcast(shape, node.operand_type(i).shape));
  }
  shape.insert(shape.begin(), x.begin(), x.begin() + axis);
  shape.insert(shape.end(), x.begin() + axis + count, x.end());
  return shape;
}

// Labels the first operand and the indices, and gives the labels of the gathered shape.
std::string RelateIndexed(const Node& node, size_t first, const Shape& gathered, IndexMap& map) {
  const size_t rank = node.operand_type(0).rank();
  const size_t axis = node.Int("axis");
  const size_t count = node.operands.size() - first;
  const size_t index_rank = gathered.size() + count - rank;
  const Shape indices(gathered.begin() + axis, gathered.begin() + axis + index_rank);
  const std::string index_labels = Letters(index_rank, axis);
  for (size_t i = first; i < node.operands.size(); ++i) {
    map.operands[i] = BroadcastLabels(node.operand_type(i).shape, indices, index_labels);
  }
  map.operands[0] = Letters(gathered.size()).replace(axis, index_rank, count, '*');
  return Letters(gathered.size());
}

absl::StatusOr<Types> InferGather(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Shape shape, GatheredShape(node, 1));
  return Types{{node.operand_type(0).dtype, shape}};
}

void RelateGather(const Node& node, IndexMap& map) {
  map.results[0] = RelateIndexed(node, 1, node.result_type().shape, map);
}

absl::StatusOr<Types> InferBlend(const Node& node) {
  GT_ASSIGN_OR_RETURN(const int axis, CheckedAxis(node));
  Type result = node.operand_type(0);
  const Shape& length = node.operand_type(1).shape;
  GT_REQUIRE(node.operands.size() % 2 == 1, "each list of indices needs its weights");
  GT_REQUIRE(length.size() == 1, "the indices must have one axis");
  for (size_t i = 1; i < node.operands.size(); ++i) {
    const Type wanted = {i % 2 == 1 ? GT_I64 : result.dtype, length};
    GT_REQUIRE(MayEqual(wanted, node.operand_type(i)), "operand ", i, " must be ", wanted.text());
  }
  result.shape[axis] = length[0];
  return Types{result};
}

void RelateBlend(const Node& node, IndexMap& map) {
  const int64_t axis = node.Int("axis");
  map.operands[0] = map.results[0] = Letters(node.result_type().rank());
  for (size_t i = 1; i < node.operands.size(); ++i) map.operands[i] = map.results[0][axis];
  map.operands[0][axis] = '*';
}

absl::StatusOr<Types> InferScatter(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node, 0, 2));
  GT_RETURN_IF_ERROR(CheckKind(node));
  GT_ASSIGN_OR_RETURN(const Shape shape, GatheredShape(node, 2));
  GT_REQUIRE(MayEqual(shape, node.operand_type(1).shape), "the updates must have the shape ",
             ShapeText(shape));
  return Types{node.operand_type(0)};
}

void RelateScatter(const Node& node, IndexMap& map) {
  map.operands[1] = RelateIndexed(node, 2, node.operand_type(1).shape, map);
  map.results[0] = map.operands[0];
}

// Index 0 is in range wherever any is.
constexpr OperandTraits kIndex = {GT_OPERAND_CHECKED, 0};

OperandTraits GatherOperand(const Node& /*node*/, size_t index) {
  return index == 0 ? kAdditive : kIndex;
}

OperandTraits BlendOperand(const Node& /*node*/, size_t index) {
  if (index == 0) return {GT_OPERAND_LINEAR};
  return index % 2 == 1 ? kIndex : OperandTraits();
}

bool Replaces(const Node& scatter) { return scatter.String("kind") == "replace"; }

OperandTraits ScatterOperand(const Node& node, size_t index) {
  if (index > 1) return kIndex;
  OperandTraits traits = Replaces(node) || KindSums(node) ? kAdditive : OperandTraits();
  if (index == 1 && !Replaces(node)) traits.neutral_padding = IdentityOfKind(node);
  return traits;
}

uint32_t ScatterTraits(const Node& node) { return Replaces(node) ? GT_TRAIT_MOVES_DATA : 0; }

OpDef View(const char* name, std::vector<AttrDef> attrs, decltype(OpDef::infer) infer,
           decltype(OpDef::relate) relate) {
  return {.name = name,
          .min_operands = 1,
          .max_operands = 1,
          .attrs = std::move(attrs),
          .traits = GT_TRAIT_VIEW | GT_TRAIT_MOVES_DATA,
          .infer = infer,
          .relate = relate,
          .operand = AllAdditive};
}

}  // namespace

std::vector<OpDef> MovementOps() {
  return {
      {.name = "reshape",
       .min_operands = 1,
       .max_operands = 1,
       .attrs = {Dims("shape")},
       .traits = GT_TRAIT_VIEW | GT_TRAIT_MOVES_DATA | GT_TRAIT_NO_KERNEL,
       .role = OpRole::kReshape,
       .infer = InferReshape,
       .relate = RelateReshape,
       .operand = AllAdditive},
      View("transpose", {Ints("permutation")}, InferTranspose, RelateTranspose),
      View("broadcast", {Dims("shape")}, InferBroadcast, RelateBroadcast),
      View("slice", {Dims("starts"), Dims("shape"), Ints("steps")}, InferSlice, RelateResized),
      View("reverse", {Ints("axes")}, InferReverse, RelateReverse),
      {.name = "update_slice",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = {Dims("starts"), Ints("steps")},
       .traits = GT_TRAIT_MOVES_DATA,
       .infer = InferUpdateSlice,
       .relate = RelateUpdateSlice,
       .operand = AllAdditive},
      {.name = "concat",
       .min_operands = 1,
       .max_operands = kAnyCount,
       .attrs = {Axis()},
       .traits = GT_TRAIT_MOVES_DATA,
       .infer = InferConcat,
       .relate = RelateAllButAxis,
       .operand = AllAdditive},
      {.name = "pad",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = {Dims("low"), Dims("high")},
       .traits = GT_TRAIT_MOVES_DATA,
       .infer = InferPad,
       .relate = RelateResized,
       .operand = AllAdditive},
      {.name = "gather",
       .min_operands = 2,
       .max_operands = kAnyCount,
       .attrs = {Axis(), Flag("wrap")},
       .traits = GT_TRAIT_MOVES_DATA | GT_TRAIT_INDEXED,
       .infer = InferGather,
       .relate = RelateGather,
       .operand = GatherOperand},
      {.name = "blend",
       .min_operands = 3,
       .max_operands = kAnyCount,
       .attrs = {Axis()},
       .dtypes = DtypeClass::kFloat,
       .traits = GT_TRAIT_COMPOSITE,
       .infer = InferBlend,
       .relate = RelateBlend,
       .operand = BlendOperand},
      {.name = "scatter",
       .min_operands = 3,
       .max_operands = kAnyCount,
       .attrs = {Axis(), Flag("wrap"),
                 Kind({"replace", "sum", "product", "max", "min"}, /*optional=*/true)},
       .traits = GT_TRAIT_INDEXED,
       .infer = InferScatter,
       .relate = RelateScatter,
       .operand = ScatterOperand,
       .node_traits = ScatterTraits},
  };
}

}  // namespace geartrain::ops
