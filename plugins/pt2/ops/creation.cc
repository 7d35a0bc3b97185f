// New tensors, copies and conversions.
#include "plugins/pt2/ops/places.h"
#include "plugins/pt2/ops/shared.h"
#include "plugins/pt2/ops/slopes.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

// The dtype argument. Without one, PyTorch infers the dtype or takes the default that held at
// export, and the file records the outcome.
gt_dtype NewDtype(Call& call) {
  call.IgnorePlacement();
  return call.Dtype("dtype", call.ResultType().dtype);
}

// Serves zeros(size), x.new_zeros(size) and zeros_like(x), and likewise ones, full and empty.
Tensor Filled(Call& call) {
  const gt_dtype dtype = NewDtype(call);
  const Shape shape = call.Has("size") ? call.Sizes("size") : call.Input().shape();
  call.Ignore({"self", "stride", "physical_layout"});
  const bool ones = call.op().find("ones") != std::string_view::npos;
  return call.Operand("fill_value", dtype, ones ? 1 : 0).Broadcast(shape);
}

Tensor Arange(Call& call) {
  const gt_dtype dtype = NewDtype(call);
  bool whole = true;
  for (const Key key : {"start", "end", "step"}) {
    whole = whole && (!call.Has(key) || call.GetScalar(key).kind != GT_F64);
  }
  // With floats the length depends on rounding, which PyTorch has already done.
  if (!whole) call.Ignore({"end"});
  const Dim step = whole ? call.Size("step", 1) : 1;
  const Dim length = whole ? 0 - FloorDiv(call.Size("start", 0) - call.Size("end"), step)
                           : call.ResultType().shape.at(0);
  const gt_dtype exact = whole || !IsFloat(dtype) ? GT_I64 : GT_F64;
  const Tensor scaled = call.Scaled(call.emitter().Iota(length).To(exact), "step");
  const bool from_zero = whole ? call.Size("start", 0) == 0 : !call.Has("start");
  return (from_zero ? scaled : scaled + call.Operand("start", exact)).To(dtype);
}

// Serves linspace and logspace.
Tensor Spaced(Call& call) {
  const gt_dtype dtype = NewDtype(call);
  const bool logarithmic = call.op() == "logspace";
  const Dim steps = call.Size("steps");
  // PyTorch rounds the ends to the dtype first, except the exponent of a single power.
  const auto end = [&](Key key) {
    const Tensor x = call.Operand(key, logarithmic && steps == 1 ? GT_F64 : dtype);
    return IsFloat(dtype) && !logarithmic ? x.Widen() : x.To(GT_F64);
  };
  const Tensor start = end("start");
  const Tensor y = EvenlySpaced(start, end("end"), steps);
  return (logarithmic ? Binary("pow", call.Float("base", 10), y) : y).To(dtype);
}

Tensor Eye(Call& call) {
  const Dim rows = call.Size("n");
  const Tensor row = call.emitter().Iota(rows, 0, 2);
  return Eq(row, call.emitter().Iota(call.Size("m", rows), 1, 2)).To(NewDtype(call));
}

Tensor OneHot(Call& call) {
  const Dim given = call.Size("num_classes", -1);
  const Tensor classes = call.emitter().Iota(
      given != -1 ? given : call.tracer().SizeFromData(CountOfClasses(call.Input())));
  // Taking each class from the list makes one that is out of range an error.
  return Eq(classes.Take(0, call.Input()).Unsqueeze(-1), classes).To(GT_I64);
}

Tensor Copy(Call& call) {
  call.IgnorePlacement();
  return call.Input().To(call.Dtype("dtype", call.Input().dtype()));
}

// These return the tensor itself, not a copy, when nothing about it has to change.
Results ConvertIfNeeded(Call& call) {
  const Tensor x = call.Input();
  const Tensor converted = call.Has("other") ? x.To(call.Get("other").dtype()) : Copy(call);
  call.IgnorePlacement();
  const TensorMeta& before = call.InputMeta();
  const TensorMeta& after = call.ResultMeta();
  const bool same = converted == x && before.device == after.device &&
                    Examples(before.strides) == Examples(after.strides);
  if (call.Flag("copy") || !same) return {converted};
  return {call.GetAlias(0)};
}

Tensor Assign(Call& call, Key source) {
  const Tensor x = call.Input();
  call.Ignore({"non_blocking"});
  const Tensor y = call.Operand(source, x.dtype(), 0).Broadcast(x.shape());
  // A view's base gets its zeros when the view is written back.
  return call.GetAlias(0)->root() == call.GetAlias(0) ? WithZeroSlope(y, x) : y;
}

}  // namespace

Rows CreationOps() {
  return {
      {"zeros ones full empty empty_strided empty_permuted zeros_like ones_like full_like "
       "empty_like "
       "new_zeros new_ones new_full new_empty new_empty_strided",
       Filled},
      {"scalar_tensor", [](Call& c) { return c.Operand("s", NewDtype(c)); }},
      {"arange", Arange},
      {"linspace logspace", Spaced},
      {"eye", Eye},
      {"one_hot", OneHot},
      {"clone _to_copy lift_fresh lift_fresh_copy alias_copy", Copy},
      {"detach_copy", [](Call& c) { return Copy(c).Detach(); }},
      {"to type_as contiguous", ConvertIfNeeded},
      {"copy", [](Call& c) { return Assign(c, "src"); }},
      {"fill zero", [](Call& c) { return Assign(c, "value"); }},
  };
}

}  // namespace geartrain::pt2
