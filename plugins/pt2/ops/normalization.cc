// Layer, RMS, batch, instance, group and weight norm.
#include <limits>

#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

constexpr double kDefaultEpsilon = 1e-5;

// The reduced axes stay, with size 1.
struct Moments {
  Moments(Tensor x, const Ints& axes)
      : mean(x.Reduce("mean", axes)),
        centered(x - mean),
        variance((centered * centered).Reduce("mean", axes)) {}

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
    const Tensor value = statistic.To(type.dtype);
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

Tensor RmsNorm(Call& call) {
  const Tensor x = call.Input();
  const Tensor rows = AsRows(call);
  const double epsilon =
      call.Float("eps", x.dtype() == GT_F64 ? std::numeric_limits<double>::epsilon()
                                            : std::numeric_limits<float>::epsilon());
  return call.emitter()
      .Op("rms_norm", {rows, RowParameter(call, "weight", rows, 1)}, {{"epsilon", epsilon}})
      .Reshape(x.shape())
      .To(x.dtype());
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

Tensor Affine(Call& call, Tensor x) {
  if (call.Has("weight")) x = x * PerChannel(call, "weight", x);
  return call.Has("bias") ? x + PerChannel(call, "bias", x) : x;
}

void UpdateRunning(Call& call, Key key, Tensor statistic) {
  const double momentum = call.Float("momentum", 0);
  if (!call.Has(key)) return;
  const Tensor current = statistic.Reduce("mean", {0}).Flatten();
  call.GetAlias(key)->Write(call.Operand(key, current.dtype()) * (1 - momentum) +
                            current * momentum);
}

// Batch norm and instance norm differ in whether the statistics span the batch.
Results ChannelNorm(Call& call) {
  call.Ignore({"cudnn_enabled"});
  const gt_dtype dtype = call.Input().dtype();
  const Tensor x = call.Input().Widen();
  const double epsilon = call.Float("eps", kDefaultEpsilon);
  const bool per_instance = call.op() == "instance_norm";
  if (!call.Flag(per_instance ? "use_input_stats" : "training")) {
    call.Ignore({"momentum"});
    const Tensor mean = PerChannel(call, "running_mean", x);
    const Tensor scale = (PerChannel(call, "running_var", x) + epsilon).Op("rsqrt");
    return WithStatistics(call, ScaleAndShift(call, x, mean, scale).To(dtype), mean, scale);
  }
  const Ints axes = per_instance ? Span(2, x.rank()) : OtherAxes({1}, x.rank());
  const Moments moments(x, axes);
  const Tensor count = x.Size(sdk::ElementCount(SizesOf(x, axes)));
  UpdateRunning(call, "running_mean", moments.mean);
  UpdateRunning(call, "running_var", moments.variance * count / (count - 1));
  const Tensor scale = moments.InverseDeviation(epsilon);
  return WithStatistics(call, Affine(call, moments.centered * scale).To(dtype), moments.mean,
                        scale);
}

Results GroupNorm(Call& call) {
  call.Ignore({"cudnn_enabled", "N", "C", "HxW"});  // The sizes repeat the input's.
  const Tensor x = call.Input().Widen();
  const Dim groups = call.Size(call.op() == "group_norm" ? "num_groups" : "group");
  const Dim members = FloorDiv(x.dim(1), groups) * sdk::ElementCount(SizesOf(x, Span(2, x.rank())));
  const Moments moments(x.Reshape({x.dim(0), groups, members}), {2});
  const Tensor scale = moments.InverseDeviation(call.Float("eps", kDefaultEpsilon));
  const Tensor y = Affine(call, (moments.centered * scale).Reshape(x.shape()));
  return WithStatistics(call, y.To(call.Input().dtype()), moments.mean, scale);
}

Tensor WeightNorm(Call& call, Tensor v, Tensor g) {
  const int64_t axis = call.Int("dim", 0);
  const Ints kept = axis == -1 ? Ints{} : Ints{WrapAxis(axis, v.rank())};
  return v * (g / VectorNorm(v, 2, OtherAxes(kept, v.rank())));
}

}  // namespace

Rows NormalizationOps() {
  return {
      {"layer_norm native_layer_norm", LayerNorm},
      {"rms_norm", RmsNorm},
      {"batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_no_training "
       "instance_norm",
       ChannelNorm},
      {"group_norm native_group_norm", GroupNorm},
      {"_weight_norm", Promotion::kFormula, WeightNorm},
  };
}

}  // namespace geartrain::pt2
