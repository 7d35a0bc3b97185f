#include "plugins/pt2/ops/linalg.h"

#include <cstdint>

namespace geartrain::pt2 {
namespace linalg {

Tensor GetMatrices(Call& call, Key key) {
  const Tensor a = call.Get(key);
  RefuseUnless(a.rank() >= 2, "a matrix needs two axes");
  return a;
}

Shape BatchOf(Tensor a) { return SizesOf(a, Span(0, a.rank() - 2)); }

Tensor TransposedIf(bool condition, Tensor a) {
  const int64_t row = a.rank() - 2;
  return condition ? a.Permute(Join(Span(0, row), {row + 1, row})) : a;
}

Tensor MatrixProduct(Tensor a, Tensor b) { return a.emitter().Op("matmul", {a, b}); }

Tensor IdentityLike(Tensor like, Dim rows, Dim columns) {
  Emitter& emitter = like.emitter();
  const Tensor diagonal = Eq(emitter.Iota(rows, 0, 2), emitter.Iota(columns, 1, 2));
  return diagonal.To(like.dtype()).Broadcast(Join(BatchOf(like), {rows, columns}));
}

Tensor UpperTriangle(Tensor a) {
  const int64_t row = a.rank() - 2;
  const Tensor top = a.Narrow(row, 0, Min(Height(a), Width(a)));
  return Where(top.Iota(row) <= top.Iota(row + 1), top, 0);
}

Tensor ReduceLast(Tensor x, const char* kind) {
  return x.Reduce(kind, {x.rank() - 1}).Squeeze({x.rank() - 1});
}

Tensor Omitted(Tensor like) { return like.Real(0).Broadcast({Dim(0)}); }

}  // namespace linalg

Rows LinalgOps() { return Join(linalg::SolverRows(), linalg::SpectralRows()); }

}  // namespace geartrain::pt2
