// Python numbers that depend on sizes, and assertions about them.
#include <algorithm>
#include <string>

#include "plugins/pt2/ops/table.h"
#include "plugins/pt2/trace/size_arithmetic.h"

namespace geartrain::pt2 {
namespace {

Results SizeOfAxis(Call& call) {
  const Tensor x = call.Input();
  return {Scalar::OfSize(GT_I64, x.dim(call.Axis("dim", x.rank())))};
}

Tensor FloatArithmetic(std::string_view function, const Tensors& x) {
  function.remove_prefix(function.rfind('.') + 1);
  if (function == "sym_float" || function == "pos") return x.at(0);
  if (function == "neg") return -x.at(0);
  if (function.ends_with("sym_sqrt")) return Sqrt(x.at(0));
  if (function == "truediv") return x.at(0) / x.at(1);
  if (function == "sym_max") return Maximum(x.at(0), x.at(1));
  if (function == "sym_min") return Minimum(x.at(0), x.at(1));
  RefuseUnless(function == "add" || function == "sub" || function == "mul" || function == "pow",
               "this function is not supported on floats that depend on sizes");
  return Binary(std::string(function).c_str(), x.at(0), x.at(1));
}

// A bool or an integer, from floats.
Tensor Judge(std::string_view function, const Tensors& x) {
  const std::string name(function.substr(function.rfind('.') + 1));
  if (name == "floor" || name == "ceil") return x.at(0).Op(name.c_str()).To(GT_I64);
  if (name == "trunc" || name == "sym_int") return x.at(0).To(GT_I64);
  if (name == "gt" || name == "ge") return Binary(name == "gt" ? "lt" : "le", x.at(1), x.at(0));
  RefuseUnless(name == "lt" || name == "le" || name == "eq" || name == "ne",
               "this function is not supported on floats that depend on data");
  return Binary(name.c_str(), x.at(0), x.at(1));
}

Results Arithmetic(Call& call) {
  std::vector<Scalar> operands;
  for (int i = 0; i < std::ssize(call.node().inputs); ++i) operands.push_back(call.GetScalar(i));
  const FxGraph& graph = call.scope().graph();
  const std::string& name = call.node().outputs.at(0).text;
  const auto reals = [&] {
    Tensors all;
    for (const Scalar& x : operands) all.push_back(x.ToTensor(call.emitter(), GT_F64));
    return all;
  };
  if (!graph.integers.contains(name) && !graph.booleans.contains(name))
    return {Scalar{.kind = GT_F64, .computed = FloatArithmetic(call.op(), reals())}};
  const gt_dtype kind = graph.booleans.contains(name) ? GT_BOOL : GT_I64;
  if (std::ranges::any_of(operands, [](const Scalar& x) { return x.kind == GT_F64; })) {
    // A float is computed at run time, too late for a size. The file has the whole expression.
    const SymInt& recorded = (kind == GT_BOOL ? graph.booleans : graph.integers).at(name);
    if (HasFloatFromData(recorded))
      return {call.tracer().NumberFromData(Judge(call.op(), reals()), nullptr)};
    return {Scalar::OfSize(kind, call.tracer().symbols().Evaluate(recorded))};
  }
  std::vector<Fraction> sizes;
  for (const Scalar& x : operands) sizes.push_back({x.ToDim()});
  return {Scalar::OfSize(kind, ApplySizeFunction(call.op(), sizes).Whole())};
}

Results AssertScalar(Call& call) {
  const std::string message(call.Text("assert_msg"));
  if (!call.tracer().waived().contains(call.Size(0).raw()))
    call.emitter().Require(call.Size(0), message);
  return {};
}

Results ConstrainRange(Call& call) {
  const Dim size = call.Size("size");
  const std::string message = size.text() + " is outside the range that the model allows";
  if (call.Has("min") || call.op().ends_with("for_size")) {
    call.emitter().Require(AtMost(call.Size("min", 0), size), message);
  }
  if (call.Has("max")) call.emitter().Require(AtMost(size, call.Size("max")), message);
  return {};
}

Results AssertMetadata(Call& call) {
  call.IgnorePlacement();
  call.Ignore({"stride"});
  const Tensor x = call.Input();
  RefuseUnless(call.Dtype("dtype", x.dtype()) == x.dtype(), "the asserted dtype does not hold");
  int64_t axis = 0;
  for (const Dim size : call.Sizes("size")) {
    call.emitter().Require(Equal(x.dim(axis++), size), "the asserted shape does not hold");
  }
  return {};
}

}  // namespace

Rows SizeOps() {
  return {
      {"sym_size", SizeOfAxis},
      {"sym_numel",
       [](Call& c) {
         return Results{Scalar::OfSize(GT_I64, sdk::ElementCount(c.Input().shape()))};
       }},
      {"_operator.add _operator.sub _operator.mul _operator.truediv _operator.floordiv "
       "_operator.mod "
       "_operator.pow _operator.neg _operator.pos _operator.eq _operator.ne _operator.lt "
       "_operator.le "
       "_operator.gt _operator.ge _operator.and_ _operator.or_ _operator.lshift _operator.rshift "
       "math.trunc math.floor math.ceil torch.sym_not torch.sym_int torch.sym_float torch.sym_ite "
       "torch.sym_max torch.sym_min torch.sym_sqrt torch._sym_sqrt",
       Arithmetic},
      {"_assert_scalar", AssertScalar},
      {"sym_constrain_range sym_constrain_range_for_size", ConstrainRange},
      {"_assert_tensor_metadata", AssertMetadata},
  };
}

}  // namespace geartrain::pt2
