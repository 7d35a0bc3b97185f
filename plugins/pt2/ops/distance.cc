// Distances and similarities between vectors.
#include <cmath>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/product.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;

Tensor CosineSimilarity(Call& call, Tensor a, Tensor b) {
  const Shape shape = BroadcastShapes(a.WithRank(1).shape(), b.shape());
  const Ints axes = {call.Axis("dim", std::ssize(shape), 1)};
  const auto unit = [&](Tensor x) {
    const Tensor norm = VectorNorm(x.Broadcast(shape), 2, axes);
    // As in PyTorch, the gradient passes the lower limit.
    return x / Maximum(norm, call.Float("eps", 1e-8)).Detach(norm);
  };
  const Tensor first = unit(a);
  return (first * unit(b)).Reduce("sum", axes).Squeeze(axes);
}

Tensor Pairwise(Call& call, Tensor a, Tensor b) {
  const Tensor gap = a - b + call.Float("eps", 1e-6);
  const Tensor distance = RowNorms(gap, call.Float("p", 2));
  return call.Flag("keepdim") && gap.rank() > 0 ? distance.Unsqueeze(-1) : distance;
}

// As RowNorms, but with the gradient of cdist and pdist, which each of the widest gaps gets whole.
Tensor Distances(Tensor gaps, double order) {
  const Tensor distances = RowNorms(gaps, order);
  if (order == 0) return WithZeroSlope(distances, gaps);
  if (order != INFINITY) return distances;
  return WithPath(distances, [&] {
    return RowNorms(Where(Eq(Abs(gaps), distances.Unsqueeze(-1)), gaps, 0), 1);
  });
}

Tensor AllPairs(Call& call, Tensor a, Tensor b) {
  // PyTorch's numbers for when a Euclidean distance is computed by a matrix product.
  enum Mode { kForManyRows, kAlways };
  constexpr int64_t kFewRows = 25;
  const double order = call.Float("p", 2);
  const int64_t mode = call.Int("compute_mode", kForManyRows);
  const bool many = Max(a.dim(-2), b.dim(-2)).upper_bound() > kFewRows;
  if (order != 2 || !(mode == kAlways || (mode == kForManyRows && many))) {
    return Distances(a.Unsqueeze(-2) - b.Unsqueeze(-3), order);
  }
  // In float64, because the terms cancel for rows that are close.
  a = a.To(GT_F64);
  b = b.To(GT_F64);
  const Tensor left = (a * a).Reduce("sum", {a.rank() - 1});
  const Tensor right = (b * b).Reduce("sum", {b.rank() - 1}).Squeeze({b.rank() - 1}).Unsqueeze(-2);
  return RootOfSquares(Maximum(left + right - 2 * Matmul(a, b, /*transpose_b=*/true), 0));
}

Tensor DistinctPairs(Call& call, Tensor x) {
  const Dim count = x.dim(0);
  const Tensor pairs = TruePlacesFirst(x.Iota(0) < call.emitter().Iota(count))
                           .Narrow(0, 0, FloorDiv(count * (count - 1), 2));
  const Tensor first = x.Take(0, pairs / pairs.Size(count));
  return Distances(first - x.Take(0, Binary("rem", pairs, pairs.Size(count))), call.Float("p", 2));
}

Tensor Renormalize(Call& call, Tensor x) {
  const Ints others = OtherAxes({call.Axis("dim", x.rank())}, x.rank());
  return LimitNorm(x, call.Float("p", 2), others, call.Float("maxnorm", 0));
}

}  // namespace

Rows DistanceOps() {
  return {
      {"cosine_similarity", kFloat, CosineSimilarity},
      {"pairwise_distance", kFloat, Pairwise},
      {"cdist _cdist_forward", kFloat, AllPairs},
      {"pdist _pdist_forward", kFloat, DistinctPairs},
      {"dist", kFloat,
       [](Call& c, Tensor a, Tensor b) { return RowNorms((a - b).Flatten(), c.Float("p", 2)); }},
      {"renorm", kFloat, Renormalize},
  };
}

}  // namespace geartrain::pt2
