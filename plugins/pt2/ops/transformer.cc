// The fused forms of nn.MultiheadAttention and nn.TransformerEncoderLayer.
#include <cmath>

#include "plugins/pt2/ops/product.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

class MultiheadAttention {
 public:
  // The inputs are the query, key and value, each [batch, length, features].
  MultiheadAttention(Call& call, const Tensors& inputs, Dim heads) : call_(call) {
    const Dim features = call.Size("embed_dim");
    const Dim width = FloorDiv(features, heads);
    scale_ = 1 / std::sqrt(static_cast<double>(Fixed(width)));
    for (const Tensor x : inputs) {
      const Dim start = features * std::ssize(operands_);
      const Tensor projected = Linear(x, call.Get("qkv_weight").Narrow(0, start, features),
                                      call.Get("qkv_bias").Narrow(0, start, features));
      operands_.push_back(
          projected.Reshape({x.dim(0), x.dim(1), heads, width}).Permute({0, 2, 1, 3}));
    }
    constexpr int64_t kKeyPadding = 1;
    const bool per_sequence = call.Int("mask_type", 0) == kKeyPadding;
    if (!call.Has("mask")) return;
    // These kernels hide a key wherever the mask is not 0, whatever its dtype.
    const Tensor keep = ~call.Get("mask").To(GT_BOOL);
    keep_ = per_sequence && keep.rank() == 2 ? keep.Reshape({keep.dim(0), 1, 1, keep.dim(1)})
                                             : keep.WithRank(4);
  }

  Tensor Output() const {
    Tensor y = call_.emitter().Op("attention", keep_ ? Join(operands_, {keep_}) : operands_,
                                  {{"scale", scale_}});
    if (keep_) y = Where(keep_.Reduce("max", {3}), y, NAN);
    const Tensor merged =
        y.Permute({0, 2, 1, 3}).Reshape({y.dim(0), y.dim(2), y.dim(1) * y.dim(3)});
    return Linear(merged, call_.Get("proj_weight"), call_.Get("proj_bias"));
  }

  // [batch, heads, queries, keys].
  Tensor Probabilities() const {
    const Tensor scores = Matmul(operands_[0] * scale_, operands_[1], /*transpose_b=*/true);
    return (keep_ ? Where(keep_, scores, -INFINITY) : scores).Op("softmax", {{"axis", 3}});
  }

 private:
  Call& call_;
  Tensors operands_;
  Tensor keep_;
  double scale_;
};

Results Multihead(Call& call) {
  const MultiheadAttention attention(call, {call.Get("query"), call.Get("key"), call.Get("value")},
                                     call.Size("num_head"));
  const Tensor y = attention.Output();
  const bool averages = call.Flag("average_attn_weights", true);
  if (!call.Flag("need_weights", true)) return {y, y.Real(0).Broadcast(Shape(1, 0))};
  const Tensor weights = attention.Probabilities();
  return {y, averages ? weights.Reduce("mean", {1}).Squeeze({1}) : weights};
}

Tensor EncoderLayer(Call& call) {
  const bool norm_first = call.Flag("norm_first");
  const auto residual = [&](Tensor x, Key weight, Key bias, const auto& branch) {
    const auto normalized = [&](Tensor y) {
      return call.emitter().Op("layer_norm", {y, call.Get(weight), call.Get(bias)},
                               {{"epsilon", call.Float("eps", 0)}});
    };
    return norm_first ? x + branch(normalized(x)) : normalized(x + branch(x));
  };
  const Tensor attended = residual(call.Input(), "norm_weight_1", "norm_bias_1", [&](Tensor x) {
    return MultiheadAttention(call, {x, x, x}, call.Size("num_heads")).Output();
  });
  return residual(attended, "norm_weight_2", "norm_bias_2", [&](Tensor x) {
    const Tensor wide = Linear(x, call.Get("ffn_weight_1"), call.Get("ffn_bias_1"));
    const Tensor active = call.Flag("use_gelu") ? wide.Op("gelu") : Relu(wide);
    return Linear(active, call.Get("ffn_weight_2"), call.Get("ffn_bias_2"));
  });
}

}  // namespace

Rows TransformerOps() {
  return {
      {"_native_multi_head_attention", Multihead},
      {"_transformer_encoder_layer_fwd", EncoderLayer},
  };
}

}  // namespace geartrain::pt2
