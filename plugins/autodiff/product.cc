// Matrix products and convolution.
#include "geartrain/kit/quantized.h"
#include "plugins/autodiff/rules.h"

namespace geartrain::autodiff {
namespace {

Tensor Product(Tensor a, bool transpose_a, Tensor b, bool transpose_b) {
  return a.emitter().Op("matmul", {a, b},
                        {{"transpose_a", transpose_a}, {"transpose_b", transpose_b}});
}

Tensor AsMatrix(Tensor x) {
  return x.Reshape({sdk::ElementCount(SizesOf(x, Span(0, x.rank() - 1))), x.dim(-1)});
}

void Matmul(const Step& step) {
  const bool swap_a = step.node().GetFlag("transpose_a");
  const bool swap_b = step.node().GetFlag("transpose_b");
  const Tensor g = step.gradient();
  const Tensor b = step.x(1);
  // This comes first, so that among ranks no sum of the weight's gradient lies between the two.
  step.Give(0,
            [&] { return swap_a ? Product(b, swap_b, g, true) : Product(g, false, b, !swap_b); });
  step.Give(1, [&] {
    // A weight that the whole batch shares gets one product over all rows.
    const bool shared = b.rank() == 2 && !swap_a;
    const Tensor rows = shared ? AsMatrix(step.x()) : step.x();
    const Tensor of_rows = shared ? AsMatrix(g) : g;
    return swap_b ? Product(of_rows, true, rows, swap_a) : Product(rows, !swap_a, of_rows, false);
  });
}

// The scales belong to the groups of a row, over which this product does not sum. So the weight is
// widened, for just as long as it takes.
void QuantizedMatmul(const Step& step) {
  RefuseUnless(!step.Wants(2), "its scales cannot be trained");
  const Tensor g = step.gradient().Widen();
  sdk::Builder builder(step.emitter().graph());
  builder.set_source(step.emitter().source());
  const Value weight =
      Dequantize(builder, step.x(1), step.x(2), step.node().GetInt("bits"), g.dtype());
  RefuseFailure(builder.status());
  step.Give(0, [&] { return Product(g, false, step.tape().Wrap(weight), false); });
}

// Each group's inputs and outputs change places, and the taps run backwards.
Tensor Mirrored(Tensor filter, int64_t groups) {
  const Ints taps = Span(2, filter.rank());
  const Shape window = SizesOf(filter, taps);
  const Dim outputs = FloorDiv(filter.dim(0), groups);
  const Tensor swapped = groups == 1
                             ? filter.Permute(Join({1, 0}, taps))
                             : filter.Reshape(Join({groups, outputs, filter.dim(1)}, window))
                                   .Permute(Join({0, 2, 1}, Span(3, filter.rank() + 1)))
                                   .Reshape(Join({groups * filter.dim(1), outputs}, window));
  return swapped.Op("reverse", {{"axes", taps}});
}

// A convolution of the gradient, in which strides and input dilations change places.
Tensor OfImage(const Step& step, const Attrs& same) {
  const Node node = step.node();
  const Tensor x = step.x();
  const Tensor g = step.gradient();
  const Ints strides = node.GetInts("strides");
  const Ints spacing = node.GetInts("input_dilations");
  Shape low = node.GetDims("low");
  Shape high = node.GetDims("high");
  for (int64_t i = 0; i < std::ssize(strides); ++i) {
    const int64_t axis = i + (node.GetFlag("channels_last") ? 1 : 2);
    const Dim reach = (step.x(1).dim(2 + i) - 1) * node.GetInts("dilations")[i];
    const Dim exact = (x.dim(axis) - 1) * spacing[i] - (g.dim(axis) - 1) * strides[i] + low[i];
    // How much the last window left unread depends on the size, so this allows for the most.
    high[i] = exact.fixed() ? exact : reach - high[i] + strides[i] - 1;
    low[i] = reach - low[i];
  }
  const Tensor image = step.emitter().Op(
      "conv", {g, Mirrored(step.x(1), node.GetInt("groups"))},
      Join(same,
           {{"strides", spacing}, {"input_dilations", strides}, {"low", low}, {"high", high}}));
  if (image.shape() == x.shape()) return image;
  return image.Op(
      "slice", {{"starts", Ints(x.rank(), 0)}, {"shape", x.shape()}, {"steps", Ints(x.rank(), 1)}});
}

void Conv(const Step& step) {
  const Node node = step.node();
  const Attrs same = {{"dilations", node.GetInts("dilations")},
                      {"groups", node.GetInt("groups")},
                      {"channels_last", node.GetFlag("channels_last")}};
  step.Give(1, [&] {
    Attrs attrs = Join(same, {{"shape", step.x(1).shape()}});
    for (const char* name : {"strides", "input_dilations", "low", "high"})
      attrs.emplace_back(name, node.GetInts(name));
    return step.emitter().Op("filter_gradient", {step.x(), step.gradient()}, attrs);
  });
  step.Give(0, [&] { return OfImage(step, same); });
}

void GroupedMatmul(const Step& step) {
  const bool transposed = step.node().GetFlag("transpose_b");
  const Tensor gradient = step.gradient();
  Emitter& emitter = step.emitter();
  step.Give(0, [&] {
    return emitter.Op("grouped_matmul", {gradient, step.x(1), step.x(2)},
                      {{"transpose_b", !transposed}});
  });
  step.Give(1, [&] {
    const Tensors factors = transposed ? Tensors{gradient, step.x()} : Tensors{step.x(), gradient};
    return emitter.Op("grouped_outer", Join(factors, {step.x(2)})).To(step.x(1).dtype());
  });
}

}  // namespace

Rules ProductRules() {
  return {{"grouped_matmul", GroupedMatmul},
          {"matmul", Matmul},
          {"quantized_matmul", QuantizedMatmul},
          {"conv", Conv}};
}

}  // namespace geartrain::autodiff
