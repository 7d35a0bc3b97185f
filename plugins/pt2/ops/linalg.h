// What the translations of torch.linalg share. A tensor here is a batch of matrices.
#ifndef PLUGINS_PT2_OPS_LINALG_H_
#define PLUGINS_PT2_OPS_LINALG_H_

#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2::linalg {

// Refuses an argument of lower rank than a matrix.
Tensor GetMatrices(Call& call, Key key = 0);
inline Dim Height(Tensor a) { return a.dim(-2); }
inline Dim Width(Tensor a) { return a.dim(-1); }
Shape BatchOf(Tensor a);
Tensor TransposedIf(bool condition, Tensor a);
Tensor MatrixProduct(Tensor a, Tensor b);
// Ones on the diagonal, with the dtype and batch of `like`.
Tensor IdentityLike(Tensor like, Dim rows, Dim columns);
// The rows of `a` that meet its diagonal, with zeros below that.
Tensor UpperTriangle(Tensor a);
// Reduces the last axis away.
Tensor ReduceLast(Tensor x, const char* kind);
// What PyTorch returns in place of a result that was not asked for.
Tensor Omitted(Tensor like);

// The inverses, and for each PyTorch's `info`, which is 0 unless the matrix is singular.
struct Inversion {
  Tensor inverse;
  Tensor info;
};
Inversion Invert(Tensor a);

Rows SolverRows();
Rows SpectralRows();

}  // namespace geartrain::pt2::linalg

#endif  // PLUGINS_PT2_OPS_LINALG_H_
