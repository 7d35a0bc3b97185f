// Losses.
#include <cmath>
#include <numbers>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

using enum Promotion;

enum Reduction { kNone = 0, kMean = 1, kSum = 2 };

Reduction ReadReduction(Call& call) {
  const int64_t reduction = call.Int("reduction", kMean);
  RefuseUnless(reduction >= kNone && reduction <= kSum, "this reduction is not supported");
  return static_cast<Reduction>(reduction);
}

Tensor ReduceAll(Tensor x, const char* kind) {
  return x.Reduce(kind, Span(0, x.rank())).Reshape({});
}

Tensor Reduced(Call& call, Tensor losses) {
  const Reduction reduction = ReadReduction(call);
  return reduction == kNone ? losses : ReduceAll(losses, reduction == kMean ? "mean" : "sum");
}

Tensor Weighted(Call& call, Tensor losses) {
  return call.Has("weight") ? losses * call.Operand("weight", losses.dtype()) : losses;
}

// Unlike relu, it passes the gradient at zero.
Tensor Hinge(Tensor x) { return ClampToLimits(x, x.Real(0), {}); }

// An infinite gap stays out of the square, where it would turn a gradient of zero into NaN.
Tensor HalfSquareBelow(Tensor gap, double limit) {
  const Tensor small = Where(gap < limit, gap, 0);
  return 0.5 * small * small;
}

Tensor SmoothL1(Call& call, Tensor x, Tensor target) {
  const double beta = call.Float("beta", 1);
  const Tensor gap = Abs(x - target);
  if (beta == 0) return Reduced(call, gap);
  return Reduced(call, Where(gap < beta, HalfSquareBelow(gap, beta) / beta, gap - 0.5 * beta));
}

Tensor Huber(Call& call, Tensor x, Tensor target) {
  const double delta = call.Float("delta", 1);
  const Tensor gap = Abs(x - target);
  return Reduced(call,
                 Where(gap < delta, HalfSquareBelow(gap, delta), delta * (gap - 0.5 * delta)));
}

Tensor BinaryCrossEntropy(Call& call, Tensor x, Tensor target) {
  constexpr double kLowestLog = -100;
  constexpr double kLowestVariance = 1e-12;
  const Tensor yes = Maximum(Log(x), kLowestLog);
  const Tensor no = Maximum((-x).Op("log1p"), kLowestLog);
  // A prediction that is sure and wrong still learns, although its logarithm is at the limit.
  const Tensor losses = WithPath((target - 1) * no - target * yes, [&] {
    return Sloped(x, (x - target) / Maximum((1 - x) * x, kLowestVariance)) +
           Sloped(target, no - yes);
  });
  return Reduced(call, Weighted(call, losses));
}

Tensor BinaryCrossEntropyWithLogits(Call& call, Tensor x, Tensor target) {
  Tensor log_likelihood = LogSigmoid(x);
  if (call.Has("pos_weight")) {
    log_likelihood = log_likelihood * ((call.Operand("pos_weight", x.dtype()) - 1) * target + 1);
  }
  return Reduced(call, Weighted(call, (1 - target) * x - log_likelihood));
}

Tensor KlDivergence(Call& call, Tensor x, Tensor target) {
  const bool logarithmic = call.Flag("log_target");
  return Reduced(call,
                 logarithmic ? Exp(target) * (target - x) : XLogY(target, target) - target * x);
}

Tensor PoissonLoss(Call& call, Tensor x, Tensor target) {
  const double epsilon = call.Float("eps", 0);
  Tensor losses = call.Flag("log_input") ? Exp(x) - target * x : x - target * Log(x + epsilon);
  if (call.Flag("full")) {
    const Tensor stirling =
        target * Log(target) - target + 0.5 * Log(2 * std::numbers::pi * target);
    losses = losses + Where(target <= 1, 0, stirling);
  }
  return Reduced(call, losses);
}

Tensor HingeEmbedding(Call& call, Tensor x, Tensor target) {
  const Tensor apart = Where(Ne(target, 1), Hinge(call.Float("margin", 1) - x), 0);
  return Reduced(call, apart + Where(Ne(target, -1), x, 0));
}

Tensor MarginRanking(Call& call, Tensor a, Tensor b, Tensor target) {
  return Reduced(call, Hinge(call.Float("margin", 0) - target * (a - b)));
}

Tensor CosineEmbedding(Call& call, Tensor a, Tensor b) {
  const Tensor target = call.Get("target");
  const Ints axes = {target.rank()};
  const auto dot = [&](Tensor u, Tensor v) { return (u * v).Reduce("sum", axes).Squeeze(axes); };
  constexpr double kEpsilon = 1e-12;
  const Tensor cosine = dot(a, b) / Sqrt((dot(a, a) + kEpsilon) * (dot(b, b) + kEpsilon));
  const Tensor label = target.To(a.dtype());
  const Tensor apart = Where(Eq(label, -1), Hinge(cosine - call.Float("margin", 0)), 0);
  return Reduced(call, Where(Eq(label, 1), 1 - cosine, apart));
}

Tensor TripletMargin(Call& call, Tensor anchor, Tensor positive, Tensor negative) {
  const auto distance = [&](Tensor a, Tensor b) {
    return RowNorms(a - b + call.Float("eps", 1e-6), call.Float("p", 2));
  };
  Tensor far = distance(anchor, negative);
  if (call.Flag("swap")) far = Minimum(far, distance(positive, negative));
  return Reduced(call, Hinge(call.Float("margin", 1) + distance(anchor, positive) - far));
}

// One loss for each row of `terms`, which is [batch, ..., classes].
Tensor ReducedPerClass(Call& call, Tensor terms, bool batched) {
  const Tensor sums = terms.Reduce("sum", Span(1, terms.rank()));
  return Reduced(call, (batched ? sums.Flatten() : sums.Reshape({})) / terms.Size(terms.dim(-1)));
}

Tensor MultiMargin(Call& call, Tensor input) {
  const Tensor x = input.WithRank(2);
  const Tensor target = call.Get("target").Along(0, 2);
  const Tensor gap = call.Float("margin", 1) - TakeAlong(x, 1, target) + x;
  Tensor terms = call.Float("p", 1) == 1 ? gap : gap * gap;
  if (call.Has("weight"))
    terms = terms * call.Operand("weight", x.dtype()).Flatten().Take(0, target);
  return ReducedPerClass(call, Where((gap > 0) & Ne(x.Iota(1), target), terms, 0),
                         call.Get("target").rank() > 0);
}

// A row's targets end at its first negative one.
Results MultilabelMargin(Call& call) {
  const Tensor input = call.Input();
  const Tensor x = input.Widen().WithRank(2);
  const Tensor target = call.Get("target").WithRank(2);
  const Tensor listed = (target >= 0).Op("scan", {{"kind", "min"}, {"axis", 1}});
  const Tensor classes = Where(listed, target, 0);
  const Tensor is_target =
      ScatterAlong(listed.Real(0).Broadcast(x.shape()), 1, classes, listed, "max");
  const Tensor gap = 1 - TakeAlong(x, 1, classes).Unsqueeze(2) + x.Unsqueeze(1);
  const Tensor counts = listed.Unsqueeze(2) & ~is_target.Unsqueeze(1) & (gap > 0);
  const Tensor loss =
      ReducedPerClass(call, Where(counts, gap, 0), input.rank() == 2).To(input.dtype());
  if (!call.op().ends_with("forward")) return {loss};
  return {loss, is_target.Reshape(call.Get("target").shape()).To(input.dtype())};
}

int64_t ClassAxis(Tensor x) { return x.rank() > 1 ? 1 : 0; }

Tensor ClassWeights(Call& call, Tensor x) {
  return call.Operand("weight", x.dtype(), 1).Broadcast({x.dim(ClassAxis(x))});
}

// Serves nll_loss, and cross_entropy_loss once `x` holds log-probabilities.
Tensor NegativeLogLikelihood(Call& call, Tensor x) {
  const int64_t axis = ClassAxis(x);
  const Tensor weights = ClassWeights(call, x);
  const double smoothing = call.Float("label_smoothing", 0);
  const Tensor target =
      call.Get("target").To(GT_I64).Reshape(SizesOf(x, OtherAxes({axis}, x.rank())));
  const Tensor counts = Ne(target, target.Size(call.Size("ignore_index", -100)));
  const Tensor classes = Where(counts, target, 0);
  const Tensor weight = Where(counts, weights.Take(0, classes), 0);
  Tensor likelihood = TakeAlong(x, axis, classes.Unsqueeze(axis)).Squeeze({axis}) * weight;
  if (smoothing != 0) {
    const Tensor even = (x * weights.Along(axis, x.rank())).Reduce("mean", {axis}).Squeeze({axis});
    likelihood = likelihood * (1 - smoothing) + even * smoothing;
  }
  const Tensor losses = Where(counts, -likelihood, 0);
  if (ReadReduction(call) != kMean) return Reduced(call, losses);
  return ReduceAll(losses, "sum") / ReduceAll(weight, "sum");
}

Tensor CrossEntropy(Call& call, Tensor logits) {
  const int64_t axis = ClassAxis(logits);
  const Tensor x = logits.Op("softmax", {{"axis", axis}, {"log", true}});
  if (!IsFloat(call.Get("target").dtype())) return NegativeLogLikelihood(call, x);
  call.Ignore({"ignore_index"});  // PyTorch allows only one that matches no class here.
  const double smoothing = call.Float("label_smoothing", 0);
  const Tensor target =
      call.Operand("target", x.dtype()) * (1 - smoothing) + smoothing / x.Size(x.dim(axis));
  const Tensor terms = x * target * ClassWeights(call, x).Along(axis, x.rank());
  return Reduced(call, -terms.Reduce("sum", {axis}).Squeeze({axis}));
}

}  // namespace

Rows LossOps() {
  return {
      {"mse_loss", kFloat,
       [](Call& c, Tensor x, Tensor y) { return Reduced(c, (x - y) * (x - y)); }},
      {"l1_loss", kFloat, [](Call& c, Tensor x, Tensor y) { return Reduced(c, Abs(x - y)); }},
      {"smooth_l1_loss", kFloat, SmoothL1},
      {"huber_loss", kFloat, Huber},
      {"binary_cross_entropy", kFloat, BinaryCrossEntropy},
      {"binary_cross_entropy_with_logits", kFloat, BinaryCrossEntropyWithLogits},
      {"kl_div", kFloat, KlDivergence},
      {"nll_loss nll_loss_nd nll_loss2d", kFloat, NegativeLogLikelihood},
      {"cross_entropy_loss", kFloat, CrossEntropy},
      {"poisson_nll_loss", kFloat, PoissonLoss},
      {"soft_margin_loss", kFloat,
       [](Call& c, Tensor x, Tensor y) { return Reduced(c, Exp(-x * y).Op("log1p")); }},
      {"hinge_embedding_loss", kFloat, HingeEmbedding},
      {"margin_ranking_loss", kFloat, MarginRanking},
      {"cosine_embedding_loss", kFloat, CosineEmbedding},
      {"triplet_margin_loss", kFloat, TripletMargin},
      {"multi_margin_loss", kFloat, MultiMargin},
      {"multilabel_margin_loss multilabel_margin_loss_forward", MultilabelMargin},
  };
}

}  // namespace geartrain::pt2
