// The ops that combine the elements along some axes of one operand.
#include <cmath>

#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

absl::StatusOr<Types> Reduce(const Node& node, const Shape& axes, gt_dtype dtype) {
  GT_RETURN_IF_ERROR(CheckKind(node));
  const std::string& kind = node.String("kind");
  Type result = {dtype, node.operand_type(0).shape};
  int64_t previous = -1;
  for (const int64_t axis : axes) {
    GT_REQUIRE(axis > previous && axis < result.rank(), "the axes ", ShapeText(axes),
               " must ascend from 0 and be below ", result.rank());
    GT_REQUIRE(result.shape[axis] != 0 || (kind != "max" && kind != "min"), "axis ", axis,
               " is empty, so it has no ", kind);
    result.shape[axis] = 1;
    previous = axis;
  }
  return Types{result};
}

void RelateReduced(const Node& node, const Shape& axes, IndexMap& map) {
  map.operands[0] = map.results[0] = Letters(node.result_type().rank());
  for (const int64_t axis : axes) map.results[0][axis] = '1';
}

absl::StatusOr<Types> InferReduce(const Node& node) {
  return Reduce(node, node.Ints("axes"), node.operand_type(0).dtype);
}

void RelateReduce(const Node& node, IndexMap& map) { RelateReduced(node, node.Ints("axes"), map); }

absl::StatusOr<Types> InferArgReduce(const Node& node) {
  return Reduce(node, node.Ints("axis"), GT_I64);
}

void RelateArgReduce(const Node& node, IndexMap& map) {
  RelateReduced(node, node.Ints("axis"), map);
}

absl::StatusOr<Types> InferAlongAxis(const Node& node) {
  GT_RETURN_IF_ERROR(CheckedAxis(node).status());
  return Types{node.operand_type(0)};
}

absl::StatusOr<Types> InferScan(const Node& node) {
  GT_RETURN_IF_ERROR(CheckKind(node));
  return InferAlongAxis(node);
}

absl::StatusOr<Types> InferSort(const Node& node) {
  GT_RETURN_IF_ERROR(CheckedAxis(node).status());
  return Types{node.operand_type(0), {GT_I64, node.operand_type(0).shape}};
}

absl::StatusOr<Types> InferTopK(const Node& node) {
  GT_ASSIGN_OR_RETURN(const int axis, CheckedAxis(node));
  GT_RETURN_IF_ERROR(CheckList(node, "skip", 1, 0));
  GT_RETURN_IF_ERROR(CheckList(node, "count", 1, 0));
  Type result = node.operand_type(0);
  const Dim end = Dim(node.Int("skip")) + Dim(node.Int("count"));
  GT_REQUIRE(MayBeAtMost(end, result.dim(axis)), "axis ", axis, " has fewer than ", end,
             " elements");
  result.shape[axis] = node.Int("count");
  return Types{result, {GT_I64, result.shape}};
}

absl::StatusOr<Types> InferWindowReduce(const Node& node) {
  Type result = node.operand_type(0);
  GT_RETURN_IF_ERROR(CheckKind(node));
  for (const char* name : {"window", "strides", "dilations"}) {
    GT_RETURN_IF_ERROR(CheckSmallList(node, name, result.rank(), 1));
  }
  for (const char* name : {"low", "high"}) {
    GT_RETURN_IF_ERROR(CheckSmallList(node, name, result.rank(), 0));
  }
  for (int axis = 0; axis < result.rank(); ++axis) {
    const auto at = [&](const char* name) { return Dim(node.Ints(name)[axis]); };
    const Dim padded = result.dim(axis) + at("low") + at("high");
    result.shape[axis] = WindowCount(padded, at("window"), at("strides"), at("dilations")).raw();
  }
  return Types{result};
}

absl::StatusOr<Types> InferWindowScatter(const Node& node) {
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_ASSIGN_OR_RETURN(const Types windows, InferWindowReduce(node));
  GT_REQUIRE(MayEqual(windows[0], node.operand_type(1)), "the shares must be ", windows[0].text());
  return Types{node.operand_type(0)};
}

void RelateWindowReduce(const Node& node, IndexMap& map) {
  std::string labels = Letters(node.result_type().rank());
  for (size_t axis = 0; axis < labels.size(); ++axis) {
    const auto at = [&](const char* name) { return node.Ints(name)[axis]; };
    if (at("window") != 1 || at("strides") != 1 || at("low") != 0 || at("high") != 0)
      labels[axis] = '*';
  }
  map.operands[0] = map.operands.back() = map.results[0] = labels;
}

absl::StatusOr<Types> InferNorm(const Node& node) {
  const Type& x = node.operand_type(0);
  GT_RETURN_IF_ERROR(CheckSameDtype(node));
  GT_REQUIRE(x.rank() > 0, "the operand needs an axis");
  for (size_t i = 1; i < node.operands.size(); ++i) {
    GT_REQUIRE(MayEqual(node.operand_type(i).shape, Shape{x.shape.back()}), "operand ", i,
               " must have the shape [", Dim(x.shape.back()), "]");
  }
  return Types{x};
}

void RelateNorm(const Node& node, IndexMap& map) {
  map.operands[0] = map.results[0] = Letters(node.result_type().rank() - 1) + "*";
}

// No number is neutral in a mean, which counts its elements.
OperandTraits Reduced(const Node& node, size_t /*index*/) {
  OperandTraits traits = KindSums(node) ? kAdditive : OperandTraits();
  if (node.String("kind") != "mean") traits.neutral_padding = IdentityOfKind(node);
  return traits;
}

uint32_t ReductionTraits(const Node& node) { return KindSums(node) ? GT_TRAIT_SUMS : 0; }

// Ties go to the earlier place, so padding at the end never wins one.
OperandTraits Searched(const Node& node, size_t /*index*/) {
  return {GT_OPERAND_SENSITIVE, IdentityOfKind(node)};
}

OperandTraits Sorted(const Node& node, size_t /*index*/) {
  return {GT_OPERAND_SENSITIVE, node.Int("descending") != 0 ? -INFINITY : NAN};
}

OperandTraits WindowScatterOperand(const Node& node, size_t index) {
  return index == 0 ? Searched(node, index) : OperandTraits{GT_OPERAND_LINEAR, 0};
}

OperandTraits Exponentiated(const Node& /*node*/, size_t /*index*/) { return {0, -INFINITY}; }

// Fills in that the op has one operand.
OpDef Unary(OpDef def) {
  def.min_operands = def.max_operands = 1;
  return def;
}

OpDef Norm(const char* name, size_t operands) {
  return {.name = name,
          .min_operands = operands,
          .max_operands = operands,
          .attrs = {{"epsilon", AttrType::kFloat}},
          .dtypes = DtypeClass::kFloat,
          .traits = GT_TRAIT_COMPOSITE | GT_TRAIT_NORM | GT_TRAIT_SUMS,
          .infer = InferNorm,
          .relate = RelateNorm};
}

}  // namespace

std::vector<OpDef> ReductionOps() {
  return {
      Unary({.name = "reduce",
             .attrs = {Kind({"sum", "product", "max", "min", "mean"}), Ints("axes")},
             .infer = InferReduce,
             .relate = RelateReduce,
             .operand = Reduced,
             .node_traits = ReductionTraits}),
      Unary({.name = "arg_reduce",
             .attrs = {Kind({"max", "min"}), Axis()},
             .infer = InferArgReduce,
             .relate = RelateArgReduce,
             .operand = Searched}),
      Unary({.name = "scan",
             .attrs = {Kind({"sum", "product", "max", "min"}), Axis()},
             .infer = InferScan,
             .relate = RelateAllButAxis,
             .operand = Reduced}),
      Unary({.name = "sort",
             .attrs = {Axis(), Flag("descending")},
             .infer = InferSort,
             .relate = RelateAllButAxis,
             .operand = Sorted}),
      Unary({.name = "top_k",
             .attrs =
                 {Axis(), Flag("descending"), {"skip", AttrType::kDim}, {"count", AttrType::kDim}},
             .traits = GT_TRAIT_COMPOSITE,
             .infer = InferTopK,
             .relate = RelateAllButAxis,
             .operand = Sorted}),
      Unary({.name = "window_reduce",
             .attrs = {Kind({"sum", "max"}), Dims("window"), Dims("strides"), Ints("dilations"),
                       Dims("low"), Dims("high")},
             .traits = GT_TRAIT_WINDOW,
             .infer = InferWindowReduce,
             .relate = RelateWindowReduce,
             .operand = Reduced,
             .node_traits = ReductionTraits}),
      {.name = "window_scatter",
       .min_operands = 2,
       .max_operands = 2,
       .attrs = {Kind({"max"}, /*optional=*/true), Dims("window"), Dims("strides"),
                 Ints("dilations"), Dims("low"), Dims("high")},
       .dtypes = DtypeClass::kFloat,
       .traits = GT_TRAIT_WINDOW,
       .infer = InferWindowScatter,
       .relate = RelateWindowReduce,
       .operand = WindowScatterOperand},
      {.name = "softmax",
       .min_operands = 1,
       .max_operands = 1,
       .attrs = {Axis(), Flag("log")},
       .dtypes = DtypeClass::kFloat,
       .traits = GT_TRAIT_COMPOSITE,
       .infer = InferAlongAxis,
       .relate = RelateAllButAxis,
       .operand = Exponentiated},
      Norm("layer_norm", 3),
      Norm("rms_norm", 2),
  };
}

}  // namespace geartrain::ops
