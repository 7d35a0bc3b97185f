// Random numbers, and dropout, which only a training step has.
#include <cmath>
#include <numbers>

#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

RandomSource& SourceFor(Call& call) {
  RefuseUnless(!call.Has("generator"), "a generator is not supported; set the seed instead");
  return call.tracer().random();
}

Tensor Uniform(Call& call, const Shape& shape) { return SourceFor(call).Uniform(shape); }

Tensor NonNegative(Call& call, const Shape& shape) {
  const Tensor keys = SourceFor(call).Keys(shape);
  return keys & keys.emitter().Integer(GT_I64, INT64_MAX);
}

// float64 numbers that are never 0 or 1.
Tensor FineUniform(Call& call, const Shape& shape) {
  return (Binary("shift_right", NonNegative(call, shape), 11).To(GT_F64) + 0.5) * 0x1p-52;
}

// By Box and Muller's method.
Tensor Normal(Call& call, const Shape& shape) {
  const Tensor radius = Sqrt(-2 * Log(1 - Uniform(call, shape)));
  return radius * (2 * std::numbers::pi * Uniform(call, shape)).Op("cos");
}

// Rounds down, so that no number becomes 1.
Tensor FractionAs(Tensor fraction, gt_dtype dtype) {
  if (!sdk::IsHalf(dtype)) return fraction.To(dtype);
  const double steps = dtype == GT_F16 ? 0x1p11 : 0x1p8;
  return ((fraction * steps).Op("floor") / steps).To(dtype);
}

// Zero unless the operator is in training mode.
double Probability(Call& call) {
  const double probability = call.Float("p", 0);
  if (!call.Flag("train", true) || probability == 0) return 0;
  call.tracer().random().RequireTraining();
  return probability;
}

Results Dropout(Call& call) {
  const double probability = Probability(call);
  if (probability == 0) return {call.GetAlias(0)};
  const Tensor x = call.Input();
  Shape shape = x.shape();
  for (size_t axis = 2; call.op().starts_with("feature") && axis < shape.size(); ++axis)
    shape[axis] = 1;
  const Tensor dropped = Uniform(call, shape) < probability;
  if (!call.op().ends_with("alpha_dropout") || probability == 1)
    return {Drop(x, dropped, probability)};
  // What is dropped takes the lowest value of selu, and the mean and variance stay as they were.
  constexpr double kLowest = -1.7580993408473766;
  const double scale = 1 / std::sqrt((kLowest * kLowest * probability + 1) * (1 - probability));
  return {(Where(dropped, kLowest, x) - kLowest * probability) * scale};
}

Results DropoutWithMask(Call& call) {
  const double probability = Probability(call);
  const Tensor x = call.Input();
  if (probability == 0) return {x, call.emitter().Integer(GT_BOOL, 1).Broadcast(x.shape())};
  const Tensor dropped = Uniform(call, x.shape()) < probability;
  return {Drop(x, dropped, probability), ~dropped};
}

Tensor RandomizedRelu(Call& call, Tensor x) {
  const double lower = call.Float("lower", 1.0 / 8);
  const double upper = call.Float("upper", 1.0 / 3);
  if (!call.Flag("training")) return Where(x > 0, x, x * ((lower + upper) / 2));
  call.tracer().random().RequireTraining();
  return Where(x > 0, x, x * (lower + Uniform(call, x.shape()).To(x.dtype()) * (upper - lower)));
}

// Serves rand and randn, and their _like forms.
Tensor Fresh(Call& call) {
  call.IgnorePlacement();
  const gt_dtype dtype = call.Dtype("dtype", call.ResultType().dtype);
  const Shape shape = call.Has("size") ? call.Sizes("size") : call.Input().shape();
  return call.op().starts_with("randn") ? Normal(call, shape).To(dtype)
                                        : FractionAs(Uniform(call, shape), dtype);
}

// Without `p`, the functional form takes its probabilities from the input.
Tensor Bernoulli(Call& call) {
  const Tensor x = call.Input();
  const bool from_input = call.node().target == "aten.bernoulli.default";
  const Tensor probability = from_input ? x.To(GT_F32) : call.Operand("p", GT_F32, 0.5);
  const Tensor y = (Uniform(call, x.shape()) < probability).To(x.dtype());
  return WithZeroSlope(WithZeroSlope(y, x), probability);
}

Tensor UniformBetween(Call& call) {
  const Tensor x = call.Input();
  const double from = call.Float("from", 0);
  const Tensor fraction = FractionAs(Uniform(call, x.shape()), x.dtype());
  return WithZeroSlope(from + fraction * (call.Float("to", 1) - from), x);
}

// As in PyTorch, the mean and the deviation get a gradient of zero.
Tensor NormalAround(Call& call) {
  call.IgnorePlacement();
  const TensorType type = call.ResultType();
  call.Ignore({"self", "size", "dtype"});  // The result's type reflects these.
  const Tensor noise = Normal(call, type.shape).To(type.dtype);
  const Tensor y = call.Operand("mean", type.dtype, 0) + noise * call.Operand("std", type.dtype, 1);
  return WithZeroSlope(y.Detach(), y);
}

Tensor Exponential(Call& call) {
  const Tensor x = call.Input();
  return WithZeroSlope((-Log(FineUniform(call, x.shape())) / call.Float("lambd", 1)).To(x.dtype()),
                       x);
}

// Serves randint and randint_like.
Tensor Integers(Call& call) {
  call.IgnorePlacement();
  const gt_dtype dtype = call.Dtype("dtype", call.ResultType().dtype);
  const Shape shape = call.Has("size") ? call.Sizes("size") : call.Input().shape();
  const Tensor low = call.Operand("low", GT_I64, 0);
  const Tensor high = call.Operand("high", GT_I64);
  call.emitter().Create("assert", {low < high}, {{"message", "low must be below high"}});
  return (low + Binary("rem", NonNegative(call, shape), high - low)).To(dtype);
}

Tensor Permutation(Call& call) {
  call.IgnorePlacement();
  return SortAlong(NonNegative(call, {call.Size("n")}), 0)[1].To(call.Dtype("dtype", GT_I64));
}

Tensor Multinomial(Call& call) {
  const Tensor weights = call.Input().Detach().To(GT_F64);
  const int64_t last = weights.rank() - 1;
  const Dim count = call.Size("num_samples");
  const Tensor total = weights.Reduce("sum", {last});
  call.emitter().Create(
      "assert", {(weights.Reduce("min", {last}) >= 0) & (total > 0) & (total < INFINITY)},
      {{"message", "the probabilities must be finite, not negative, and not all zero"}});
  if (!call.Flag("replacement") && count != 1) {
    // Each category waits for an exponential time at its rate, and the earliest are drawn.
    const Tensor times = -Log(FineUniform(call, weights.shape())) / Abs(weights);
    return SortAlong(times, last)[1].Narrow(last, 0, count);
  }
  const Tensor sums = weights.Op("scan", {{"kind", "sum"}, {"axis", last}});
  const Tensor marks = FineUniform(call, Join(SizesOf(weights, Span(0, last)), {count}));
  return SearchSorted(sums, marks * sums.Narrow(last, sums.dim(last) - 1, 1), /*right=*/false);
}

}  // namespace

Rows RandomOps() {
  using enum Promotion;
  return {
      {"dropout feature_dropout alpha_dropout feature_alpha_dropout", Dropout},
      {"native_dropout", DropoutWithMask},
      {"native_dropout_backward", kFormula,
       [](Call& c, Tensor gradient, Tensor mask) { return c.Scaled(gradient * mask, "scale"); }},
      {"rrelu", kFormula, RandomizedRelu},
      {"rand rand_like randn randn_like", Fresh},
      {"bernoulli", Bernoulli},
      {"uniform", UniformBetween},
      {"normal", NormalAround},
      {"exponential", Exponential},
      {"randint randint_like", Integers},
      {"randperm", Permutation},
      {"multinomial", Multinomial},
      {"poisson random rrelu_with_noise", "these random numbers are not supported; pass them in"},
  };
}

}  // namespace geartrain::pt2
