// Dropout and random numbers, which only a training step can draw.
#include <cmath>
#include <numbers>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

Tensor Uniform(Call& call, const Shape& shape) {
  RefuseUnless(!call.Has("generator"), "a generator is not supported; set the seed instead");
  return call.tracer().random().Uniform(shape);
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
  return call.Flag("train", true) ? probability : 0;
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
      {"randint randint_like randperm multinomial exponential poisson random rrelu_with_noise",
       "these random numbers are not supported; pass them in"},
  };
}

}  // namespace geartrain::pt2
