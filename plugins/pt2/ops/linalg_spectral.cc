// What follows from orthogonal factorizations: QR, singular values, eigenvalues and matrix norms.
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "plugins/pt2/ops/linalg.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"

namespace geartrain::pt2::linalg {
namespace {

Tensor Reflect(Tensor reflectors, Tensor scales, Tensor x, bool inverse = false) {
  return x.emitter().Op("reflect", {reflectors, scales, x}, {{"inverse", inverse}});
}

class Qr {
 public:
  explicit Qr(Tensor a) : results_(a.emitter().Create("qr", {a})) {}

  Tensor reflectors() const { return results_.at(0); }
  Tensor scales() const { return results_.at(1); }
  Tensor R() const { return UpperTriangle(reflectors()); }

  // Q, square if `complete`. Its leading columns are multiplied by `corner`, if there is one.
  Tensor Q(bool complete, Tensor corner = {}) const {
    const Tensor a = reflectors();
    Tensor x = IdentityLike(a, Height(a), complete ? Height(a) : scales().dim(-1));
    if (corner) {
      x = a.emitter().Op("update_slice", {x, corner},
                         {{"starts", Ints(a.rank(), 0)}, {"steps", Ints(a.rank(), 1)}});
    }
    return Reflect(a, scales(), x);
  }

 private:
  Tensors results_;
};

Results QrFactors(Call& call) {
  const std::string_view mode = call.Text("mode", call.Flag("some", true) ? "reduced" : "complete");
  RefuseUnless(mode == "reduced" || mode == "complete" || mode == "r", "the mode is unknown");
  const Qr qr(GetMatrices(call));
  if (mode != "complete") return {mode == "r" ? Omitted(qr.R()) : qr.Q(false), qr.R()};
  const Tensor a = qr.reflectors();
  return {qr.Q(true), a.Real(0).Broadcast(a.shape()).Overwrite(a.rank() - 2, 0, qr.R())};
}

Results Reflectors(Call& call) {
  const Qr qr(GetMatrices(call));
  return {qr.reflectors(), qr.scales()};
}

Tensor HouseholderProduct(Call& call) {
  const Tensor a = GetMatrices(call);
  return Reflect(a, call.Get(1), IdentityLike(a, Height(a), Width(a)));
}

Tensor MultiplyByQ(Call& call) {
  const bool right = !call.Flag("left", true);
  return TransposedIf(
      right, Reflect(GetMatrices(call), call.Get(1), TransposedIf(right, GetMatrices(call, 2)),
                     call.Flag("transpose") != right));
}

// a = u diag(values) v^T, in float64 so that the steps add no error that could pass for rank.
struct Spectrum {
  Tensor u;
  Tensor values;
  Tensor v;
};

// The values' gradient needs the vectors.
Attrs Wanted(Tensor a, bool vectors) {
  return {{"values_only", !vectors && !a.emitter().for_training()}};
}

// A QR factorization from each side leaves a square matrix, whichever size is the larger.
Spectrum SingularSpectrum(Tensor a, bool complete = false, bool vectors = true) {
  const Qr left(a.To(GT_F64));
  const Qr right(TransposedIf(true, left.R()));
  const Tensors svd =
      a.emitter().Create("svd", {TransposedIf(true, right.R())}, Wanted(a, vectors));
  // The values have a gradient even where QR has none, as for a diagonal matrix.
  const Tensor values = WithPath(svd.at(1), [&] {
    const Tensor stretched = MatrixProduct(a.To(GT_F64), right.Q(false, svd.at(2)).Detach());
    const Tensor path =
        ReduceLast(TransposedIf(true, Sloped(stretched, left.Q(false, svd.at(0)))), "sum");
    // At zero a value has a corner, as abs has, and its vectors' signs are arbitrary.
    return Where(svd.at(1) > svd.at(1).Reduce("sum", {a.rank() - 2}) * 0x1p-48, path, 0);
  });
  return {left.Q(complete, svd.at(0)), values, right.Q(complete, svd.at(2))};
}

// Reads the lower triangle only.
Spectrum SymmetricSpectrum(Tensor a, bool vectors = true) {
  const Tensors eigh = a.emitter().Create("eigh", {a.To(GT_F64)}, Wanted(a, vectors));
  return {eigh.at(1), eigh.at(0), eigh.at(1)};
}

Results Svd(Call& call) {
  RefuseUnless(!call.Has("driver"), "a driver is for CUDA only");
  const Tensor a = GetMatrices(call);
  const bool legacy = call.op() == "svd";
  const Spectrum svd = SingularSpectrum(
      a, legacy ? !call.Flag("some", true) : call.Flag("full_matrices", call.op() == "linalg_svd"),
      call.op() != "linalg_svdvals" && call.Flag("compute_uv", true));
  const Tensor values = svd.values.To(a.dtype());
  if (call.op() == "linalg_svdvals") return {values};
  if (call.Flag("compute_uv", true)) {
    return {svd.u.To(a.dtype()), values, TransposedIf(!legacy, svd.v.To(a.dtype()))};
  }
  const auto unused = [&](Dim size) {
    return legacy ? a.Real(0).Broadcast(Join(BatchOf(a), {size, size})) : Omitted(a);
  };
  return {unused(Height(a)), values, unused(Width(a))};
}

Results Eigh(Call& call) {
  const std::string_view triangle = call.Text("UPLO", "L");
  const bool upper = triangle == "U" || triangle == "u";
  RefuseUnless(upper || triangle == "L" || triangle == "l", "UPLO is neither L nor U");
  const Tensor a = GetMatrices(call);
  const Spectrum spectrum = SymmetricSpectrum(
      TransposedIf(upper, a), call.op() != "linalg_eigvalsh" && call.Flag("compute_v", true));
  const Tensor values = spectrum.values.To(a.dtype());
  if (call.op() == "linalg_eigvalsh") return {values};
  return {values, call.Flag("compute_v", true) ? spectrum.u.To(a.dtype()) : Omitted(a)};
}

// Of magnitudes along the last axis, and 0 if there are none.
Tensor LargestMagnitude(Tensor sizes) {
  const int64_t last = sizes.rank() - 1;
  const Tensor zero = sizes.Real(0).Broadcast(Join(SizesOf(sizes, Span(0, last)), {Dim(1)}));
  return ReduceLast(Concat({zero, sizes}, last), "max");
}

// Which values of the spectrum of `a` count as other than zero.
Tensor Significant(Call& call, Tensor a, Tensor values) {
  const Tensor absolute = call.Operand(call.Has("tol") ? "tol" : "atol", GT_F64, 0);
  Tensor relative;
  if (call.op() == "pinverse" || call.Has("rcond")) {
    relative = call.Operand("rcond", GT_F64, 1e-15);
  } else if (call.Has("tol") || call.Has("rtol")) {
    relative = call.Operand("rtol", GT_F64, 0);
  } else {
    const double epsilon = a.dtype() == GT_F64 ? std::numeric_limits<double>::epsilon()
                                               : std::numeric_limits<float>::epsilon();
    relative = Where(absolute > 0, 0, values.Size(Max(Height(a), Width(a))) * epsilon);
  }
  return Abs(values) > Maximum(absolute, relative * LargestMagnitude(Abs(values))).Unsqueeze(-1);
}

Spectrum ChosenSpectrum(Call& call, Tensor a) {
  return call.Flag("hermitian") ? SymmetricSpectrum(a) : SingularSpectrum(a);
}

Tensor MatrixRank(Call& call) {
  const Tensor a = GetMatrices(call);
  return ReduceLast(Significant(call, a, ChosenSpectrum(call, a).values).To(GT_I64), "sum");
}

// The change of a pseudo-inverse for a change `a` of its matrix. Unlike that of the singular
// vectors, it is finite where values repeat.
Tensor PseudoInversePath(Tensor a, const Spectrum& spectrum, Tensor inverted) {
  const auto flipped = [](Tensor x) { return TransposedIf(true, x); };
  const Tensor u = spectrum.u.Detach();
  const Tensor v = spectrum.v.Detach();
  const Tensor s = spectrum.values.Detach().Unsqueeze(-1);
  const Tensor f = inverted.Detach().Unsqueeze(-1);
  const Tensor from_left = MatrixProduct(flipped(u), a);
  const Tensor core = MatrixProduct(from_left, v);
  // The quotients have a limit, which counts unless exactly one of the two values is dropped.
  const Tensor mixed = Ne(Eq(f, 0), flipped(Eq(f, 0)));
  const Tensor stretch = Where(mixed, (f - flipped(f)) / (s - flipped(s)), -f * flipped(f));
  const Tensor turn = Where(mixed, (f + flipped(f)) / (s + flipped(s)), f * flipped(f));
  const Tensor within = (stretch * (flipped(core) + core) + turn * (flipped(core) - core)) * 0.5;
  const Tensor beyond_u = flipped(MatrixProduct(a, v) - MatrixProduct(u, core)) * f * f;
  const Tensor beyond_v = flipped((from_left - MatrixProduct(core, flipped(v))) * f * f);
  return MatrixProduct(MatrixProduct(v, within) + beyond_v, flipped(u)) +
         MatrixProduct(v, beyond_u);
}

Tensor PseudoInverse(Call& call) {
  const Tensor a = GetMatrices(call);
  const Spectrum spectrum = ChosenSpectrum(call, a);
  const Tensor inverted = Where(Significant(call, a, spectrum.values), 1 / spectrum.values, 0);
  const Tensor y =
      MatrixProduct(spectrum.v * inverted.Unsqueeze(-2), TransposedIf(true, spectrum.u));
  return WithPath(y, [&] { return PseudoInversePath(a.To(GT_F64), spectrum, inverted); })
      .To(a.dtype());
}

// A matrix norm has a name, or else a number.
struct Order {
  std::string_view name;
  double number = 2;
};

Order GetOrder(Call& call, const char* key, Order fallback) {
  if (!call.Has(key)) return fallback;
  // The overloads that take a name have "str" in theirs.
  const bool named = call.node().target.find("str") != std::string::npos;
  return named ? Order{.name = call.Text(key)} : Order{.number = call.Float(key, 0)};
}

Tensor NormOfMatrices(Tensor a, Order order) {
  const Ints axes = {a.rank() - 2, a.rank() - 1};
  if (order.name == "fro") return VectorNorm(a.Widen(), 2, axes).Squeeze(axes).To(a.dtype());
  if (order.name == "nuc") return ReduceLast(SingularSpectrum(a).values, "sum").To(a.dtype());
  const double size = std::abs(order.number);
  RefuseUnless(order.name.empty() && (size == 1 || size == 2 || std::isinf(size)),
               "this order is not a matrix norm");
  const Tensor parts =
      size == 2 ? SingularSpectrum(a).values : ReduceLast(TransposedIf(size == 1, Abs(a)), "sum");
  return (order.number > 0 ? LargestMagnitude(parts) : ReduceLast(parts, "min")).To(a.dtype());
}

Tensor NormInput(Call& call) { return call.Input().To(call.Dtype("dtype", call.Input().dtype())); }

Tensor MatrixNorm(Call& call) {
  const Tensor x = NormInput(call);
  Ints axes = call.Axes("dim", x.rank());
  if (axes.empty()) axes = Span(WrapAxis(-2, x.rank()), x.rank());
  RefuseUnless(axes.size() == 2, "a matrix needs two axes");
  const Order order = GetOrder(call, "ord", {.name = call.op() == "nuclear_norm" ? "nuc" : "fro"});
  const Tensor norms = NormOfMatrices(x.Permute(Join(OtherAxes(axes, x.rank()), axes)), order);
  Shape kept = x.shape();
  for (const int64_t axis : axes) kept[axis] = 1;
  return call.Flag("keepdim") ? norms.Reshape(kept) : norms;
}

// With an order, two axes are a matrix. Anything else is a vector.
Tensor VectorOrMatrixNorm(Call& call) {
  const Tensor x = NormInput(call);
  Ints axes = call.Axes("dim", call.Input().WithRank(1).rank());
  if (axes.empty() || x.rank() == 0) axes = Span(0, x.rank());
  if (call.Has("ord") && axes.size() == 2) return MatrixNorm(call);
  const Tensor norms = VectorNorm(x.Widen(), call.Float("ord", 2), axes).To(x.dtype());
  return call.Flag("keepdim") ? norms : norms.Squeeze(axes);
}

Tensor ConditionNumber(Call& call) {
  const Tensor a = GetMatrices(call);
  const Order order = GetOrder(call, "p", {});
  if (sdk::ElementCount(a.shape()) == 0) return a.Real(0).Broadcast(BatchOf(a));
  if (order.name.empty() && std::abs(order.number) == 2) {
    const Tensor values = SingularSpectrum(a).values;
    const Tensor ratio = ReduceLast(values, "max") / ReduceLast(values, "min");
    return (order.number > 0 ? ratio : 1 / ratio).To(a.dtype());
  }
  const Inversion inversion = Invert(a);
  const Tensor singular = Ne(inversion.info, 0);
  const Tensor inverse = Where(singular.Unsqueeze(-1).Unsqueeze(-1), 0, inversion.inverse);
  const Tensor product = NormOfMatrices(a, order) * NormOfMatrices(inverse, order);
  return Where(singular | IsNan(product), INFINITY, product);
}

}  // namespace

Rows SpectralRows() {
  return {
      {"qr linalg_qr", QrFactors},
      {"geqrf", Reflectors},
      {"orgqr linalg_householder_product", HouseholderProduct},
      {"ormqr", MultiplyByQ},
      {"svd linalg_svd _linalg_svd linalg_svdvals", Svd},
      {"linalg_eigh _linalg_eigh linalg_eigvalsh", Eigh},
      {"linalg_matrix_rank", MatrixRank},
      {"pinverse linalg_pinv", PseudoInverse},
      {"linalg_matrix_norm nuclear_norm", MatrixNorm},
      {"linalg_norm frobenius_norm", VectorOrMatrixNorm},
      {"linalg_cond", ConditionNumber},
      {"matrix_exp linalg_matrix_exp", [](Call& c) { return GetMatrices(c).Op("matrix_exp"); }},
  };
}

}  // namespace geartrain::pt2::linalg
