// Softmax, the norms and attention. Each keeps only its operands or its result for the way back.
#include <utility>

#include "geartrain/kit/attention.h"
#include "plugins/autodiff/rules.h"
#include "plugins/decompose/composites.h"

namespace geartrain::autodiff {
namespace {

// The sums along `axis` of a gradient that only the places of a gather have. Null if the reader
// does not index that axis.
Tensor SumsOfPart(Tape& tape, const Sum::Part& part, Tensor whole, int64_t axis) {
  if (!part.reader.Is("gather")) return {};
  Tensors indices = Step(tape, part.reader).Operands(1);
  const int64_t place = axis - part.reader.GetInt("axis");
  if (place < 0 || place >= std::ssize(indices)) return {};
  indices[place] = ZerosLike(indices[place]);
  Shape shape = whole.shape();
  shape[axis] = 1;
  return tape.emitter().Op("scatter",
                           Join({whole.Real(0).Broadcast(shape), part.gradient}, indices),
                           Join(PlaceAttrs(part.reader), {{"kind", "sum"}}));
}

// Cross-entropy picks one class of each row. That share of the gradient is handed on as it is, so
// the logits, their log-probabilities and their gradient can all have one buffer.
void LogSoftmax(const Step& step, int64_t axis) {
  Tape& tape = step.tape();
  Tensor total;
  const auto add = [&](Tensor sums) { total = total ? total + sums.Widen() : sums.Widen(); };
  for (const Sum::Part& part : std::exchange(tape.Find(step.y())->parts, {})) {
    const Tensor sums = SumsOfPart(tape, part, step.y(), axis);
    tape.Add(sums ? step.x() : step.y(), part);
    if (sums) add(sums);
  }
  const Sum& rest = *tape.Find(step.y());
  const Tensor g = rest.dense || !rest.parts.empty() ? step.gradient().Widen() : Tensor();
  if (g) add(g.Reduce("sum", {axis}));
  const Tensor spread = Exp(step.y().Widen()) * -total;
  step.Give(0, [&] { return g ? g + spread : spread; });
}

void Softmax(const Step& step) {
  const int64_t axis = step.node().GetInt("axis");
  if (step.node().GetFlag("log")) return LogSoftmax(step, axis);
  const Tensor g = step.gradient().Widen();
  const Tensor y = step.y().Widen();
  step.Give(0, [&] { return y * (g - (g * y).Reduce("sum", {axis})); });
}

void Norm(const Step& step) {
  const bool centers = step.node().Is("layer_norm");
  const Tensor g = step.gradient().Widen();
  const Ints last = {g.rank() - 1};
  Tensor x = step.x().Widen();
  if (centers) x = x - x.Reduce("mean", last);
  const Tensor factor =
      ((x * x).Reduce("mean", last) + step.node().GetFloat("epsilon")).Op("rsqrt");
  const Tensor normal = x * factor;
  if (centers) step.Give(2, [&] { return g; });
  step.Give(1, [&] { return g * normal; });
  step.Give(0, [&] {
    const Tensor scaled = g * step.x(1).Widen();
    const Tensor across = scaled - normal * (scaled * normal).Reduce("mean", last);
    return (centers ? across - scaled.Reduce("mean", last) : across) * factor;
  });
}

Tensors Decomposed(const Step& step) {
  sdk::Builder builder(step.emitter().graph());
  builder.set_source(step.emitter().source());
  const std::vector<Value> values = decompose::BuildDecomposition(builder, step.node());
  if (!builder.status().ok()) Refuse(builder.status().message());
  return {step.tape().Wrap(values.at(0))};
}

void Attention(const Step& step) {
  const Node node = step.node();
  const size_t mask = MaskOperand(node);
  // The gradient of a learned mask is as large as the scores, so they may as well be held.
  if (HasMask(node) && step.Wants(mask)) return step.Through([&] { return Decomposed(step); });
  const Tensor seeds =
      node.Is("attention") ? step.emitter().Integer(GT_I64, 0).WithRank(4) : step.x(kSeedsOperand);
  const Tensors gradients = step.emitter().Create(
      "attention_gradient",
      Join({step.x(0), step.x(1), step.x(2), seeds, step.gradient()}, step.Operands(mask)),
      {{"scale", node.GetFloat("scale")},
       {"causal", node.GetFlag("causal")},
       {"dropout", DropoutOf(node)}});
  for (size_t i = 0; i < gradients.size(); ++i) step.Give(i, [&] { return gradients[i]; });
}

}  // namespace

Rules CompositeRules() {
  return {{"softmax", Softmax},
          {"layer_norm", Norm},
          {"rms_norm", Norm},
          {"attention", Attention},
          {"dropout_attention", Attention}};
}

}  // namespace geartrain::autodiff
