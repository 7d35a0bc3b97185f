// Scaled dot-product attention.
#include <algorithm>
#include <cmath>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// A mask that the model expanded is used as it was before, since attention broadcasts it anyway.
Tensor Unexpanded(Tensor mask) {
  while (mask.node().Is("broadcast")) mask = {mask.node().operand(0), &mask.emitter()};
  return mask;
}

Shape Leading(Tensor x) { return SizesOf(x, Span(0, x.rank() - 3)); }
Shape Trailing(Tensor x) { return {x.dim(-3), x.dim(-2), x.dim(-1)}; }

// Merges the axes ahead of the last three into one, after broadcasting them to `batch`.
Tensor MergeBatch(Tensor x, const Shape& batch) {
  return x.Broadcast(Join(batch, Trailing(x)))
      .Reshape(Join({sdk::ElementCount(batch)}, Trailing(x)));
}

Tensor WithHeads(Tensor x, Dim heads) {
  return x.dim(1) == heads ? x : RepeatInterleave(x, 1, FloorDiv(heads, x.dim(1)));
}

Tensor Attention(Call& call) {
  // It only permits head counts that the IR's attention always takes.
  call.Ignore({"enable_gqa"});
  Tensors operands = {call.Get("query"), call.Get("key"), call.Get("value")};
  const gt_dtype dtype = operands[0].dtype();
  const Tensor mask = call.Optional("attn_mask");
  const gt_dtype computed = mask ? PromoteTypes(dtype, mask.dtype()) : dtype;
  Shape batch;
  int64_t rank = 0;
  for (const Tensor x : operands) {
    batch = BroadcastShapes(batch, Leading(x));
    rank = std::max(rank, x.rank());
  }
  for (Tensor& x : operands) x = MergeBatch(x, batch).To(computed);
  const Dim heads = Max(operands[0].dim(1), Max(operands[1].dim(1), operands[2].dim(1)));
  if (operands[0].dim(1) == 1) operands[0] = WithHeads(operands[0], heads);
  if (operands[1].dim(1) != operands[2].dim(1)) {
    for (Tensor& x : operands) x = WithHeads(x, heads);
  }
  if (mask) {
    const Tensor small = Unexpanded(mask);
    const bool shared = sdk::ElementCount(Leading(small)) == 1;
    operands.push_back(shared ? small.Reshape(Join({1}, Trailing(small)))
                              : MergeBatch(small, batch));
    if (mask.dtype() != GT_BOOL) operands[3] = operands[3].To(computed);
  }
  double scale = 1;
  const Dim width = operands[0].dim(3);
  if (call.Has("scale") && call.GetScalar("scale").fixed()) {
    scale = call.Float("scale", 1);
  } else if (call.Has("scale")) {
    operands[0] = call.Scaled(operands[0], "scale");
  } else if (width.fixed()) {
    scale = 1 / std::sqrt(static_cast<double>(std::max<int64_t>(width.raw(), 1)));
  } else {
    operands[0] = operands[0] / Sqrt(operands[0].Size(width));
  }
  Attrs attrs = {{"scale", scale}, {"causal", call.Flag("is_causal")}};
  const double dropout = call.Float("dropout_p", 0);
  if (dropout != 0) {
    const Tensor seeds = call.tracer().random().Keys(SizesOf(operands[0], {0, 1, 2}));
    operands.insert(operands.begin() + 3, seeds.Reshape(Join(seeds.shape(), {1})));
    attrs.emplace_back("dropout", dropout);
  }
  const Tensor y =
      call.emitter().Op(dropout != 0 ? "dropout_attention" : "attention", operands, attrs);
  return y.To(dtype).Reshape(rank == 2 ? Shape{y.dim(2), y.dim(3)} : Join(batch, Trailing(y)));
}

}  // namespace

Rows AttentionOps() { return {{"scaled_dot_product_attention", Attention}}; }

}  // namespace geartrain::pt2
