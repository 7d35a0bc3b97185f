// Solvers and factorizations. Those of a symmetric matrix give a symmetric gradient, as in PyTorch.
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

// A factorization that is written out takes some tens of nodes for each column.
constexpr int64_t kMostColumns = 1024;

Tensor Transposed(Tensor a) {
  return a.Permute(Join(Span(0, a.rank() - 2), {a.rank() - 1, a.rank() - 2}));
}
Tensor Times(Tensor a, Tensor b) { return a.emitter().Op("matmul", {a, b}); }
Tensor RowOf(Tensor a) { return a.Iota(a.rank() - 2); }
Tensor ColumnOf(Tensor a) { return a.Iota(a.rank() - 1); }
Tensor Skew(Tensor a) { return a - Transposed(a); }

Tensor Solve(Tensor a, Tensor b, bool upper, bool unit = false) {
  return a.emitter().Op("triangular_solve", {a, b}, {{"upper", upper}, {"unit", unit}});
}

void TriangularSolve(const Step& step) {
  const bool upper = step.node().GetFlag("upper");
  const bool unit = step.node().GetFlag("unit");
  const Tensor a = step.x();
  const Tensor of_b = Solve(Transposed(a), step.gradient(), !upper, unit);
  step.Give(1, [&] { return of_b; });
  step.Give(0, [&] {
    const Tensor beyond = upper ? ColumnOf(a) - RowOf(a) : RowOf(a) - ColumnOf(a);
    return Where(beyond >= (unit ? 1 : 0), -Times(of_b, Transposed(step.y())), 0);
  });
}

void Cholesky(const Step& step) {
  const Tensor upper = Transposed(step.y());
  const Tensor product = Times(upper, step.gradient());
  const Tensor half = Where(RowOf(upper) >= ColumnOf(upper), product, Transposed(product)) * 0.5;
  step.Give(0, [&] { return Solve(upper, Transposed(Solve(upper, half, true)), true); });
}

void SwapRows(const Step& step) {
  step.Give(0, [&] {
    return step.emitter().Op("swap_rows", {step.gradient(), step.x(1)},
                             {{"inverse", !step.node().GetFlag("inverse")}});
  });
}

// The values' gradient on the diagonal, and elsewhere `turn` over the gaps. Where nothing turns,
// values that repeat do no harm.
Tensor InOwnBasis(Tensor of_values, Tensor turn, Tensor values) {
  const Tensor gaps = values.Unsqueeze(-2) - values.Unsqueeze(-1);
  return Where(Eq(RowOf(turn), ColumnOf(turn)), of_values.Unsqueeze(-1),
               Where(Eq(turn, 0), 0, turn / gaps));
}

void Eigh(const Step& step) {
  const Tensor vectors = step.y(1);
  const Tensor turn = Skew(Times(Transposed(vectors), step.gradient(1))) * 0.5;
  const Tensor inner = InOwnBasis(step.gradient(0), turn, step.y(0));
  step.Give(0, [&] { return Times(Times(vectors, inner), Transposed(vectors)); });
}

void Svd(const Step& step) {
  const Tensor values = step.y(1);
  const auto turn_of = [&](size_t i) {
    return Skew(Times(Transposed(step.y(i)), step.gradient(i)));
  };
  const Tensor turn = turn_of(0) * values.Unsqueeze(-2) + values.Unsqueeze(-1) * turn_of(2);
  const Tensor inner = InOwnBasis(step.gradient(1), turn, values * values);
  step.Give(0, [&] { return Times(Times(step.y(0), inner), Transposed(step.y(2))); });
}

// The derivative in a direction is a block of the exponential of a matrix of twice the size.
void MatrixExp(const Step& step) {
  const Tensor a = Transposed(step.x());
  const int64_t rows = a.rank() - 2;
  const Tensor blocks =
      Concat({Concat({a, step.gradient()}, rows + 1), Concat({ZerosLike(a), a}, rows + 1)}, rows);
  const Dim size = a.dim(-1);
  step.Give(0, [&] {
    return blocks.Op("matrix_exp").Narrow(rows, 0, size).Narrow(rows + 1, size, size);
  });
}

// The remaining ops are written out a column at a time, and that is differentiated.

int64_t StepCount(Dim count) {
  RefuseUnless(Fixed(count) <= kMostColumns, "it has more than 1,024 columns");
  return count.raw();
}

Tensor Column(Tensor a, int64_t index) { return a.Narrow(a.rank() - 1, index, 1); }
Tensor Row(Tensor a, int64_t index) { return a.Narrow(a.rank() - 2, index, 1); }
Tensor Index(Tensor a, int64_t index) { return a.emitter().Integer(GT_I64, index); }

Tensors Eliminate(const Step& step) {
  Tensor a = step.emitter().Op("swap_rows", {step.x(), step.y(1)});
  for (int64_t k = 0; k < StepCount(step.y(1).dim(-1)); ++k) {
    const Tensor below = RowOf(a) > Index(a, k);
    const Tensor factors = Where(below, Column(a, k) / Row(Column(a, k), k), 0);
    a = Where(ColumnOf(a) > Index(a, k), a - factors * Row(a, k),
              Where(below & Eq(ColumnOf(a), Index(a, k)), factors, a));
  }
  return {a};
}

// Applies reflector k, whose part below the diagonal is in `column`.
Tensor Reflected(Tensor b, Tensor column, Tensor scale, int64_t k) {
  const Tensor row = RowOf(column);
  const Tensor v = Where(row > Index(b, k), column, Eq(row, Index(b, k)).To(b.dtype()));
  return b - v * scale * Times(Transposed(v), b);
}

Tensors Reflect(const Step& step) {
  const int64_t count = StepCount(step.x(1).dim(-1));
  Tensor b = step.x(2);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t k = step.node().GetFlag("inverse") ? i : count - 1 - i;
    b = Reflected(b, Column(step.x(), k), Column(step.x(1).Unsqueeze(-2), k), k);
  }
  return {b};
}

Tensors Triangularize(const Step& step) {
  Tensor a = step.x();
  const int64_t rows = a.rank() - 2;
  Tensor scales = ZerosLike(step.y(1)).Unsqueeze(-2);
  // The last row of a wide matrix needs no reflection.
  for (int64_t k = 0; k < StepCount(Min(a.dim(-1), a.dim(-2) - 1)); ++k) {
    const Tensor below = RowOf(a) > Index(a, k);
    const Tensor tail = Where(below, Column(a, k), 0);
    const Tensor head = Row(Column(a, k), k);
    const Tensor rest = (tail * tail).Reduce("sum", {rows});
    step.emitter().Create(
        "assert", {Ne(rest, 0)},
        {{"message", "qr has no gradient where a column is already zero below the diagonal"}});
    const Tensor length = Sqrt(head * head + rest);
    const Tensor diagonal = Where(head < 0, length, -length);
    const Tensor scale = (diagonal - head) / diagonal;
    const Tensor reflector = tail / (head - diagonal);
    a = Where(
        ColumnOf(a) < Index(a, k), a,
        Where(below & Eq(ColumnOf(a), Index(a, k)), reflector, Reflected(a, reflector, scale, k)));
    scales = scales.Overwrite(rows + 1, k, scale);
  }
  return {a, scales.Squeeze({rows})};
}

template <Tensors (*kWriteOut)(const Step&)>
void WrittenOut(const Step& step) {
  step.Through([&] { return kWriteOut(step); });
}

}  // namespace

Rules LinearAlgebraRules() {
  return {{"triangular_solve", TriangularSolve},
          {"cholesky", Cholesky},
          {"swap_rows", SwapRows},
          {"eigh", Eigh},
          {"svd", Svd},
          {"matrix_exp", MatrixExp},
          {"lu", WrittenOut<Eliminate>},
          {"reflect", WrittenOut<Reflect>},
          {"qr", WrittenOut<Triangularize>}};
}

}  // namespace geartrain::autodiff
