// The operators that PyTorch's quantizers leave in a program: PT2E's and torchao's.
//
// Each gets its plain meaning, in PyTorch's order of operations, since a rounding that falls the
// other way moves a value by a whole step. `simplify` finds the products among them.
#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "plugins/pt2/ops/product.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

void RefuseTraining(const Call& call) {
  RefuseUnless(!call.emitter().for_training(),
               "rounding to integers has no gradient; train the model before it is quantized");
}

// Scales that were computed in a narrower float are handed on as float64, where arithmetic is slow.
Tensor Unwidened(Tensor scale) {
  const sdk::Node node = scale.node();
  if (scale.dtype() != GT_F64 || !node.Is("convert") || !IsFloat(node.operand(0).dtype()))
    return scale;
  return {node.operand(0), &scale.emitter()};
}

bool IsByte(gt_dtype dtype) { return dtype == GT_I8 || dtype == GT_U8; }

// Both broadcast against the tensor that they concern. There may be no zero point.
struct Grid {
  Tensor scale;
  Tensor zero;
};

Grid ReadGrid(Call& call, const Shape& shape) {
  const Tensor zero = call.Optional("zero_points");
  return {Unwidened(call.Get("scales")).Reshape(shape), zero ? zero.Reshape(shape) : zero};
}

Grid ChannelGrid(Call& call) {
  const Tensor x = call.Input();
  Shape shape(x.rank(), 1);
  shape[call.Axis("axis", x.rank())] = call.Get("scales").dim(0);
  return ReadGrid(call, shape);
}

Grid TokenGrid(Call& call) { return {Unwidened(call.Get("scales")), call.Get("zero_points")}; }

// The tensor, with its groups along a new last axis.
std::pair<Tensor, Grid> InGroups(Call& call) {
  const Tensor x = call.Input();
  Dim size = call.Size("group_size");
  RefuseUnless(Fixed(size) > 0 && x.rank() > 0, "the groups are empty");
  if (call.Get("scales").dim(-1) == 1) size = Min(size, x.dim(-1));
  const Shape groups = Join(SizesOf(x, Span(0, x.rank() - 1)), {FloorDiv(x.dim(-1), size)});
  return {x.Reshape(Join(groups, {size})), ReadGrid(call, Join(groups, {1}))};
}

// A number, or a tensor with one element.
Tensor NumberOf(Call& call, Key key, gt_dtype dtype) {
  return call.IsTensor(key) ? Unwidened(call.Get(key)).To(dtype).Reshape({})
                            : call.Operand(key, dtype);
}

Tensor InSteps(Tensor x, Tensor scale) {
  const gt_dtype dtype = PromoteTypes(x.dtype(), scale.dtype());
  return x.To(dtype) * (1 / scale).To(dtype);
}

Tensor Shifted(Tensor steps, Tensor zero) {
  if (!zero) return steps;
  const gt_dtype dtype = PromoteTypes(steps.dtype(), zero.dtype());
  return steps.To(dtype) + zero.To(dtype);
}

Tensor Limited(Call& call, Tensor steps) {
  return Clamp(steps, NumberOf(call, "quant_min", steps.dtype()),
               NumberOf(call, "quant_max", steps.dtype()));
}

Tensor Codes(Call& call, Tensor steps) {
  RefuseTraining(call);
  return Limited(call, steps).To(call.Dtype("dtype", GT_I8));
}

Tensor QuantizeTensor(Call& call) {
  Tensor inverse;
  if (call.IsTensor("scale")) {
    inverse = 1 / Unwidened(call.Get("scale")).Widen().Reshape({});
  } else {
    RefuseUnless(call.Float("scale", 0) != 0, "the scale is 0");
    inverse = call.emitter().Real(GT_F32, 1 / call.Float("scale", 0));
  }
  const Tensor steps = call.Input().Widen() * inverse.To(GT_F32);
  return Codes(call, steps.Op("round") + NumberOf(call, "zero_point", GT_F32));
}

Tensor QuantizeChannels(Call& call) {
  const Grid grid = ChannelGrid(call);
  return Codes(call, Shifted(InSteps(call.Input().Widen(), grid.scale).Op("round"), grid.zero));
}

// The operators for tokens and groups add the zero point before they round.
Tensor QuantizeShifted(Call& call, Tensor x, const Grid& grid) {
  return Codes(call, Shifted(InSteps(x, grid.scale), grid.zero).Op("round"));
}

Tensor FakeQuantizeChannels(Call& call) {
  RefuseTraining(call);
  const Grid grid = ChannelGrid(call);
  const Tensor scale = grid.scale.To(GT_F32);
  const Tensor steps = InSteps(call.Input(), scale).Op("round");
  const Tensor zero = grid.zero.To(GT_I32).To(steps.dtype());
  return (Limited(call, steps + zero) - zero) * scale.To(steps.dtype());
}

// What the codes say of themselves changes no value.
void IgnoreCodeType(Call& call) { call.Ignore({"quant_min", "quant_max", "dtype", "input_dtype"}); }

// Bytes and their differences are exact in float32, and the half types compute in that anyway.
gt_dtype ComputedIn(gt_dtype dtype) { return dtype == GT_F64 ? GT_F64 : GT_F32; }

// `steps` are of ComputedIn(dtype). The product is rounded to `dtype`.
Tensor TimesScale(Tensor steps, Tensor scale, gt_dtype dtype) {
  return (steps * scale.To(steps.dtype())).To(dtype);
}

// The codes are first converted to `dtype`, and so is their difference from the zero point.
Tensor DifferenceIn(gt_dtype dtype, Tensor codes, Tensor zero) {
  const gt_dtype wide = ComputedIn(dtype);
  const bool is_exact = IsByte(codes.dtype()) && (!zero || !IsFloat(zero.dtype()));
  if (is_exact) return zero ? codes.To(wide) - zero.To(wide) : codes.To(wide);
  return (zero ? codes.To(dtype) - zero.To(dtype) : codes.To(dtype)).To(wide);
}

Tensor DequantizeTensor(Call& call) {
  IgnoreCodeType(call);
  const gt_dtype dtype = call.Dtype("out_dtype", GT_F32);
  const Tensor zero = call.IsTensor("zero_point") ? call.Get("zero_point").Reshape({})
                                                  : call.Operand("zero_point", GT_I64);
  const Tensor steps = DifferenceIn(dtype, call.Input(), zero);
  return TimesScale(steps, NumberOf(call, "scale", steps.dtype()), dtype);
}

// These subtract in the type of the codes and zero points. Bytes may then wrap around, unless the
// range of both is narrow.
Tensor Dequantized(Call& call, Tensor codes, const Grid& grid, const char* dtype_key) {
  Tensor zero = grid.zero;
  const gt_dtype common = zero ? PromoteTypes(codes.dtype(), zero.dtype()) : codes.dtype();
  const double width = call.Float("quant_max", 0) - call.Float("quant_min", 0);
  const bool may_wrap = common == GT_U8 || (common == GT_I8 && width > INT8_MAX);
  IgnoreCodeType(call);
  if (zero && (may_wrap || !IsByte(codes.dtype()) || sdk::IsHalf(common))) {
    codes = codes.To(common) - zero.To(common);
    zero = {};
  }
  const gt_dtype dtype = PromoteTypes(common, grid.scale.dtype());
  const gt_dtype wide = ComputedIn(dtype);
  const Tensor steps = (IsByte(codes.dtype()) ? codes : codes.To(dtype)).To(wide);
  return TimesScale(zero ? steps - zero.To(wide) : steps, grid.scale, dtype)
      .To(call.Dtype(dtype_key, GT_F32));
}

// The least and greatest along the axes, stretched to include 0.
struct Extremes {
  Extremes(Tensor x, const Ints& axes)
      : low(Minimum(x.Reduce("min", axes), 0)), high(Maximum(x.Reduce("max", axes), 0)) {}

  Tensor Width() const { return high - low; }
  Tensor Reach() const { return Maximum(-low, high); }

  Tensor low;
  Tensor high;
};

// A half type meets a number in float32.
Tensor DividedBy(Tensor x, double number) { return (x.Widen() / number).To(x.dtype()); }

Results AsRecorded(Call& call, Tensor scale, Tensor zero) {
  RefuseTraining(call);
  const TensorType scales = call.ResultType(0);
  const TensorType zeros = call.ResultType(1);
  return {scale.Reshape(scales.shape).To(scales.dtype), zero.Reshape(zeros.shape).To(zeros.dtype)};
}

Results ChooseForTensor(Call& call) {
  const Extremes range(call.Input(), Span(0, call.Input().rank()));
  const double least = call.Float("quant_min", 0);
  const double count = call.Float("quant_max", 0) - least;
  const bool symmetric = call.op().ends_with("symmetric");
  const Tensor step =
      symmetric ? DividedBy(range.Reach(), count / 2) : DividedBy(range.Width(), count);
  const Tensor scale = Maximum(step.To(GT_F32), call.Float("eps", 0));
  const double middle = call.Dtype("dtype", GT_I8) == GT_U8 ? 128 : 0;
  return AsRecorded(call, scale,
                    symmetric ? scale.Real(middle)
                              : Limited(call, least - (range.low.To(GT_F32) / scale).Op("round")));
}

Results ChooseForTokens(Call& call) {
  RefuseUnless(call.Dtype("dtype", GT_I8) == GT_I8, "the dtype must be int8");
  const Tensor x = call.Input();
  Tensor reach = Abs(x).Reduce("max", {x.rank() - 1});
  if (reach.dtype() == GT_F16) reach = reach.Widen();
  return AsRecorded(call, DividedBy(Maximum(reach, 1e-5), INT8_MAX),
                    reach.Real(0).Broadcast(reach.shape()));
}

Results ChooseAsymmetricForTokens(Call& call) {
  call.Ignore({"dtype"});  // PyTorch takes int8's range whatever this is.
  const Extremes range(call.Input(), {call.Input().rank() - 1});
  const Tensor scale =
      Maximum(DividedBy(range.Width(), UINT8_MAX), std::numeric_limits<float>::epsilon());
  const Tensor low = range.low / scale;
  const Tensor high = range.high / scale;
  const Tensor zero =
      Where((INT8_MIN + low) + (INT8_MAX + high) > 0, INT8_MIN - low, INT8_MAX - high);
  return AsRecorded(call, scale.Widen(), Clamp(zero, INT8_MIN, INT8_MAX).Op("round"));
}

// torchao's tensor, reshaped so that some axes run within a block and the others count blocks.
struct Blocks {
  explicit Blocks(Call& call) {
    const Tensor input = call.Input();
    const Shape sizes = call.Sizes("block_size");
    RefuseUnless(std::ssize(sizes) == input.rank(), "block_size does not have one size per axis");
    Shape shape;
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      const Dim size = sizes[axis];
      if (size == 1 || size != input.dim(axis)) {
        RefuseUnless(size.lower_bound() > 0, "a block may be empty");
        shape.push_back(FloorDiv(input.dim(axis), size));
        counts.push_back(shape.back());
      }
      if (size == 1) continue;
      axes.push_back(std::ssize(shape));
      shape.push_back(size);
      counts.emplace_back(1);
    }
    x = input.Reshape(shape);
  }

  Grid ReadGrid(Call& call) const {
    const Tensor zero = call.Optional("zero_point");
    return {call.Get("scale").Reshape(counts), zero ? zero.Reshape(counts) : zero};
  }

  Tensor x;
  Ints axes;     // Those within a block.
  Shape counts;  // The shape of x, with 1 for those.
};

// The least and greatest code, which default to those of the dtype.
std::pair<double, double> CodeRange(Call& call, const char* dtype_key) {
  const gt_dtype dtype = call.Dtype(dtype_key, GT_I8);
  RefuseUnless(!IsFloat(dtype) && dtype != GT_BOOL && gt_dtype_size(dtype) <= 4,
               "the codes must be integers of at most 32 bits");
  const auto count = static_cast<double>(int64_t{1} << (8 * gt_dtype_size(dtype)));
  const double least = sdk::IsSigned(dtype) ? -count / 2 : 0;
  return {call.Float("quant_min", least), call.Float("quant_max", least + count - 1)};
}

Tensor QuantizeBlocks(Call& call) {
  RefuseTraining(call);
  const Blocks blocks(call);
  const Grid grid = blocks.ReadGrid(call);
  const auto [least, most] = CodeRange(call, "output_dtype");
  return Clamp(Shifted(InSteps(blocks.x, grid.scale).Op("round"), grid.zero), least, most)
      .To(call.ResultType().dtype)
      .Reshape(call.Input().shape());
}

Tensor DequantizeBlocks(Call& call) {
  IgnoreCodeType(call);
  const Blocks blocks(call);
  const Grid grid = blocks.ReadGrid(call);
  const gt_dtype dtype = call.Dtype("output_dtype", GT_F32);
  const gt_dtype common = PromoteTypes(dtype, grid.scale.dtype());
  const Tensor steps = DifferenceIn(dtype, blocks.x, grid.zero).To(ComputedIn(common));
  return TimesScale(steps, grid.scale, common).To(dtype).Reshape(call.Input().shape());
}

double SmallestNormal(gt_dtype dtype) {
  return dtype == GT_F16 ? 0x1p-14 : dtype == GT_F64 ? 0x1p-1022 : 0x1p-126;
}

Results ChooseForBlocks(Call& call) {
  call.Ignore({"scale_dtype", "zero_point_dtype", "keepdim"});  // The recorded types tell these.
  const Blocks blocks(call);
  // With no axis to reduce, PyTorch reduces all.
  const Extremes range(blocks.x, blocks.axes.empty() ? Span(0, blocks.x.rank()) : blocks.axes);
  const auto [least, most] = CodeRange(call, "target_dtype");
  const double floor = call.Float("eps", SmallestNormal(blocks.x.dtype()));
  const std::string_view mapping = call.Text("mapping_type");
  if (mapping == "ASYMMETRIC") {
    const Tensor scale = Maximum(DividedBy(range.Width(), most - least), floor);
    return AsRecorded(call, scale, Clamp(least - (range.low / scale).Op("round"), least, most));
  }
  Tensor scale;
  if (mapping == "SYMMETRIC") {
    scale = DividedBy(range.Reach(), (most - least) / 2);
  } else {
    RefuseUnless(mapping == "SYMMETRIC_NO_CLIPPING_ERR", "this mapping_type is not supported");
    const Tensor below = DividedBy(range.low, least);
    const Tensor above = DividedBy(range.high, most);
    scale = Where(below > above, below, above);
  }
  return AsRecorded(call, Maximum(scale, floor),
                    scale.Real((most + least + 1) / 2).Op("trunc").Broadcast(scale.shape()));
}

Alias* InnerTensorOf(Call& call) {
  Subclasses& subclasses = call.tracer().subclasses();
  const std::string name = subclasses.NameOfAttribute(call.GetAlias(0), call.Text(1));
  if (Alias* inner = subclasses.FindInner(name)) return inner;
  Alias* further = call.tracer().StandIn(call.scope(), call.node().outputs.at(0)).alias;
  RefuseUnless(further != nullptr, "this attribute is no tensor");
  subclasses.AddSubclass(further, name);
  return further;
}

Tensor ProductWithBytes(Call& call) {
  const Tensor x = call.Input();
  const Tensor sums = Matmul(x.Widen(), call.Get(1).To(GT_F32), /*transpose_b=*/true);
  return (sums * call.Get(2).To(GT_F32)).To(x.dtype());
}

}  // namespace

Rows QuantizationOps() {
  return {
      {"quantized_decomposed.quantize_per_tensor", QuantizeTensor},
      {"quantized_decomposed.quantize_per_channel", QuantizeChannels},
      {"quantized_decomposed.quantize_per_token",
       [](Call& c) { return QuantizeShifted(c, c.Input(), TokenGrid(c)); }},
      {"quantized_decomposed.quantize_per_channel_group",
       [](Call& c) {
         const auto [x, grid] = InGroups(c);
         return QuantizeShifted(c, x, grid).Reshape(c.Input().shape());
       }},
      {"quantized_decomposed.dequantize_per_tensor", DequantizeTensor},
      {"quantized_decomposed.dequantize_per_channel",
       [](Call& c) { return Dequantized(c, c.Input(), ChannelGrid(c), "out_dtype"); }},
      {"quantized_decomposed.dequantize_per_token",
       [](Call& c) { return Dequantized(c, c.Input(), TokenGrid(c), "output_dtype"); }},
      {"quantized_decomposed.dequantize_per_channel_group",
       [](Call& c) {
         const auto [codes, grid] = InGroups(c);
         return Dequantized(c, codes, grid, "output_dtype").Reshape(c.Input().shape());
       }},
      {"quantized_decomposed.choose_qparams quantized_decomposed.choose_qparams_symmetric",
       ChooseForTensor},
      {"quantized_decomposed.choose_qparams_per_token", ChooseForTokens},
      {"quantized_decomposed.choose_qparams_per_token_asymmetric "
       "quantized_decomposed._choose_qparams_per_token_asymmetric_impl",
       ChooseAsymmetricForTokens},
      {"quantized_decomposed.fake_quant_per_channel", FakeQuantizeChannels},
      {"quantized_decomposed.convert_element_type",
       [](Call& c) { return c.Input().To(c.Dtype("dtype", GT_F32)); }},
      {"torchao.quantize_affine", QuantizeBlocks},
      {"torchao.dequantize_affine", DequantizeBlocks},
      {"torchao.choose_qparams_affine", ChooseForBlocks},
      {"export.access_subclass_inner_tensor", InnerTensorOf},
      {"_int_mm", [](Call& c) { return Matmul(c.Get(0).To(GT_I32), c.Get(1).To(GT_I32)); }},
      {"_weight_int8pack_mm", ProductWithBytes},
      {"_weight_int4pack_mm _weight_int4pack_mm_for_cpu _dyn_quant_matmul_4bit",
       "its weights are arranged for the machine that packed them; quantize with torchao's "
       "IntxWeightOnlyConfig"},
  };
}

}  // namespace geartrain::pt2
