// Matrix products and other contractions.
#include "plugins/pt2/ops/product.h"

#include <algorithm>
#include <cctype>
#include <map>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// beta * self + alpha * product. With a beta of 0, not even a NaN in self counts.
Tensor Accumulate(Call& call, Tensor product) {
  const Tensor x = call.Input();
  const Tensor y = call.Scaled(product, "alpha");
  const Tensor sum =
      call.Float("beta", 1) == 0 ? WithZeroSlope(y, x) : y + call.Scaled(x.To(y.dtype()), "beta");
  return sum.To(call.ResultType().dtype);
}

Tensor AddProduct(Call& call) {
  const Tensor a = call.Get(1).Widen();
  const Tensor product = Matmul(a, call.Get(2).Widen());
  return Accumulate(call,
                    call.op() == "addbmm" ? product.Reduce("sum", {0}).Squeeze({0}) : product);
}

Tensor AddOuterProduct(Call& call) {
  const Tensors x = Promote(call, {0, 1, 2}, Promotion::kFormula).operands;
  return Accumulate(call, x[1].Unsqueeze(1) * x[2]);
}

Tensor Inner(Call&, Tensor a, Tensor b) {
  if (a.rank() == 0 || b.rank() == 0) return a * b;
  const Shape others = SizesOf(b, Span(0, b.rank() - 1));
  return Matmul(a, b.Reshape({sdk::ElementCount(others), b.dim(-1)}), /*transpose_b=*/true)
      .Reshape(Join(SizesOf(a, Span(0, a.rank() - 1)), others));
}

Tensor VectorDot(Call& call, Tensor a, Tensor b) {
  const Tensor terms = a * b;
  const int64_t axis = call.Axis("dim", terms.rank(), -1);
  return terms.Reduce("sum", {axis}).Squeeze({axis});
}

Tensor Chain(Call& call) {
  Tensor product;
  for (const Tensor x : call.GetTensors(0)) product = product ? Matmul(product, x) : x;
  return product;
}

Tensor Cross(Call& call, Tensor a, Tensor b) {
  // Without an axis, torch.cross takes the first of size 3.
  const Shape shape = a.shape();
  const int64_t fallback = call.op() == "cross" ? std::ranges::find(shape, 3) - shape.begin() : -1;
  const int64_t axis = call.Axis("dim", a.rank(), fallback);
  const Tensor forward = RollAxis(a, axis, -1) * RollAxis(b, axis, 1);
  return forward - RollAxis(a, axis, 1) * RollAxis(b, axis, -1);
}

// A tensor whose axes have distinct labels.
struct Labeled {
  Ints Axes(const Ints& wanted) const {
    Ints axes;
    for (const int64_t label : wanted)
      axes.push_back(std::ranges::find(labels, label) - labels.begin());
    return axes;
  }
  Shape Sizes(const Ints& wanted) const { return SizesOf(tensor, Axes(wanted)); }

  Tensor tensor;
  Ints labels;
};

Ints Among(Ints labels, const Ints& others, bool wanted = true) {
  std::erase_if(labels, [&](int64_t label) { return Contains(others, label) != wanted; });
  return labels;
}

Labeled SumUnless(const Labeled& x, const Ints& kept) {
  const Ints axes = x.Axes(Among(x.labels, kept, false));
  return {x.tensor.Reduce("sum", axes).Squeeze(axes), Among(x.labels, kept)};
}

// [batch..., own, summed], with the last two groups each merged into one axis.
Tensor AsMatrices(const Labeled& x, const Ints& batch, const Ints& own, const Ints& summed,
                  const Shape& summed_sizes) {
  const Dim own_count = sdk::ElementCount(x.Sizes(own));
  return x.tensor.Permute(x.Axes(Join(Join(batch, own), summed)))
      .Broadcast(Join(x.Sizes(Join(batch, own)), summed_sizes))
      .Reshape(Join(x.Sizes(batch), {own_count, sdk::ElementCount(summed_sizes)}));
}

// Multiplies, and sums over the labels that are not kept.
Labeled Contract(Labeled a, Labeled b, const Ints& kept) {
  a = SumUnless(a, Join(kept, b.labels));
  b = SumUnless(b, Join(kept, a.labels));
  const Ints batch = Among(Among(a.labels, b.labels), kept);
  const Ints summed = Among(a.labels, kept, false);
  const Ints left = Among(a.labels, b.labels, false);
  const Ints right = Among(b.labels, a.labels, false);
  const Shape summed_sizes = BroadcastShapes(a.Sizes(summed), b.Sizes(summed));
  const Tensor y = Matmul(AsMatrices(a, batch, left, summed, summed_sizes),
                          AsMatrices(b, batch, right, summed, summed_sizes), /*transpose_b=*/true);
  const Shape sizes = Join(SizesOf(y, Span(0, y.rank() - 2)), Join(a.Sizes(left), b.Sizes(right)));
  return {y.Reshape(sizes), Join(Join(batch, left), right)};
}

// A letter's label is its code. The axes under an ellipsis count down from -1, from the last.
Ints ParseLabels(std::string_view term, int64_t ellipsis_rank) {
  Ints labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (term.substr(i).starts_with("...")) {
      labels = Join(labels, Span(-ellipsis_rank, 0));
      i += 2;
    } else if (term[i] != ' ') {
      labels.push_back(static_cast<unsigned char>(term[i]));
    }
  }
  return labels;
}

Labeled TakeDiagonals(Tensor x, Ints labels) {
  RefuseUnless(std::ssize(labels) == x.rank(), "the equation does not fit its operands");
  for (int64_t second = 1; second < x.rank(); ++second) {
    const int64_t label = labels[second];
    const int64_t first = std::ranges::find(labels, label) - labels.begin();
    if (first == second) continue;
    labels.erase(labels.begin() + second);
    labels.erase(labels.begin() + first);
    return TakeDiagonals(Diagonal(x, 0, first, second), Join(labels, {label}));
  }
  return {x, labels};
}

struct Equation {
  Equation(std::string_view text, const Tensors& operands) {
    const size_t arrow = text.find("->");
    std::string_view rest = text.substr(0, arrow);
    std::map<int64_t, int64_t> uses;
    int64_t ellipsis_rank = 0;
    for (const Tensor x : operands) {
      const std::string_view term = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(rest.size(), term.size() + 1));
      const int64_t unnamed = x.rank() - std::ssize(ParseLabels(term, 0));
      ellipsis_rank = std::max(ellipsis_rank, unnamed);
      inputs.push_back(ParseLabels(term, unnamed));
      for (const int64_t label : inputs.back()) ++uses[label];
    }
    if (arrow != std::string_view::npos) {
      output = ParseLabels(text.substr(arrow + 2), ellipsis_rank);
      return;
    }
    for (const auto& [label, count] : uses) {
      if (label < 0 || count == 1) output.push_back(label);
    }
  }

  Tensor Apply(const Tensors& operands) const {
    Labeled y = TakeDiagonals(operands.at(0), inputs.at(0));
    for (size_t i = 1; i < operands.size(); ++i) {
      Ints kept = output;
      for (size_t later = i + 1; later < inputs.size(); ++later) kept = Join(kept, inputs[later]);
      y = Contract(y, TakeDiagonals(operands[i], inputs[i]), kept);
    }
    y = SumUnless(y, output);
    return y.tensor.Permute(y.Axes(output));
  }

  std::vector<Ints> inputs;
  Ints output;
};

Results Einsum(Call& call) {
  call.Ignore({"path"});  // It only orders the products.
  const Tensors operands = call.GetTensors("tensors");
  const Equation equation(call.Text("equation"), operands);
  if (operands.size() != 1 || !Among(equation.inputs[0], equation.output, false).empty()) {
    return {equation.Apply(operands)};
  }
  // With nothing to multiply or sum, the result is a view.
  return {call.tracer().NewView(call.GetAliases("tensors")[0],
                                {[equation](Tensor x) { return equation.Apply({x}); }})};
}

Tensor TensorDot(Call& call) {
  const Labeled a = {call.Get(0), Span(0, call.Get(0).rank())};
  Labeled b = {call.Get(1), Span(GT_MAX_RANK, GT_MAX_RANK + call.Get(1).rank())};
  const Ints summed = call.Axes("dims_self", a.tensor.rank());
  const Ints partners = call.Axes("dims_other", b.tensor.rank());
  for (size_t i = 0; i < summed.size(); ++i) b.labels[partners.at(i)] = summed[i];
  return Contract(a, b, Among(Join(a.labels, b.labels), summed, false)).tensor;
}

Tensor Bilinear(Call& call) {
  const Tensors operands = {call.Get("input1").Widen(), call.Get("weight").Widen(),
                            call.Get("input2").Widen()};
  const Tensor y = Equation("...i,oij,...j->...o", operands).Apply(operands);
  return (call.Has("bias") ? y + call.Get("bias").Widen() : y).To(call.Input().dtype());
}

// Serves torch's operator, and the one that transformers defines where that is lacking.
Tensor GroupedProduct(Call& call) {
  const Tensor a = call.Get(0);
  const Tensor b = call.Get(1);
  const gt_dtype dtype = call.Dtype("out_dtype", a.dtype());
  RefuseUnless(!call.Has("bias"), "a bias is not supported");
  if (!call.Has("offs")) return Matmul(a, b).To(dtype);
  RefuseUnless(a.rank() == 2, "with offsets, the first operand must be a matrix");
  const Tensor ends = call.Get("offs").To(GT_I64);
  if (b.rank() == 2) {
    return call.emitter()
        .Op("grouped_outer", {a.Widen().Permute({1, 0}), b.Widen(), ends})
        .Reshape({ends.dim(0), a.dim(0), b.dim(1)})
        .To(dtype);
  }
  const Tensor stacked = b.Permute({0, 2, 1}).Reshape({b.dim(0) * b.dim(2), b.dim(1)});
  return call.emitter()
      .Op("grouped_matmul", {a.Widen(), stacked, ends}, {{"transpose_b", true}})
      .To(dtype);
}

}  // namespace

Tensor Matmul(Tensor a, Tensor b, bool transpose_b) {
  const Tensor right = b.rank() == 1 ? b.Unsqueeze(transpose_b ? 0 : 1) : b;
  const Tensor y = a.emitter().Op("matmul", {a.WithRank(2), right}, {{"transpose_b", transpose_b}});
  Ints added;
  if (a.rank() == 1) added.push_back(y.rank() - 2);
  if (b.rank() == 1) added.push_back(y.rank() - 1);
  return y.Squeeze(added);
}

Tensor Linear(Tensor x, Tensor weight, Tensor bias) {
  if (!bias) return Matmul(x, weight, /*transpose_b=*/true);
  const Tensor wide = x.Widen();
  const Tensor product = Matmul(wide, weight.Widen(), /*transpose_b=*/true);
  return (product + bias.Widen()).To(x.dtype());
}

Rows ProductOps() {
  return {
      {"linear", [](Call& c) { return Linear(c.Input(), c.Get("weight"), c.Optional("bias")); }},
      {"matmul linalg_matmul mm bmm mv dot vdot",
       [](Call& c) { return Matmul(c.Get(0), c.Get(1)); }},
      {"addmm baddbmm addbmm addmv", AddProduct},
      {"addr", AddOuterProduct},
      {"outer ger", Promotion::kCommon,
       [](Call&, Tensor a, Tensor b) { return a.Unsqueeze(1) * b; }},
      {"inner", Promotion::kCommon, Inner},
      {"linalg_vecdot", Promotion::kFormula, VectorDot},
      {"linalg_multi_dot chain_matmul", Chain},
      {"cross linalg_cross", Promotion::kFormula, Cross},
      {"_grouped_mm transformers.grouped_mm_fallback", GroupedProduct},
      {"einsum", Einsum},
      {"tensordot", TensorDot},
      {"bilinear", Bilinear},
  };
}

}  // namespace geartrain::pt2
