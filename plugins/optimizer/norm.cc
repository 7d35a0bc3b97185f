#include "plugins/optimizer/norm.h"

#include <cmath>
#include <map>
#include <set>
#include <string>

namespace geartrain::optimizer {
namespace {

// Beside the plain sum of squares there is one of scaled elements, which is used only where the
// plain one overflows. Small elements do not count there, and are raised to `floor` so that their
// squares are not denormal, which is slow. It is no `case`, since an accelerator would then wait
// for the host in every step.
struct Scaling {
  explicit Scaling(gt_dtype dtype)
      : factor(dtype == GT_F64 ? 0x1p-600 : 0x1p-80), floor(dtype == GT_F64 ? 0x1p100 : 0x1p20) {}

  Tensor Apply(Tensor x) const { return Maximum(Abs(x), floor) * factor; }
  // Takes float64.
  Tensor Norm(Tensor plain, Tensor scaled) const {
    return Where(plain < INFINITY, Sqrt(plain), Sqrt(scaled) / factor);
  }

  double factor;
  double floor;
};

Tensor SumOfSquares(Tensor x) { return (x * x).Reduce("sum", Span(0, x.rank())).Reshape({1}); }

// By how much fewer than all ranks hold the same piece of a weight, where they are fewer.
std::map<std::string, double, std::less<>> CountPieces(sdk::Context context) {
  std::map<std::string, double, std::less<>> pieces;
  for (const sdk::record::Cut& cut : context.Read<sdk::record::Cut>())
    pieces.try_emplace(cut.state, 1).first->second *= static_cast<double>(cut.ranks);
  const auto stages = static_cast<double>(context.config().Get<int64_t>("pp_size"));
  std::set<std::string> seen;
  for (const auto& [weight, holders] : context.Read<sdk::record::WeightStages>()) {
    if (seen.insert(weight).second)
      pieces.try_emplace(weight, 1).first->second *= stages / static_cast<double>(holders.size());
  }
  return pieces;
}

}  // namespace

Tensor GradientNorm(Emitter& emitter, sdk::Context context,
                    const std::vector<Gradient>& gradients) {
  const auto pieces = CountPieces(context);
  Tensors norms;
  Tensors shares;  // A piece that several ranks hold counts once.
  for (const gt_dtype dtype : {GT_F32, GT_F64}) {
    const Scaling scaling(dtype);
    Tensors plain;
    Tensors scaled;
    for (const Gradient& gradient : gradients) {
      if ((gradient.value.dtype() == GT_F64) != (dtype == GT_F64)) continue;
      plain.push_back(SumOfSquares(gradient.value.Widen()));
      scaled.push_back(SumOfSquares(scaling.Apply(gradient.value.Widen())));
      if (pieces.empty()) continue;
      const double count = pieces.contains(gradient.name) ? pieces.at(gradient.name) : 1;
      const double share = std::sqrt(count / context.rank_count());
      shares.push_back(emitter.Real(GT_F64, share).Reshape({1}));
    }
    if (!plain.empty())
      norms.push_back(scaling.Norm(Concat(plain, 0).To(GT_F64), Concat(scaled, 0).To(GT_F64)));
  }
  // A stage of a pipeline may have nothing to train.
  if (norms.empty()) norms = shares = {emitter.Real(GT_F64, 0).Reshape({1})};
  const Tensor all = pieces.empty() ? Concat(norms, 0) : Concat(norms, 0) * Concat(shares, 0);
  const Scaling scaling(GT_F64);
  Tensor sums = Concat({SumOfSquares(all), SumOfSquares(scaling.Apply(all))}, 0);
  if (!pieces.empty()) sums = sums.Op("all_reduce", {{"ranks", context.rank_count()}});
  return scaling.Norm(sums.Narrow(0, 0, 1), sums.Narrow(0, 1, 1)).Reshape({});
}

}  // namespace geartrain::optimizer
