// IR values with the notation of a tensor library. Whatever the IR rejects is a Refusal.
#ifndef GEARTRAIN_KIT_TENSOR_H_
#define GEARTRAIN_KIT_TENSOR_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "geartrain/kit/refusal.h"
#include "geartrain/sdk/builder.h"

namespace geartrain::inline notation {

using sdk::Dim;
using sdk::Ints;
using sdk::IsFloat;
using sdk::Shape;
using Attrs = std::vector<sdk::Attr>;

class Tensor;
using Tensors = std::vector<Tensor>;

inline void RefuseFailure(const sdk::Status& status) {
  if (!status.ok()) Refuse(status.message());
}

// Appends nodes to the graph.
class Emitter {
 public:
  // In a graph that is to be differentiated, formulas also say which way gradients go.
  explicit Emitter(sdk::Graph graph, bool for_training = false)
      : graph_(graph), for_training_(for_training) {}

  sdk::Graph graph() const { return graph_; }
  bool for_training() const { return for_training_; }
  sdk::Source source() const { return source_; }
  void set_source(sdk::Source source) { source_ = source; }

  Tensors Create(const char* op, const Tensors& operands, const Attrs& attrs = {});
  Tensor Op(const char* op, const Tensors& operands, const Attrs& attrs = {});
  // The op and attributes of `model`, with other operands and some attributes replaced.
  Tensor Clone(sdk::Node model, const Tensors& operands, const Attrs& replaced = {});
  // These three have rank 0.
  Tensor Real(gt_dtype dtype, double number);
  Tensor Integer(gt_dtype dtype, int64_t number);
  Tensor Size(gt_dtype dtype, Dim size);
  // 0, 1, ... along one axis of a tensor whose other sizes are 1.
  Tensor Iota(Dim size, int64_t axis = 0, int64_t rank = 1);
  // Refuses the sizes that make `holds` 0: now if that is all of them, and otherwise at each call.
  void Require(Dim holds, const std::string& message);

 private:
  sdk::Builder NewBuilder() const;

  sdk::Graph graph_;
  bool for_training_;
  sdk::Source source_;
  std::set<gt_dim> required_;
};

// Null by default, which stands for None. Axes are not negative.
class Tensor : public sdk::Value {
 public:
  Tensor() = default;
  Tensor(sdk::Value value, Emitter* emitter) : Value(value), emitter_(emitter) {}

  Emitter& emitter() const;
  Tensor Op(const char* op, const Attrs& attrs = {}) const;
  // Rank-0 tensors of this dtype.
  Tensor Real(double number) const { return emitter().Real(dtype(), number); }
  Tensor Size(Dim size) const { return emitter().Size(dtype(), size); }
  // The coordinates along `axis`, ready to broadcast against this tensor.
  Tensor Iota(int64_t axis) const { return emitter().Iota(dim(axis), axis, rank()); }

  Tensor To(gt_dtype type) const;
  // float16 and bfloat16 become float32, so that a formula of several steps is rounded once.
  Tensor Widen() const;
  // This value, whose gradient goes to `path` instead, or nowhere.
  Tensor Detach(Tensor path) const;
  Tensor Detach() const { return Detach(Tensor()); }

  Tensor Reshape(const Shape& sizes) const;
  Tensor Flatten() const { return Reshape({sdk::ElementCount(shape())}); }
  Tensor Unsqueeze(int64_t axis) const;
  Tensor Squeeze(const Ints& axes) const;
  // Adds leading axes of size 1 up to this rank.
  Tensor WithRank(int64_t least) const;
  // A vector, laid along `axis` of a tensor of rank `new_rank`.
  Tensor Along(int64_t axis, int64_t new_rank) const;
  Tensor Broadcast(const Shape& sizes) const;
  Tensor Permute(const Ints& permutation) const;
  Tensor Narrow(int64_t axis, Dim start, Dim length, int64_t step = 1) const;
  // This tensor, with `part` in place of what Narrow would give.
  Tensor Overwrite(int64_t axis, Dim start, Tensor part, int64_t step = 1) const;
  // The shape of `index` takes the place of `axis`.
  Tensor Take(int64_t axis, Tensor index) const;
  // The axes stay, with size 1.
  Tensor Reduce(const char* kind, Ints axes) const;

 private:
  Emitter* emitter_ = nullptr;
};

// A tensor, or a number that takes the dtype of the tensor it meets.
struct Term {
  Term(Tensor value) : tensor(value) {}  // NOLINT(google-explicit-constructor)
  Term(double value) : number(value) {}  // NOLINT(google-explicit-constructor)

  Tensor tensor;
  double number = 0;
};

Tensor Binary(const char* op, Term a, Term b);
Tensor operator+(Term a, Term b);
Tensor operator*(Term a, Term b);
inline Tensor operator-(Term a, Term b) { return Binary("sub", a, b); }
inline Tensor operator/(Term a, Term b) { return Binary("div", a, b); }
inline Tensor operator&(Term a, Term b) { return Binary("and", a, b); }
inline Tensor operator|(Term a, Term b) { return Binary("or", a, b); }
inline Tensor operator<(Term a, Term b) { return Binary("lt", a, b); }
inline Tensor operator>(Term a, Term b) { return Binary("lt", b, a); }
inline Tensor operator<=(Term a, Term b) { return Binary("le", a, b); }
inline Tensor operator>=(Term a, Term b) { return Binary("le", b, a); }
inline Tensor operator-(Tensor x) { return x.Op("neg"); }
inline Tensor operator~(Tensor x) { return x.Op("not"); }
inline Tensor Eq(Term a, Term b) { return Binary("eq", a, b); }
inline Tensor Ne(Term a, Term b) { return Binary("ne", a, b); }
inline Tensor Maximum(Term a, Term b) { return Binary("max", a, b); }
inline Tensor Minimum(Term a, Term b) { return Binary("min", a, b); }
inline Tensor Clamp(Tensor x, Term low, Term high) { return Minimum(Maximum(x, low), high); }
inline Tensor IsNan(Tensor x) { return Ne(x, x); }
inline Tensor Abs(Tensor x) { return x.Op("abs"); }
inline Tensor Exp(Tensor x) { return x.Op("exp"); }
inline Tensor Log(Tensor x) { return x.Op("log"); }
inline Tensor Sqrt(Tensor x) { return x.Op("sqrt"); }
Tensor IsInfinite(Tensor x);
Tensor Where(Tensor condition, Term a, Term b);
Tensor Concat(const Tensors& parts, int64_t axis);

// As torch.gather.
Tensor TakeAlong(Tensor x, int64_t axis, Tensor index);
// What addresses the places that TakeAlong reads, for a gather or scatter from axis 0.
Tensors IndicesAlong(int64_t axis, Tensor index);

// Counts a negative axis from the end.
int64_t WrapAxis(int64_t axis, int64_t rank);
// begin, ..., end - 1.
Ints Span(int64_t begin, int64_t end);
bool Contains(const Ints& list, int64_t item);
// The axes of a tensor of this rank that are not in `axes`.
Ints OtherAxes(const Ints& axes, int64_t rank);
Ints InversePermutation(const Ints& permutation);
Shape SizesOf(Tensor x, const Ints& axes);
Shape BroadcastShapes(Shape a, Shape b);
inline Dim AtMost(Dim a, Dim b) { return 1 - Less(b, a); }
inline Dim CeilDiv(Dim a, Dim b) { return FloorDiv(a + b - 1, b); }
// Refuses a symbolic size.
int64_t Fixed(Dim size);

template <typename T>
std::vector<T> Join(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace geartrain::inline notation

#endif  // GEARTRAIN_KIT_TENSOR_H_
