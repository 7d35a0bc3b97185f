// Histograms.
#include <vector>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

struct Interval {
  static Interval Of(Tensor x) {
    if (x.dim(0) == 0) return {x.Real(0), x.Real(1)};
    return {x.Reduce("min", {0}).Reshape({}), x.Reduce("max", {0}).Reshape({})};
  }

  // A range of one value gets a margin on both sides.
  Interval Opened(double margin) const {
    const Tensor closed = Eq(low, high);
    return {Where(closed, low - margin, low), Where(closed, high + margin, high)};
  }

  Tensor Holds(Tensor x) const { return (x >= low) & (x <= high); }

  Tensor low;
  Tensor high;
};

// Adds up the weights of the elements that are `inside`. Float64 keeps large counts exact.
Tensor Tally(Tensor bin, Tensor inside, Tensor weight, Dim count) {
  const Tensor amounts = Where(inside, weight.To(GT_F64), 0);
  return ScatterSlices(amounts.Real(0).Broadcast({count}), 0, Where(inside, bin, 0), amounts,
                       "sum");
}

Tensor EqualBins(Call& call) {
  const Tensor x = call.Input().Flatten();
  const Dim count = call.Size("bins", 100);
  const double low = call.Float("min", 0);
  const double high = call.Float("max", 0);
  const Interval range =
      (low == high ? Interval::Of(x) : Interval{x.Real(low), x.Real(high)}).Opened(1);
  const Tensor bin = ((x - range.low) * x.Size(count) / (range.high - range.low)).To(GT_I64);
  return Tally(Minimum(bin, bin.Size(count - 1)), range.Holds(x), x.Real(1), count).To(x.dtype());
}

// The edges of the bins along each of the coordinates.
Tensors ReadEdges(Call& call, const Tensors& coordinates) {
  if (call.IsTensor("bins")) return {call.Get("bins")};
  if (call.node().target.ends_with("TensorList_bins")) {
    call.Ignore({"range"});  // As PyTorch does, when the edges are given.
    return call.GetTensors("bins");
  }
  const Shape counts = call.PerAxis("bins", std::ssize(coordinates), Shape{100});
  const std::vector<Scalar> bounds = call.Scalars("range");
  Tensors edges;
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const Tensor x = coordinates[i];
    const auto bound = [&](size_t side) { return x.Real(bounds.at(2 * i + side).ToDouble()); };
    const Interval range =
        (bounds.empty() ? Interval::Of(x) : Interval{bound(0), bound(1)}).Opened(0.5);
    edges.push_back(EvenlySpaced(range.low, range.high, counts[i] + 1));
  }
  return edges;
}

Results Histogram(Call& call) {
  const Tensor x = call.op() == "histogram" ? call.Input().Unsqueeze(-1) : call.Input();
  const int64_t rank = Fixed(x.dim(-1));
  RefuseUnless(rank <= GT_MAX_RANK, "the histogram has too many axes");
  Tensors coordinates;
  for (int64_t i = 0; i < rank; ++i) coordinates.push_back(x.Narrow(x.rank() - 1, i, 1).Flatten());
  const Tensors edges = ReadEdges(call, coordinates);

  Tensor bin = call.emitter().Integer(GT_I64, 0);
  Tensor inside = call.emitter().Integer(GT_BOOL, 1);
  Tensor volume = call.emitter().Real(GT_F64, 1);
  for (int64_t i = 0; i < rank; ++i) {
    const Tensor line = edges.at(i);
    const Dim count = line.dim(0) - 1;
    const Tensor passed = SearchSorted(line, coordinates[i], /*right=*/true);
    bin = bin * bin.Size(count) + Minimum(passed, bin.Size(count)) - 1;
    inside =
        inside & Interval{line.Narrow(0, 0, 1), line.Narrow(0, count, 1)}.Holds(coordinates[i]);
    volume =
        volume.Unsqueeze(-1) * (line.Narrow(0, 1, count) - line.Narrow(0, 0, count)).To(GT_F64);
  }
  const Tensor weight = call.Operand("weight", GT_F64, 1).Flatten();
  const Tensor flat = Tally(bin, inside, weight, sdk::ElementCount(volume.shape()));
  Tensor y = flat.Reshape(volume.shape());
  if (call.Flag("density")) y = y / flat.Reduce("sum", {0}) / volume;
  Results results = {y.To(x.dtype())};
  results.insert(results.end(), edges.begin(), edges.end());
  return results;
}

}  // namespace

Rows HistogramOps() { return {{"histc", EqualBins}, {"histogram histogramdd", Histogram}}; }

}  // namespace geartrain::pt2
