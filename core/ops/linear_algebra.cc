// The ops that factor matrices, or apply the factors. Leading axes are a batch, which operands
// share.
#include "core/ops/families.h"

namespace geartrain::ops {
namespace {

// The first operand, seen as a batch of matrices.
struct Matrices {
  Type With(const Shape& trailing) const {
    Type type = {dtype, batch};
    type.shape.insert(type.shape.end(), trailing.begin(), trailing.end());
    return type;
  }
  Dim diagonal() const { return Min(rows, columns); }

  gt_dtype dtype;
  Shape batch;
  Dim rows;
  Dim columns;
};

absl::StatusOr<Matrices> AnyMatrices(const Node& node) {
  const Type& a = node.operand_type(0);
  GT_REQUIRE(a.rank() >= 2, "the rank must be at least 2");
  return Matrices{a.dtype, Shape(a.shape.begin(), a.shape.end() - 2), a.dim(a.rank() - 2),
                  a.dim(a.rank() - 1)};
}

absl::StatusOr<Matrices> SquareMatrices(const Node& node) {
  GT_ASSIGN_OR_RETURN(Matrices a, AnyMatrices(node));
  GT_REQUIRE(MayEqual(a.rows, a.columns), "the matrices must be square");
  return a;
}

// The operand is `leading` followed by one axis of any size, which is returned.
absl::StatusOr<Dim> LastSize(const Node& node, size_t operand, Type leading) {
  const Type& type = node.operand_type(operand);
  const std::string wanted = leading.text();
  leading.shape.push_back(type.shape.empty() ? 0 : type.shape.back());
  GT_REQUIRE(MayEqual(type, leading), "operand ", operand, " must be ", wanted,
             " with one more axis");
  return Dim(type.shape.back());
}

absl::StatusOr<Types> InferSquare(const Node& node) {
  GT_RETURN_IF_ERROR(SquareMatrices(node).status());
  return Types{node.operand_type(0)};
}

absl::StatusOr<Types> InferLu(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Matrices a, AnyMatrices(node));
  return Types{node.operand_type(0), {GT_I64, a.With({a.diagonal().raw()}).shape}};
}

absl::StatusOr<Types> InferSwapRows(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Matrices a, AnyMatrices(node));
  GT_ASSIGN_OR_RETURN(const Dim swaps, LastSize(node, 1, {GT_I64, a.batch}));
  GT_REQUIRE(MayBeAtMost(swaps, a.rows), "there are more pivots than rows");
  return Types{node.operand_type(0)};
}

absl::StatusOr<Types> InferTriangularSolve(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Matrices a, SquareMatrices(node));
  GT_RETURN_IF_ERROR(LastSize(node, 1, a.With({a.rows.raw()})).status());
  return Types{node.operand_type(1)};
}

absl::StatusOr<Types> InferQr(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Matrices a, AnyMatrices(node));
  return Types{node.operand_type(0), a.With({a.diagonal().raw()})};
}

absl::StatusOr<Types> InferReflect(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Matrices a, AnyMatrices(node));
  GT_ASSIGN_OR_RETURN(const Dim count, LastSize(node, 1, a.With({})));
  GT_REQUIRE(MayBeAtMost(count, a.diagonal()), "there are more scales than reflectors");
  GT_RETURN_IF_ERROR(LastSize(node, 2, a.With({a.rows.raw()})).status());
  return Types{node.operand_type(2)};
}

absl::StatusOr<Types> InferSvd(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Matrices a, SquareMatrices(node));
  return Types{node.operand_type(0), a.With({a.rows.raw()}), node.operand_type(0)};
}

absl::StatusOr<Types> InferEigh(const Node& node) {
  GT_ASSIGN_OR_RETURN(const Matrices a, SquareMatrices(node));
  return Types{a.With({a.rows.raw()}), node.operand_type(0)};
}

void RelateBatch(const Node& node, IndexMap& map) {
  const std::string batch = Letters(node.operand_type(0).rank() - 2);
  for (std::string& labels : map.operands) labels.replace(0, batch.size(), batch);
  for (std::string& labels : map.results) labels.replace(0, batch.size(), batch);
}

// A pivot must be in range, and a matrix that is iterated on must be finite.
OperandTraits LastIsChecked(const Node& node, size_t index) {
  return index + 1 == node.operands.size() ? OperandTraits{GT_OPERAND_CHECKED, 0} : OperandTraits();
}

OpDef Batched(const char* name, size_t operands, decltype(OpDef::infer) infer,
              std::vector<AttrDef> attrs = {}, decltype(OpDef::operand) operand = nullptr) {
  return {.name = name,
          .min_operands = operands,
          .max_operands = operands,
          .attrs = std::move(attrs),
          .dtypes = DtypeClass::kFloat,
          .infer = infer,
          .relate = RelateBatch,
          .operand = operand};
}

}  // namespace

std::vector<OpDef> LinearAlgebraOps() {
  return {
      Batched("lu", 1, InferLu),
      Batched("swap_rows", 2, InferSwapRows, {Flag("inverse")}, LastIsChecked),
      Batched("cholesky", 1, InferSquare),
      Batched("triangular_solve", 2, InferTriangularSolve, {Flag("upper"), Flag("unit")}),
      Batched("qr", 1, InferQr),
      Batched("reflect", 3, InferReflect, {Flag("inverse")}),
      Batched("svd", 1, InferSvd, {Flag("values_only")}, LastIsChecked),
      Batched("eigh", 1, InferEigh, {Flag("values_only")}, LastIsChecked),
      Batched("matrix_exp", 1, InferSquare),
  };
}

}  // namespace geartrain::ops
