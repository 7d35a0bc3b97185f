// What follows from the LU and Cholesky factorizations: solutions, inverses and determinants.
#include <cmath>
#include <cstdint>
#include <string>

#include "plugins/pt2/ops/linalg.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"

namespace geartrain::pt2::linalg {
namespace {

constexpr char kSingular[] = "the matrix is singular";

Tensor MainDiagonal(Tensor a) { return Diagonal(a, 0, a.rank() - 2, a.rank() - 1); }

Tensor WithBatch(Tensor a, const Shape& batch) {
  return a.Broadcast(Join(batch, {Height(a), Width(a)}));
}

// PyTorch's `info`: the place of the first fault along the last axis, counted from 1, or else 0.
Tensor FirstFault(Tensor faults) {
  const Tensor seen = faults.Op("scan", {{"kind", "max"}, {"axis", faults.rank() - 1}});
  const Tensor count = ReduceLast(seen.To(GT_I32), "sum");
  return Where(Eq(count, 0), 0, count.Size(faults.dim(-1) + 1) - count);
}

Tensor FirstZeroOnDiagonal(Tensor a) { return FirstFault(Eq(MainDiagonal(a), 0)); }

void FailOnFault(Tensor info, const std::string& message) {
  Eq(info, 0).Op("assert", {{"message", message}});
}

// An operator's _ex form also returns `info`, and fails only if asked to.
Results Report(Call& call, Results results, Tensor info, const char* message) {
  const bool extended = call.op().ends_with("_ex");
  if (!extended || call.Flag("check_errors")) FailOnFault(info, message);
  if (extended) results.emplace_back(info);
  return results;
}

Tensor Substitute(Tensor a, Tensor b, bool upper, bool unit = false) {
  const Shape batch = BroadcastShapes(BatchOf(a), BatchOf(b));
  return a.emitter().Op("triangular_solve", {WithBatch(a, batch), WithBatch(b, batch)},
                        {{"upper", upper}, {"unit", unit}});
}

class Lu {
 public:
  explicit Lu(Tensor a) {
    const Tensors results = a.emitter().Create("lu", {a});
    factors_ = results.at(0);
    swaps_ = results.at(1);
  }
  // PyTorch counts pivots from 1.
  Lu(Tensor factors, Tensor pivots) : factors_(factors), swaps_(pivots.To(GT_I64) - 1) {}

  Tensor factors() const { return factors_; }
  Tensor pivots() const { return (swaps_ + 1).To(GT_I32); }
  Tensor info() const { return FirstZeroOnDiagonal(factors_); }

  // The determinant of the permutation.
  Tensor Parity() const {
    const Tensor stays = Eq(swaps_, swaps_.Iota(swaps_.rank() - 1));
    return ReduceLast(Where(stays, factors_.Real(1), -1), "product");
  }

  Tensor Determinant() const { return Parity() * ReduceLast(MainDiagonal(factors_), "product"); }

  // The determinant times the transposed inverse. That is continuous in the matrix, so a singular
  // one is moved by less than its rounding.
  Tensor Cofactors() const {
    const Tensor wide = factors_.To(GT_F64);
    const int64_t row = wide.rank() - 2;
    const Tensor size = Abs(UpperTriangle(wide)).Reduce("mean", {row, row + 1});
    const Tensor zero_pivot = Eq(wide.Iota(row), wide.Iota(row + 1)) & Eq(wide, 0);
    const Lu moved(Where(zero_pivot, Where(Eq(size, 0), 1, size) * 0x1p-40, wide), pivots());
    const Tensor inverse = moved.Solve(IdentityLike(wide, Height(wide), Width(wide)), true);
    return (moved.Determinant().Unsqueeze(-1).Unsqueeze(-1) * inverse).To(factors_.dtype());
  }

  Tensor Permutation() const {
    return Swap(IdentityLike(factors_, Height(factors_), Height(factors_)), /*inverse=*/true);
  }

  Tensor Lower() const {
    const int64_t column = factors_.rank() - 1;
    const Tensor left = factors_.Narrow(column, 0, Min(Height(factors_), Width(factors_)));
    return Where(left.Iota(column) < left.Iota(column - 1), left,
                 IdentityLike(left, Height(left), Width(left)));
  }

  // The x of a x = b, where a is the factored matrix or its transpose.
  Tensor Solve(Tensor b, bool transposed = false) const {
    const Tensor a = TransposedIf(transposed, factors_);
    const Tensor halfway =
        Substitute(a, transposed ? b : Swap(b, false), /*upper=*/false, /*unit=*/!transposed);
    const Tensor x = Substitute(a, halfway, /*upper=*/true, /*unit=*/transposed);
    return transposed ? Swap(x, true) : x;
  }

 private:
  Tensor Swap(Tensor b, bool inverse) const {
    const Shape batch = BroadcastShapes(BatchOf(factors_), BatchOf(b));
    const Tensor swaps = swaps_.Broadcast(Join(batch, {swaps_.dim(-1)}));
    return b.emitter().Op("swap_rows", {WithBatch(b, batch), swaps}, {{"inverse", inverse}});
  }

  Tensor factors_;
  Tensor swaps_;
};

Lu PivotedLu(Call& call) {
  RefuseUnless(call.Flag("pivot", true), "LU without pivoting is not supported");
  return Lu(GetMatrices(call));
}

Results LuFactor(Call& call) {
  const Lu lu = PivotedLu(call);
  return Report(call, {lu.factors(), lu.pivots()}, lu.info(), kSingular);
}

Results LuWithInfo(Call& call) {
  call.Ignore({"check_errors"});  // So does PyTorch.
  const Lu lu = PivotedLu(call);
  return {lu.factors(), lu.pivots(), lu.info()};
}

Results Unpack(const Lu& lu, bool data, bool pivots) {
  const Tensor omitted = Omitted(lu.factors());
  return {pivots ? lu.Permutation() : omitted, data ? lu.Lower() : omitted,
          data ? UpperTriangle(lu.factors()) : omitted};
}

Results LuUnpack(Call& call) {
  return Unpack(Lu(GetMatrices(call), call.Get(1)), call.Flag("unpack_data", true),
                call.Flag("unpack_pivots", true));
}

// x a = b is the transpose of a problem with x on the right.
Tensor SolveOnSide(Call& call, const Lu& lu, Tensor b) {
  const bool right = !call.Flag("left", true);
  return TransposedIf(right, lu.Solve(TransposedIf(right, b), call.Flag("adjoint") != right));
}

Tensor LuSolve(Call& call) {
  const int first = call.op() == "lu_solve" ? 1 : 0;
  const Lu lu(GetMatrices(call, first), call.Get(first + 1));
  return SolveOnSide(call, lu, GetMatrices(call, first == 1 ? 0 : 2));
}

Results Solve(Call& call) {
  const Tensor a = GetMatrices(call);
  const Tensor b = call.Get(1);
  const Lu lu(a);
  const bool vectors = b.rank() == 1 || b.shape() == Join(BatchOf(a), {Height(a)});
  const Tensor x = SolveOnSide(call, lu, vectors ? b.Unsqueeze(-1) : GetMatrices(call, 1));
  Results results = {vectors ? x.Squeeze({x.rank() - 1}) : x};
  if (call.op().starts_with("_")) results = Join(results, {lu.factors(), lu.pivots()});
  return Report(call, results, lu.info(), kSingular);
}

Results Inverse(Call& call) {
  const Inversion inversion = Invert(GetMatrices(call));
  return Report(call, {inversion.inverse}, inversion.info, kSingular);
}

Tensor CheckedInverse(Tensor a) {
  const Inversion inversion = Invert(a);
  FailOnFault(inversion.info, kSingular);
  return inversion.inverse;
}

Tensor TensorInverse(Call& call) {
  const Tensor a = call.Input();
  const int64_t split = call.Int("ind", 2);
  RefuseUnless(split > 0 && split <= a.rank(), "ind is out of range");
  const Shape front = SizesOf(a, Span(0, split));
  const Shape back = SizesOf(a, Span(split, a.rank()));
  return CheckedInverse(a.Reshape({sdk::ElementCount(front), sdk::ElementCount(back)}))
      .Reshape(Join(back, front));
}

Tensor TensorSolve(Call& call) {
  const Tensor given = call.Input();
  const Ints last = call.Axes("dims", given.rank());
  const Tensor a = given.Permute(Join(OtherAxes(last, given.rank()), last));
  const Tensor b = call.Get(1);
  const Dim size = sdk::ElementCount(b.shape());
  const Lu lu(a.Reshape({size, size}));
  FailOnFault(lu.info(), kSingular);
  return lu.Solve(b.Reshape({size, 1})).Reshape(SizesOf(a, Span(b.rank(), a.rank())));
}

Results Determinant(Call& call) {
  const Tensor a = GetMatrices(call);
  const Lu lu(a);
  const Results factors =
      call.op().starts_with("_") ? Results{lu.factors(), lu.pivots()} : Results{};
  if (!call.op().ends_with("logdet")) {
    const auto path = [&] {
      return ReduceLast(ReduceLast(Sloped(a, lu.Cofactors()), "sum"), "sum");
    };
    return Join({WithPath(lu.Determinant(), path)}, factors);
  }
  const Tensor diagonal = MainDiagonal(lu.factors());
  const Tensor sign = lu.Parity() * ReduceLast(diagonal.Op("sign"), "product");
  const Tensor logarithm = ReduceLast(Log(Abs(diagonal)), "sum");
  if (call.op() == "logdet") return {Where(sign < 0, NAN, logarithm)};
  return Join({sign, logarithm}, factors);
}

Tensor MatrixPower(Call& call) {
  const Tensor a = GetMatrices(call);
  const int64_t exponent = call.Int("n");
  if (exponent == 0) return WithZeroSlope(IdentityLike(a, Height(a), Width(a)), a);
  Tensor square = exponent < 0 ? CheckedInverse(a) : a;
  // The order of the products is PyTorch's, which shows in half precision.
  if (exponent == 3) return MatrixProduct(MatrixProduct(a, a), a);
  Tensor power;
  for (int64_t rest = exponent; rest != 0; rest /= 2) {
    if (rest != exponent) square = MatrixProduct(square, square);
    if (rest % 2 != 0) power = power ? MatrixProduct(power, square) : square;
  }
  return power;
}

Tensor SolveTriangular(Call& call) {
  const bool right = !call.Flag("left", true);
  const Tensor x =
      Substitute(TransposedIf(right, GetMatrices(call)), TransposedIf(right, GetMatrices(call, 1)),
                 call.Flag("upper") != right, call.Flag("unitriangular"));
  return TransposedIf(right, x);
}

Results LegacySolveTriangular(Call& call) {
  const Tensor a = GetMatrices(call, 1);
  const bool transposed = call.Flag("transpose");
  const Tensor x = Substitute(TransposedIf(transposed, a), GetMatrices(call),
                              call.Flag("upper", true) != transposed, call.Flag("unitriangular"));
  return {x, WithBatch(a, BatchOf(x))};
}

Results Cholesky(Call& call) {
  const bool upper = call.Flag("upper");
  const Tensor lower = TransposedIf(upper, GetMatrices(call)).Op("cholesky");
  return Report(call, {TransposedIf(upper, lower)}, FirstFault(~(MainDiagonal(lower) > 0)),
                "the matrix is not positive definite");
}

Tensor SolveWithCholesky(Call& call, Tensor factor, Tensor b) {
  const bool upper = call.Flag("upper");
  const Tensor halfway = Substitute(TransposedIf(upper, factor), b, /*upper=*/false);
  return Substitute(TransposedIf(!upper, factor), halfway, /*upper=*/true);
}

Tensor CholeskyInverse(Call& call) {
  const Tensor factor = GetMatrices(call);
  FailOnFault(FirstZeroOnDiagonal(factor), kSingular);
  return SolveWithCholesky(call, factor, IdentityLike(factor, Height(factor), Width(factor)));
}

Results CheckErrors(Call& call) {
  call.Ignore({"is_matrix"});  // It only words PyTorch's message.
  FailOnFault(call.Input(), std::string(call.Text(1)) + " could not factor the matrix");
  return {};
}

}  // namespace

Inversion Invert(Tensor a) {
  const Lu lu(a);
  return {lu.Solve(IdentityLike(a, Height(a), Width(a))), lu.info()};
}

Rows SolverRows() {
  return {
      {"linalg_lu_factor linalg_lu_factor_ex", LuFactor},
      {"_lu_with_info", LuWithInfo},
      {"linalg_lu", [](Call& c) { return Unpack(PivotedLu(c), true, true); }},
      {"lu_unpack", LuUnpack},
      {"linalg_lu_solve lu_solve", LuSolve},
      {"linalg_solve linalg_solve_ex _linalg_solve_ex", Solve},
      {"linalg_inv linalg_inv_ex inverse", Inverse},
      {"linalg_tensorinv", TensorInverse},
      {"linalg_tensorsolve", TensorSolve},
      {"det linalg_det _linalg_det logdet slogdet linalg_slogdet _linalg_slogdet", Determinant},
      {"matrix_power linalg_matrix_power", MatrixPower},
      {"linalg_solve_triangular", SolveTriangular},
      {"triangular_solve", LegacySolveTriangular},
      {"cholesky linalg_cholesky linalg_cholesky_ex", Cholesky},
      {"cholesky_solve",
       [](Call& c) { return SolveWithCholesky(c, GetMatrices(c, 1), GetMatrices(c)); }},
      {"cholesky_inverse", CholeskyInverse},
      {"_linalg_check_errors", CheckErrors},
  };
}

}  // namespace geartrain::pt2::linalg
