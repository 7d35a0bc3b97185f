// Complex tensors, as their real and imaginary parts.
#ifndef PLUGINS_PT2_OPS_COMPLEX_H_
#define PLUGINS_PT2_OPS_COMPLEX_H_

#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {

// The parts broadcast against each other.
struct Complex {
  Tensor real;
  Tensor imaginary;
};

inline Complex operator+(Complex a, Complex b) {
  return {a.real + b.real, a.imaginary + b.imaginary};
}
inline Complex operator-(Complex a, Complex b) {
  return {a.real - b.real, a.imaginary - b.imaginary};
}
inline Complex operator*(Complex a, Term b) { return {a.real * b, a.imaginary * b}; }
inline Complex operator*(Complex a, Complex b) {
  return {a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}
inline Complex Conjugate(Complex z) { return {z.real, -z.imaginary}; }
template <typename Function>
Complex EachPart(Complex z, const Function& function) {
  return {function(z.real), function(z.imaginary)};
}

inline Complex FromReal(Tensor x) { return {x, x.Real(0).Broadcast(x.shape())}; }
// As torch.view_as_real.
inline Tensor Pairs(Complex z) {
  return Concat({z.real.Unsqueeze(-1), z.imaginary.Unsqueeze(-1)}, z.real.rank());
}

inline bool IsComplex(const Binding& binding) {
  return binding.imaginary != nullptr || (binding.scalar && binding.scalar->imaginary);
}

// A tensor or a number, real or complex, with parts of this dtype.
inline Complex GetComplex(Call& call, Key key, gt_dtype dtype) {
  const Binding z = call.GetBinding(key);
  if (z.imaginary != nullptr) return {z.alias->Read().To(dtype), z.imaginary->Read().To(dtype)};
  if (!z.scalar) return FromReal(call.Get(key).To(dtype));
  return {z.scalar->ToTensor(call.emitter(), dtype),
          call.emitter().Real(dtype, z.scalar->imaginary.value_or(0))};
}

// With the dtype that the file records for the call's result.
inline Results ComplexResult(Call& call, Complex z) {
  const Shape shape = BroadcastShapes(z.real.shape(), z.imaginary.shape());
  const gt_dtype dtype = ToDtype(PartType(call.ResultMeta().scalar_type));
  return {Result(z.real.To(dtype).Broadcast(shape), z.imaginary.To(dtype).Broadcast(shape))};
}

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OPS_COMPLEX_H_
