#include "geartrain/kit/tensor.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace geartrain::inline notation {
namespace {

void Check(const sdk::Builder& builder) {
  if (!builder.status().ok()) Refuse(builder.status().message());
}

std::pair<Tensor, Tensor> Resolve(Term a, Term b) {
  return {a.tensor ? a.tensor : b.tensor.Real(a.number),
          b.tensor ? b.tensor : a.tensor.Real(b.number)};
}

bool IsBool(Term a, Term b) { return (a.tensor ? a : b).tensor.dtype() == GT_BOOL; }

template <typename T>
std::vector<T> With(std::vector<T> list, int64_t index, T item) {
  list.at(index) = item;
  return list;
}

// A cut that happens to keep all of a fixed axis would not at another size. Gears may run a batch
// at another size, so the cut stays visible, as an op that changes nothing and that simplify
// removes.
Tensor CutWhole(Tensor x, int64_t axis) {
  return x.dim(axis).fixed() ? x.Op("concat", {{"axis", axis}}) : x;
}

}  // namespace

sdk::Builder Emitter::NewBuilder() const {
  sdk::Builder builder(graph_);
  builder.set_source(source_);
  return builder;
}

Tensors Emitter::Create(const char* op, const Tensors& operands, const Attrs& attrs) {
  for (const Tensor operand : operands) RefuseUnless(bool(operand), "a tensor is None");
  sdk::Builder builder = NewBuilder();
  const sdk::Node node = builder.Create(op, {operands.begin(), operands.end()}, attrs);
  Check(builder);
  Tensors results;
  for (const sdk::Value result : node.results()) results.emplace_back(result, this);
  return results;
}

Tensor Emitter::Op(const char* op, const Tensors& operands, const Attrs& attrs) {
  return Create(op, operands, attrs).at(0);
}

Tensor Emitter::Clone(sdk::Node model, const Tensors& operands, const Attrs& replaced) {
  sdk::Builder builder = NewBuilder();
  const sdk::Node node = builder.Clone(model, {operands.begin(), operands.end()}, replaced);
  Check(builder);
  return {node.result(), this};
}

Tensor Emitter::Real(gt_dtype dtype, double number) {
  if (dtype == GT_I64 && std::abs(number) < 0x1p63) {
    return Integer(dtype, static_cast<int64_t>(number));
  }
  sdk::Builder builder = NewBuilder();
  const sdk::Value value = builder.Scalar(dtype, number);
  Check(builder);
  return {value, this};
}

Tensor Emitter::Integer(gt_dtype dtype, int64_t number) {
  sdk::Builder builder = NewBuilder();
  const sdk::Value value = builder.Scalar(dtype, number);
  Check(builder);
  return {value, this};
}

Tensor Emitter::Size(gt_dtype dtype, Dim size) {
  return size.fixed() ? Integer(dtype, size.raw()) : Op("size", {}, {{"value", size}}).To(dtype);
}

Tensor Emitter::Iota(Dim size, int64_t axis, int64_t rank) {
  return Op("iota", {}, {{"size", size}}).Along(axis, rank);
}

void Emitter::Require(Dim holds, const std::string& message) {
  if (holds == 0 || !holds.valid()) Refuse(message);
  if (holds.fixed() || !required_.insert(holds.raw()).second) return;
  Create("require", {}, {{"holds", holds}, {"message", message}});
}

Emitter& Tensor::emitter() const {
  RefuseUnless(emitter_ != nullptr, "a tensor is None");
  return *emitter_;
}

Tensor Tensor::Op(const char* op, const Attrs& attrs) const {
  return emitter().Op(op, {*this}, attrs);
}

Tensor Tensor::To(gt_dtype type) const {
  return dtype() == type ? *this : Op("convert", {{"dtype", type}});
}

Tensor Tensor::Widen() const {
  return dtype() == GT_F16 || dtype() == GT_BF16 ? To(GT_F32) : *this;
}

Tensor Tensor::Detach(Tensor path) const {
  if (!emitter().for_training() || !IsFloat(dtype())) return *this;
  return emitter().Op("detach", path ? Tensors{*this, path} : Tensors{*this});
}

Tensor Tensor::Reshape(const Shape& sizes) const {
  return shape() == sizes ? *this : Op("reshape", {{"shape", sizes}});
}

Tensor Tensor::Unsqueeze(int64_t axis) const {
  axis = WrapAxis(axis, rank() + 1);
  // Beside an axis of size 1, a reshape would not tell gears which of the two is the new one.
  if ((axis > 0 && dim(axis - 1) == 1) || (axis < rank() && dim(axis) == 1)) {
    return Broadcast(Join({1}, shape()))
        .Permute(Join(Join(Span(1, axis + 1), {0}), Span(axis + 1, rank() + 1)));
  }
  Shape sizes = shape();
  sizes.insert(sizes.begin() + axis, 1);
  return Reshape(sizes);
}

Tensor Tensor::Squeeze(const Ints& axes) const {
  return Reshape(SizesOf(*this, OtherAxes(axes, rank())));
}

Tensor Tensor::WithRank(int64_t least) const {
  return least > rank() ? Reshape(Join(Shape(least - rank(), 1), shape())) : *this;
}

Tensor Tensor::Along(int64_t axis, int64_t new_rank) const {
  return Reshape(With(Shape(new_rank, 1), axis, sdk::ElementCount(shape())));
}

Tensor Tensor::Broadcast(const Shape& sizes) const {
  return shape() == sizes ? *this : Op("broadcast", {{"shape", sizes}});
}

Tensor Tensor::Permute(const Ints& permutation) const {
  return permutation == Span(0, rank()) ? *this : Op("transpose", {{"permutation", permutation}});
}

Tensor Tensor::Narrow(int64_t axis, Dim start, Dim length, int64_t step) const {
  if (start == 0 && length == dim(axis) && step == 1) return CutWhole(*this, axis);
  return Op("slice", {{"starts", With(Shape(rank(), 0), axis, start)},
                      {"shape", With(shape(), axis, length)},
                      {"steps", With(Ints(rank(), 1), axis, step)}});
}

Tensor Tensor::Overwrite(int64_t axis, Dim start, Tensor part, int64_t step) const {
  const bool whole = start == 0 && part.shape() == shape() && step == 1;
  return emitter().Op("update_slice",
                      {whole ? CutWhole(*this, axis) : *this, whole ? CutWhole(part, axis) : part},
                      {{"starts", With(Shape(rank(), 0), axis, start)},
                       {"steps", With(Ints(rank(), 1), axis, step)}});
}

Tensor Tensor::Take(int64_t axis, Tensor index) const {
  return emitter().Op("gather", {*this, index.To(GT_I64)}, {{"axis", axis}});
}

Tensor Tensor::Reduce(const char* kind, Ints axes) const {
  std::sort(axes.begin(), axes.end());
  return axes.empty() ? *this : Op("reduce", {{"kind", kind}, {"axes", axes}});
}

Tensor Binary(const char* op, Term a, Term b) {
  const auto [left, right] = Resolve(a, b);
  return left.emitter().Op(op, {left, right});
}

Tensor operator+(Term a, Term b) { return Binary(IsBool(a, b) ? "or" : "add", a, b); }
Tensor operator*(Term a, Term b) { return Binary(IsBool(a, b) ? "and" : "mul", a, b); }

Tensor IsInfinite(Tensor x) { return IsFloat(x.dtype()) ? Eq(Abs(x), INFINITY) : Ne(x, x); }

Tensor Where(Tensor condition, Term a, Term b) {
  const auto [left, right] = Resolve(a, b);
  return condition.emitter().Op("select", {condition, left, right});
}

Tensor Concat(const Tensors& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : parts.at(0).emitter().Op("concat", parts, {{"axis", axis}});
}

Tensors IndicesAlong(int64_t axis, Tensor index) {
  Tensors indices;
  for (int64_t i = 0; i < index.rank(); ++i) {
    indices.push_back(i == axis ? index.To(GT_I64) : index.Iota(i));
  }
  return indices;
}

Tensor TakeAlong(Tensor x, int64_t axis, Tensor index) {
  RefuseUnless(index.rank() == x.rank(), "the index and the tensor differ in rank");
  return x.emitter().Op("gather", Join({x}, IndicesAlong(axis, index)), {{"axis", 0}});
}

int64_t WrapAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    Refuse("axis " + std::to_string(axis) + " is out of range for rank " + std::to_string(rank));
  }
  return axis < 0 ? axis + rank : axis;
}

Ints Span(int64_t begin, int64_t end) {
  Ints all;
  for (int64_t item = begin; item < end; ++item) all.push_back(item);
  return all;
}

bool Contains(const Ints& list, int64_t item) {
  return std::find(list.begin(), list.end(), item) != list.end();
}

Ints OtherAxes(const Ints& axes, int64_t rank) {
  Ints others = Span(0, rank);
  std::erase_if(others, [&](int64_t axis) { return Contains(axes, axis); });
  return others;
}

Ints InversePermutation(const Ints& permutation) {
  Ints inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse.at(permutation[i]) = i;
  return inverse;
}

Shape SizesOf(Tensor x, const Ints& axes) {
  Shape sizes;
  for (const int64_t axis : axes) sizes.push_back(x.dim(axis));
  return sizes;
}

Shape BroadcastShapes(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  const size_t offset = a.size() - b.size();
  for (size_t axis = 0; axis < b.size(); ++axis) {
    if (a[offset + axis] == 1) a[offset + axis] = b[axis];
  }
  return a;
}

int64_t Fixed(Dim size) {
  RefuseUnless(size.fixed(), "a size that must be fixed here is dynamic");
  return size.raw();
}

}  // namespace geartrain::inline notation
