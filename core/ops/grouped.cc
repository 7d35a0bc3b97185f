// Products whose rows come in groups, each with a matrix of its own. The matrices lie one below the
// other, and the last operand says where each group of rows ends.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

// Gives the number of groups.
absl::StatusOr<Dim> CheckGroups(const Node& node) {
  const Type& ends = node.operands.back()->type;
  GT_REQUIRE(ends.dtype == GT_I64 && ends.rank() == 1 && ends.dim(0) != 0,
             "the ends must be a list of int64");
  for (size_t i = 0; i + 1 < node.operands.size(); ++i)
    GT_REQUIRE(node.operand_type(i).rank() == 2, "operand ", i, " must be a matrix");
  return ends.dim(0);
}

// Of one of the stacked matrices.
absl::StatusOr<Dim> RowsOfEach(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Dim groups, CheckGroups(node));
  const Dim rows = node.operand_type(1).dim(0);
  GT_REQUIRE(MayEqual(Mod(rows, groups), 0), rows, " rows are not those of ", groups, " matrices");
  return FloorDiv(rows, groups);
}

absl::StatusOr<Types> InferGroupedMatmul(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Dim rows, RowsOfEach(node));
  const Type& x = node.operand_type(0);
  const Type& weights = node.operand_type(1);
  GT_REQUIRE(weights.dtype == x.dtype || (x.dtype == GT_F32 && sdk::IsHalf(weights.dtype)),
             "the weights must have the dtype of the rows, or a half type beside float32");
  const bool transposed = node.Int("transpose_b") != 0;
  GT_REQUIRE(MayEqual(x.dim(1), transposed ? weights.dim(1) : rows), "the depths differ");
  return Types{{x.dtype, {x.shape[0], (transposed ? rows : weights.dim(1)).raw()}}};
}

absl::StatusOr<Types> InferGroupedQuantized(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Dim columns, RowsOfEach(node));
  const Type& x = node.operand_type(0);
  GT_RETURN_IF_ERROR(CheckQuantizedMatrix(node));
  GT_REQUIRE(node.Int("x_bits") == 8 || node.Int("x_bits") == 16, "x_bits must be 8 or 16");
  return Types{{x.dtype, {x.shape[0], columns.raw()}}};
}

absl::StatusOr<Types> InferGroupedOuter(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Dim groups, CheckGroups(node));
  GT_RETURN_IF_ERROR(CheckSameDtype(node, 0, 2));
  const Type& a = node.operand_type(0);
  const Type& b = node.operand_type(1);
  GT_REQUIRE(MayEqual(a.dim(0), b.dim(0)), "the operands must have the same rows");
  return Types{{a.dtype, {(groups * a.dim(1)).raw(), b.shape[1]}}};
}

OperandTraits EndsAreChecked(const Node& node, size_t index) {
  return index + 1 == node.operands.size() ? OperandTraits{GT_OPERAND_CHECKED} : OperandTraits();
}

OpDef Grouped(const char* name, size_t operands, decltype(OpDef::infer) infer,
              std::vector<AttrDef> attrs = {}) {
  return {.name = name,
          .min_operands = operands,
          .max_operands = operands,
          .attrs = std::move(attrs),
          .dtypes = DtypeClass::kFloat,
          .traits = GT_TRAIT_SUMS,
          .infer = infer,
          .operand = EndsAreChecked};
}

}  // namespace

std::vector<OpDef> GroupedOps() {
  return {
      Grouped("grouped_matmul", 3, InferGroupedMatmul, {Flag("transpose_b")}),
      Grouped("grouped_quantized_matmul", 4, InferGroupedQuantized,
              {{"bits", AttrType::kInt}, {"x_bits", AttrType::kInt, /*optional=*/true, 16}}),
      Grouped("grouped_outer", 3, InferGroupedOuter),
  };
}

}  // namespace geartrain::ops
