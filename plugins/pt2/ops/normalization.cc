// Layer, RMS, batch, instance, group and weight norm, and the gradients of two of them.
#include <functional>
#include <limits>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

// What to square for the variance. Training keeps the centered input anyway. Otherwise that would
// be stored only because two steps read it, so the variance gets a difference of its own.
Tensor Deviations(Tensor x, Tensor mean, Tensor centered) {
  return x.emitter().for_training() ? centered : mean - x;
}

// The reduced axes stay, with size 1. `pool` may join the means of several channels. No gradient
// goes from `centered` to the mean, on which the variance has no slope.
struct Moments {
  Moments(Tensor x, const Ints& axes, const std::function<Tensor(Tensor)>& pool = std::identity())
      : mean(pool(x.Reduce("mean", axes))), centered(x - mean.Detach()) {
    const Tensor deviations = Deviations(x, mean, centered);
    variance = pool((deviations * deviations).Reduce("mean", axes));
  }

  Tensor InverseDeviation(double epsilon) const { return (variance + epsilon).Op("rsqrt"); }

  Tensor mean;
  Tensor centered;
  Tensor variance;
};

// The native_ forms also return their statistics.
Results WithStatistics(Call& call, Tensor y, Tensor mean, Tensor inverse_deviation) {
  Results results = {y};
  if (call.node().outputs.size() == 1) return results;
  for (const Tensor statistic : {mean, inverse_deviation}) {
    const TensorType type = call.ResultType(results.size());
    // PyTorch differentiates those of group norm only.
    const Tensor value =
        (call.op().ends_with("group_norm") ? statistic : statistic.Detach()).To(type.dtype);
    const bool absent = sdk::ElementCount(type.shape) == 0;
    results.emplace_back(absent ? value.Real(0).Broadcast(type.shape) : value.Reshape(type.shape));
  }
  return results;
}

// The input with its normalized axes merged into one, in a dtype that holds the weight too.
Tensor AsRows(Call& call) {
  const Tensor x = call.Input();
  const Shape row = call.Sizes("normalized_shape");
  const Tensor weight = call.Optional("weight");
  return x.Reshape(Join(SizesOf(x, Span(0, x.rank() - std::ssize(row))), {sdk::ElementCount(row)}))
      .To(weight ? PromoteTypes(x.dtype(), weight.dtype()) : x.dtype());
}

Tensor RowParameter(Call& call, Key key, Tensor rows, double fallback) {
  const Tensor value = call.Operand(key, rows.dtype(), fallback);
  return value.rank() == 0 ? value.Broadcast({rows.dim(-1)}) : value.Flatten();
}

Results LayerNorm(Call& call) {
  call.Ignore({"cudnn_enable"});
  const Tensor x = call.Input();
  const Tensor rows = AsRows(call);
  const double epsilon = call.Float("eps", kDefaultEpsilon);
  const Tensors operands = {rows, RowParameter(call, "weight", rows, 1),
                            RowParameter(call, "bias", rows, 0)};
  const Tensor y = call.emitter()
                       .Op("layer_norm", operands, {{"epsilon", epsilon}})
                       .Reshape(x.shape())
                       .To(x.dtype());
  if (call.op() == "layer_norm") return {y};
  const Moments moments(rows.Widen(), {rows.rank() - 1});
  return WithStatistics(call, y, moments.mean, moments.InverseDeviation(epsilon));
}

Results RmsNorm(Call& call) {
  const Tensor x = call.Input();
  const Tensor rows = AsRows(call);
  const double epsilon =
      call.Float("eps", x.dtype() == GT_F64 ? std::numeric_limits<double>::epsilon()
                                            : std::numeric_limits<float>::epsilon());
  const Tensors operands = {rows, RowParameter(call, "weight", rows, 1)};
  const Tensor y = call.emitter()
                       .Op("rms_norm", operands, {{"epsilon", epsilon}})
                       .Reshape(x.shape())
                       .To(x.dtype());
  if (call.op() == "rms_norm") return {y};
  // PyTorch picks the fused form for tensors on a GPU.
  const Tensor wide = rows.Widen().Detach();
  const Tensor scale = ((wide * wide).Reduce("mean", {rows.rank() - 1}) + epsilon).Op("rsqrt");
  const TensorType type = call.ResultType(1);
  return {y, scale.To(type.dtype).Reshape(type.shape)};
}

Tensor PerChannel(Call& call, Key key, Tensor x) {
  return call.Operand(key, x.dtype()).Along(1, x.rank());
}

// x * scale + shift, so that with fixed statistics both fold into constants.
Tensor ScaleAndShift(Call& call, Tensor x, Tensor mean, Tensor scale) {
  if (call.Has("weight")) scale = scale * PerChannel(call, "weight", x);
  const Tensor shift =
      call.Has("bias") ? PerChannel(call, "bias", x) - mean * scale : -(mean * scale);
  return x * scale + shift;
}

// With one factor for each channel, the backward pass keeps only the centered input. The mean gets
// its gradient by way of the shift, from the sum that the bias needs anyway.
Tensor Affine(Call& call, const Moments& moments, Tensor scale) {
  if (call.Has("weight")) scale = scale * PerChannel(call, "weight", moments.centered);
  const Tensor y = moments.centered * scale;
  const Tensor bias = call.Has("bias") ? PerChannel(call, "bias", y) : Tensor();
  if (!call.emitter().for_training()) return bias ? y + bias : y;
  const Tensor shift = (bias ? bias : y.Real(0)).Broadcast(scale.shape());
  return y + shift.Detach(shift - moments.mean * scale.Detach());
}

Tensor UpdatedRunning(Call& call, Key key, Tensor statistic) {
  const double momentum = call.Float("momentum", 0);
  const Tensor current = statistic.Reduce("mean", {0}).Flatten();
  return (call.Operand(key, current.dtype()) * (1 - momentum) + current * momentum)
      .To(call.Get(key).dtype());
}

// Some forms also return a reserve for cuDNN, which is empty.
Results WithReserve(Call& call, Results results) {
  if (call.op().find("_update") != std::string_view::npos) {
    results.emplace_back(call.emitter().Integer(GT_U8, 0).Broadcast(Shape(1, 0)));
  }
  return results;
}

// Batch norm and instance norm differ in whether the statistics span the batch.
Results ChannelNorm(Call& call) {
  call.Ignore({"cudnn_enabled", "momentum"});  // Momentum only matters to running statistics.
  const gt_dtype dtype = call.Input().dtype();
  const Tensor x = call.Input().Widen();
  const double epsilon = call.Float("eps", kDefaultEpsilon);
  if (call.op() == "batch_norm" && sdk::ElementCount(x.shape()) == 0) {
    call.Ignore({"weight", "bias", "running_mean", "running_var", "training"});
    return {call.Input()};
  }
  const bool per_instance = call.op() == "instance_norm";
  const bool functional = call.op().ends_with("_functional");
  const bool always_trains = call.op().starts_with("_batch_norm_with_update");
  if (!call.Flag(per_instance ? "use_input_stats" : "training", always_trains)) {
    const Tensor mean = PerChannel(call, "running_mean", x);
    const Tensor scale = (PerChannel(call, "running_var", x) + epsilon).Op("rsqrt");
    const Tensor y = ScaleAndShift(call, x, mean, scale).To(dtype);
    const Results results = WithReserve(call, WithStatistics(call, y, mean, scale));
    return functional ? Join(results, {call.Get("running_mean"), call.Get("running_var")})
                      : results;
  }
  const Ints axes = per_instance ? Span(2, x.rank()) : OtherAxes({1}, x.rank());
  // PyTorch checks this in Python, so the file does not show it. The variance would be NaN.
  if (const Dim values = sdk::ElementCount(SizesOf(x, axes)); !values.fixed()) {
    call.emitter().Require(1 - Equal(values, 1),
                           call.node().name + " needs more than one value for each channel");
  }
  const Moments moments(x, axes);
  const Tensor scale = moments.InverseDeviation(epsilon);
  const Tensor y = Affine(call, moments, scale).To(dtype);
  Results results = WithReserve(call, WithStatistics(call, y, moments.mean, scale));
  const auto update = [&](Key key, Tensor statistic) {
    if (!call.Has(key)) return;
    const Tensor updated = UpdatedRunning(call, key, statistic.Detach());
    if (functional) {
      results.emplace_back(updated);
    } else {
      call.GetAlias(key)->Write(updated);
    }
  };
  const Tensor count = x.Size(sdk::ElementCount(SizesOf(x, axes)));
  update("running_mean", moments.mean);
  update("running_var", moments.variance * count / (count - 1));
  return results;
}

Results GroupNorm(Call& call) {
  call.Ignore({"cudnn_enabled", "N", "C", "HxW"});  // The sizes repeat the input's.
  const Tensor x = call.Input().Widen();
  const Dim groups = call.Size(call.op() == "group_norm" ? "num_groups" : "group");
  // Statistics are taken for each channel first, which suits any layout of the image.
  const Shape grouped = {x.dim(0), groups, FloorDiv(x.dim(1), groups)};
  const Moments moments(x, Span(2, x.rank()), [&](Tensor means) {
    return means.Reshape(grouped).Reduce("mean", {2}).Broadcast(grouped).Reshape(means.shape());
  });
  const Tensor scale = moments.InverseDeviation(call.Float("eps", kDefaultEpsilon));
  const Tensor y = Affine(call, moments, scale).To(call.Input().dtype());
  if (call.node().outputs.size() == 1) return {y};
  return WithStatistics(call, y, moments.mean.Reshape(grouped).Reduce("mean", {2}),
                        scale.Reshape(grouped).Reduce("mean", {2}));
}

// The gradients of the input, the weight and the bias. The input is normalized along the last axis
// of `rows`, and the weight lies along `weight_axes`.
Results NormGradients(Call& call, const Shape& rows, const Ints& weight_axes) {
  call.Ignore({"output_mask"});  // A result that it leaves out is not used.
  const Tensor gradient = call.Input().Widen();
  const Ints last = {std::ssize(rows) - 1};
  const auto statistic = [&](Key key) {
    return call.Operand(key, gradient.dtype())
        .Reshape(Join(Shape(rows.begin(), rows.end() - 1), {1}));
  };
  const Tensor scale = statistic("rstd");
  const Tensor normalized = (call.Get("input").Widen().Reshape(rows) - statistic("mean")) * scale;
  const Ints shared_axes = OtherAxes(weight_axes, gradient.rank());
  const Tensor of_bias = gradient.Reduce("sum", shared_axes);
  const Tensor of_weight =
      (gradient * normalized.Reshape(gradient.shape())).Reduce("sum", shared_axes);
  const Tensor weight = call.Operand("weight", gradient.dtype(), 1);
  const Tensor weighted =
      (call.Has("weight") ? gradient * weight.Reshape(of_bias.shape()) : gradient).Reshape(rows);
  const Tensor centered = weighted - weighted.Reduce("mean", last);
  const Tensor of_input =
      (centered - normalized * (weighted * normalized).Reduce("mean", last)) * scale;
  const gt_dtype dtype = call.Input().dtype();
  return {of_input.Reshape(gradient.shape()).To(dtype), of_weight.Squeeze(shared_axes).To(dtype),
          of_bias.Squeeze(shared_axes).To(dtype)};
}

Results LayerNormGradients(Call& call) {
  call.Ignore({"bias"});  // Its value has no part in any gradient.
  const int64_t rank = call.Input().rank();
  const Shape rows = AsRows(call).shape();
  return NormGradients(call, rows, Span(std::ssize(rows) - 1, rank));
}

Results GroupNormGradients(Call& call) {
  const Dim groups = call.Size("group");
  const Dim members = FloorDiv(call.Size("C"), groups) * call.Size("HxW");
  return NormGradients(call, {call.Size("N"), groups, members}, {1});
}

// The axes stay, unless -1 asks for the norm of the whole.
Tensor NormExceptAxis(Call& call, Tensor v) {
  const int64_t axis = call.Int("dim", 0);
  const double order = call.Float("pow", 2);
  if (axis == -1) return RowNorms(v.Flatten(), order);
  return VectorNorm(v, order, OtherAxes({WrapAxis(axis, v.rank())}, v.rank()));
}

Results WeightNorm(Call& call) {
  const Promoted x = Promote(call, {0, 1}, Promotion::kFormula);
  const Tensor norm = NormExceptAxis(call, x.operands[0]);
  const Tensor y = x.Round(x.operands[0] * (x.operands[1] / norm));
  return call.op() == "_weight_norm" ? Results{y} : Results{y, norm.To(call.ResultType(1).dtype)};
}

}  // namespace

Rows NormalizationOps() {
  return {
      {"layer_norm native_layer_norm", LayerNorm},
      {"rms_norm _fused_rms_norm", RmsNorm},
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
       "_native_batch_norm_legit_functional _batch_norm_no_update _batch_norm_with_update "
       "_batch_norm_with_update_functional instance_norm",
       ChannelNorm},
      {"group_norm native_group_norm", GroupNorm},
      {"native_layer_norm_backward", LayerNormGradients},
      {"native_group_norm_backward", GroupNormGradients},
      {"_weight_norm _weight_norm_interface", WeightNorm},
      {"norm_except_dim", Promotion::kFormula, NormExceptAxis},
  };
}

}  // namespace geartrain::pt2
