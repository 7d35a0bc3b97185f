// Diagonals, and matrices that are built from vectors or from other matrices.
#include <algorithm>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

Tensor EmbedDiagonal(Call& call, Tensor x, int64_t offset, int64_t first, int64_t second) {
  const Dim size = x.dim(-1) + Max(Dim(offset), 0 - Dim(offset));
  Shape shape = SizesOf(x, Span(0, x.rank() - 1));
  shape.insert(shape.begin() + std::min(first, second), size);
  shape.insert(shape.begin() + std::max(first, second), size);
  return Overwritten(call, x.Real(0).Broadcast(shape), DiagonalView(offset, first, second), x);
}

Tensor DiagEmbed(Call& call) {
  const Tensor x = call.Input();
  const int64_t first = call.Axis("dim1", x.rank() + 1, -2);
  const int64_t second = call.Axis("dim2", x.rank() + 1, -1);
  RefuseUnless(first != second, "a diagonal needs two different axes");
  return EmbedDiagonal(call, x, call.Int("offset", 0), first, second);
}

Tensor Diag(Call& call) {
  const Tensor x = call.Input();
  const int64_t offset = call.Int("diagonal", 0);
  return x.rank() == 1 ? EmbedDiagonal(call, x, offset, 0, 1) : Diagonal(x, offset, 0, 1);
}

Tensor FillDiagonal(Call& call) {
  const Tensor x = call.Input();
  Tensor row = x.Iota(0);
  // In a tall matrix, the diagonal may start again after a row's gap.
  if (call.Flag("wrap") && x.rank() == 2) row = Binary("rem", row, row.Size(x.dim(1) + 1));
  Tensor on = Eq(row, x.Iota(1));
  for (int64_t axis = 2; axis < x.rank(); ++axis) on = on & Eq(row, x.Iota(axis));
  return Where(on, call.Operand("fill_value", x.dtype()), x);
}

// Integers are summed and multiplied as int64.
Tensor Accumulable(Tensor x) { return IsFloat(x.dtype()) ? x : x.To(GT_I64); }

Tensor Trace(Call& call) {
  return Diagonal(Accumulable(call.Input()), 0, 0, 1).Reduce("sum", {0}).Reshape({});
}

Tensor BlockDiagonal(Call& call) {
  Tensors blocks = InCommonDtype(call.GetTensors("tensors"));
  Dim width = 0;
  for (const Tensor block : blocks) width = width + block.dim(-1);
  Dim left = 0;
  for (Tensor& block : blocks) {
    const Dim end = left + block.dim(-1);
    block = call.emitter().Op("pad", {block.WithRank(2), block.Real(0)},
                              {{"low", Shape{0, left}}, {"high", Shape{0, width - end}}});
    left = end;
  }
  return Concat(blocks, 0);
}

Tensor Kronecker(Call& call) {
  const int64_t rank = std::max(call.Get(0).rank(), call.Get(1).rank());
  const Tensors x = InCommonDtype({call.Get(0), call.Get(1)});
  Shape outer;
  Shape inner;
  Shape merged;
  for (int64_t axis = -rank; axis < 0; ++axis) {
    outer = Join(outer, {x[0].dim(axis), 1});
    inner = Join(inner, {1, x[1].dim(axis)});
    merged.push_back(x[0].dim(axis) * x[1].dim(axis));
  }
  return (x[0].Reshape(outer) * x[1].Reshape(inner)).Reshape(merged);
}

Tensor Vandermonde(Call& call) {
  const Tensor x = Accumulable(call.Input());
  const Dim count = call.Size("N", x.dim(-1));
  const Tensor factors = Where(Eq(call.emitter().Iota(count), 0), 1, x.Unsqueeze(-1));
  const Tensor powers = factors.Op("scan", {{"kind", "product"}, {"axis", x.rank()}});
  if (call.Flag("increasing", call.op() == "linalg_vander")) return powers;
  return powers.Op("reverse", {{"axes", Ints{x.rank()}}});
}

// A row for each way to take one element from each vector.
Tensor CartesianProduct(const Tensors& vectors) {
  Shape shape;
  for (const Tensor x : vectors) shape.push_back(x.dim(0));
  Tensors columns;
  for (const Tensor x : vectors) {
    columns.push_back(x.Along(std::ssize(columns), std::ssize(shape)).Broadcast(shape).Along(0, 2));
  }
  return Concat(columns, 1);
}

Tensor Cartesian(Call& call) {
  const Tensors vectors = call.GetTensors("tensors");
  return vectors.size() == 1 ? vectors[0] : CartesianProduct(vectors);
}

Tensor Combinations(Call& call) {
  const Tensor x = call.Input();
  const int64_t count = call.Int("r", 2);
  const bool repeats = call.Flag("with_replacement");
  RefuseUnless(count <= GT_MAX_RANK, "r is too large");
  if (count == 0) return x.Narrow(0, 0, 0);
  Tensor rising = call.emitter().Integer(GT_BOOL, 1).Broadcast(Shape(count, x.dim(0)));
  for (int64_t axis = 1; axis < count; ++axis) {
    rising = rising & (repeats ? rising.Iota(axis - 1) <= rising.Iota(axis)
                               : rising.Iota(axis - 1) < rising.Iota(axis));
  }
  return x.Take(0, Unravel(TruePlaces(call.tracer(), rising), rising.shape()));
}

Tensor TriangleIndices(Call& call) {
  call.IgnorePlacement();
  const Tensor row = call.emitter().Iota(call.Size("row"), 0, 2);
  const Tensor offset = call.emitter().Iota(call.Size("col")) - row;
  const Tensor limit = offset.Size(call.Size("offset", 0));
  const Tensor places =
      TruePlacesFirst(call.op() == "tril_indices" ? offset <= limit : offset >= limit);
  return Unravel(places.Narrow(0, 0, call.ResultType().shape.at(1)), offset.shape())
      .Permute({1, 0})
      .To(call.Dtype("dtype", GT_I64));
}

Tensor NonzeroStatic(Call& call) {
  const Tensor truth = call.Input().To(GT_BOOL);
  const Dim size = call.Size("size");
  const Tensor all = TruePlacesFirst(truth);
  const Tensor places = Concat({all, all.Real(0).Broadcast({size})}, 0).Narrow(0, 0, size);
  const Tensor coordinates = Unravel(places, truth.shape());
  const Tensor count = truth.Flatten().To(GT_I64).Reduce("sum", {0});
  return Where(coordinates.Iota(0) < count, coordinates, call.Operand("fill_value", GT_I64, -1));
}

}  // namespace

Rows MatrixOps() {
  return {
      {"diag", Diag},
      {"diag_embed", DiagEmbed},
      {"diagflat",
       [](Call& c) { return EmbedDiagonal(c, c.Input().Flatten(), c.Int("offset", 0), 0, 1); }},
      {"fill_diagonal", FillDiagonal},
      {"trace", Trace},
      {"block_diag", BlockDiagonal},
      {"kron", Kronecker},
      {"vander linalg_vander", Vandermonde},
      {"cartesian_prod", Cartesian},
      {"combinations", Combinations},
      {"tril_indices triu_indices", TriangleIndices},
      {"nonzero_static", NonzeroStatic},
  };
}

}  // namespace geartrain::pt2
