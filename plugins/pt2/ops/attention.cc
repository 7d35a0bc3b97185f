// Scaled dot-product attention, and the operators of PyTorch's own kernels for it.
#include <algorithm>
#include <cmath>

#include "plugins/pt2/ops/product.h"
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

bool HasFixedScale(Call& call) {
  return call.Has("scale") ? call.GetScalar("scale").fixed() : call.Get("query").dim(-1).fixed();
}

double FixedScale(Call& call) {
  if (!HasFixedScale(call)) return 1;
  if (call.Has("scale")) return call.Float("scale", 1);
  return 1 / std::sqrt(static_cast<double>(std::max<int64_t>(call.Get("query").dim(-1).raw(), 1)));
}

// A scale that depends on the sizes cannot be an attribute, so it goes onto the queries.
Tensor WithVaryingScale(Call& call, Tensor queries) {
  if (HasFixedScale(call)) return queries;
  return call.Has("scale") ? call.Scaled(queries, "scale")
                           : queries / Sqrt(queries.Size(queries.dim(3)));
}

// A call's arguments as the IR's attention takes them.
class Attention {
 public:
  // With `ends_aligned`, a causal mask pairs the last query with the last key, not the first ones.
  Attention(Call& call, const char* mask_name, bool ends_aligned)
      : call_(call), causal_(call.Flag("is_causal")), scale_(FixedScale(call)) {
    Tensors operands = {call.Get("query"), call.Get("key"), call.Get("value")};
    dtype_ = operands[0].dtype();
    const Tensor mask = call.Optional(mask_name);
    const gt_dtype computed = mask ? PromoteTypes(dtype_, mask.dtype()) : dtype_;
    for (const Tensor x : operands) {
      batch_ = BroadcastShapes(batch_, Leading(x));
      rank_ = std::max(rank_, x.rank());
    }
    for (Tensor& x : operands) x = MergeBatch(x, batch_).To(computed);
    const Dim heads = Max(operands[0].dim(1), Max(operands[1].dim(1), operands[2].dim(1)));
    if (operands[0].dim(1) == 1) operands[0] = WithHeads(operands[0], heads);
    if (operands[1].dim(1) != operands[2].dim(1)) {
      for (Tensor& x : operands) x = WithHeads(x, heads);
    }
    key_ = operands[1];
    value_ = operands[2];
    if (mask) {
      const Tensor small = Unexpanded(mask);
      const bool shared = sdk::ElementCount(Leading(small)) == 1;
      mask_ = shared ? small.Reshape(Join({1}, Trailing(small))) : MergeBatch(small, batch_);
      if (mask.dtype() != GT_BOOL) mask_ = mask_.To(computed);
    }
    query_ = WithVaryingScale(call, operands[0]);
    if (causal_ && ends_aligned && query_.dim(2) != key_.dim(2)) {
      RefuseUnless(!mask, "a mask beside a causal one that ends at the last key is not supported");
      mask_ = Earlier(key_.dim(2) - query_.dim(2));
      causal_ = false;
    }
  }

  Tensor Output() const {
    Tensors operands = {query_, key_, value_};
    Attrs attrs = {{"scale", scale_}, {"causal", causal_}};
    const double dropout = call_.Float("dropout_p", 0);
    if (dropout != 0) {
      call_.tracer().random().RequireTraining();
      const Tensor seeds = call_.tracer().random().Keys(SizesOf(query_, {0, 1, 2}));
      operands.push_back(seeds.Reshape(Join(seeds.shape(), {1})));
      attrs.emplace_back("dropout", dropout);
    }
    if (mask_) operands.push_back(mask_);
    const Tensor y =
        call_.emitter().Op(dropout != 0 ? "dropout_attention" : "attention", operands, attrs);
    return y.To(dtype_).Reshape(rank_ == 2 ? Shape{y.dim(2), y.dim(3)} : Join(batch_, Trailing(y)));
  }

  // Of each query's scores, as [batch, heads, queries]. One that sees no key gets `of_nothing`.
  Tensor LogSumExp(double of_nothing) const {
    const Tensor scores = Scores();
    const Tensor largest = scores.Reduce("max", {3});
    const Tensor found = Log(Exp(scores - largest).Reduce("sum", {3})) + largest;
    return Where(Eq(largest, -INFINITY), of_nothing, found).Squeeze({3}).Detach();
  }

  // Of the query, the key and the value.
  Tensors Gradients(Tensor gradient) const {
    Tensors operands = {query_, key_, value_, call_.emitter().Integer(GT_I64, 0).WithRank(4),
                        gradient.To(query_.dtype())};
    if (mask_) operands.push_back(mask_);
    Tensors found = call_.emitter().Create(
        "attention_gradient", operands, {{"scale", scale_}, {"causal", causal_}, {"dropout", 0.0}});
    found[0] = WithVaryingScale(call_, found[0]);
    for (Tensor& x : found) x = x.To(dtype_);
    return found;
  }

  Tensor GradientOfScores(Tensor gradient) const {
    const Tensor scores = Scores();
    const Tensor sees = Ne(scores, -INFINITY).Reduce("max", {3});
    const Tensor weights = Where(sees, Where(sees, scores, 0).Op("softmax", {{"axis", 3}}), 0);
    const Tensor of_weights = Matmul(gradient.To(scores.dtype()), ForEachHead(value_), true);
    return weights * (of_weights - (of_weights * weights).Reduce("sum", {3}));
  }

 private:
  Tensor ForEachHead(Tensor x) const { return WithHeads(x, query_.dim(1)).Widen(); }

  // Whether a key comes at most `lead` places after a query.
  Tensor Earlier(Dim lead) const {
    const Tensor queries = query_.Iota(2);
    return call_.emitter().Iota(key_.dim(2), 3, 4) <= queries + queries.Size(lead);
  }

  Tensor Scores() const {
    Tensor scores = Matmul(query_.Widen(), ForEachHead(key_), true) * scale_;
    if (mask_) {
      scores = mask_.dtype() == GT_BOOL ? Where(mask_, scores, -INFINITY) : scores + mask_.Widen();
    }
    return causal_ ? Where(Earlier(0), scores, -INFINITY) : scores;
  }

  Call& call_;
  bool causal_;
  double scale_;
  gt_dtype dtype_ = 0;
  Shape batch_;
  int64_t rank_ = 0;
  Tensor query_, key_, value_, mask_;
};

Tensor PublicAttention(Call& call) {
  // It only permits head counts that the IR's attention always takes.
  call.Ignore({"enable_gqa"});
  return Attention(call, "attn_mask", false).Output();
}

// PyTorch leaves such a result unset, or only its own backward kernel can read it.
Tensor Unspecified(Call& call, size_t index) {
  const TensorType type = call.ResultType(index);
  return call.emitter().Integer(GT_I64, 0).To(type.dtype).Broadcast(type.shape);
}

// The results of a kernel: these two, its sizes, and the state of its dropout.
Results KernelResults(Call& call, Tensor output, Tensor log_sum_exp) {
  RefuseUnless(!call.Flag("return_debug_mask"), "return_debug_mask is not supported");
  constexpr size_t kPlaceOfQueryCount = 4;
  const TensorType wanted = call.ResultType(1);
  Results results = {output, log_sum_exp.To(wanted.dtype).Reshape(wanted.shape)};
  for (size_t i = results.size(); i < call.node().outputs.size(); ++i) {
    if (call.node().outputs[i].kind == Argument::kTensor) {
      results.emplace_back(Unspecified(call, i));
    } else {
      const Dim count = call.Get(i == kPlaceOfQueryCount ? "query" : "key").dim(2);
      results.emplace_back(Scalar::OfSize(GT_I64, count));
    }
  }
  return results;
}

Results CpuKernel(Call& call) {
  const Attention attention(call, "attn_mask", false);
  return KernelResults(call, attention.Output(), attention.LogSumExp(0));
}

Results FlashKernel(Call& call) {
  const Attention attention(call, "attn_mask", true);
  return KernelResults(call, attention.Output(), attention.LogSumExp(INFINITY));
}

Results CudnnKernel(Call& call) {
  call.Ignore({"compute_log_sumexp"});  // Without it, that result is unset.
  const Attention attention(call, "attn_bias", false);
  return KernelResults(call, attention.Output(), attention.LogSumExp(-INFINITY));
}

Results EfficientKernel(Call& call) {
  const Attention attention(call, "attn_bias", false);
  Tensor log_sum_exp = Unspecified(call, 1);
  if (call.Flag("compute_log_sumexp")) {
    // It is padded to a multiple of 32 queries.
    log_sum_exp = log_sum_exp.Real(INFINITY)
                      .Broadcast(log_sum_exp.shape())
                      .Overwrite(2, 0, attention.LogSumExp(0).To(log_sum_exp.dtype()));
  }
  return KernelResults(call, attention.Output(), log_sum_exp);
}

// The back end of torch.compile puts operators of its own in the place of those kernels.
Attention OurAttention(Call& call) {
  call.Ignore({"orders"});  // They only choose strides.
  return {call, "attn_mask", call.Flag("ends_aligned")};
}

Results OurGradient(Call& call) {
  const Attention attention = OurAttention(call);
  const Tensor gradient = call.Get("gradient");
  const Tensors found = attention.Gradients(gradient);
  const Tensor of_mask = call.Flag("of_mask")
                             ? attention.GradientOfScores(gradient).To(call.ResultType(3).dtype)
                             : Unspecified(call, 3);
  return {found[0], found[1], found[2], of_mask};
}

}  // namespace

Rows AttentionOps() {
  return {
      {"scaled_dot_product_attention", PublicAttention},
      {"_scaled_dot_product_flash_attention_for_cpu", CpuKernel},
      {"_scaled_dot_product_flash_attention", FlashKernel},
      {"_scaled_dot_product_cudnn_attention", CudnnKernel},
      {"_scaled_dot_product_efficient_attention", EfficientKernel},
      {"geartrain.attention.default", +[](Call& call) { return OurAttention(call).Output(); }},
      {"geartrain.attention_gradient.default", OurGradient},
  };
}

}  // namespace geartrain::pt2
