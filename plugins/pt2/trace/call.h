// One node of the file, as its translation sees it.
#ifndef PLUGINS_PT2_TRACE_CALL_H_
#define PLUGINS_PT2_TRACE_CALL_H_

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/pt2/trace/tracer.h"

namespace geartrain::pt2 {

// An argument's name, or the position of a required one.
struct Key {
  Key(const char* text) : name(text) {}  // NOLINT(google-explicit-constructor)
  Key(int index) : position(index) {}    // NOLINT(google-explicit-constructor)

  std::string_view name;
  int position = -1;
};

// Every getter marks its argument as read, and a node with an unread argument is refused. The file
// leaves defaults out, so a getter takes the default, which also stands in for None.
class Call {
 public:
  // `op` has no namespace, overload or in-place underscore.
  Call(Tracer& tracer, const Scope& scope, const FxNode& node, std::string_view op);

  std::string_view op() const { return op_; }
  const FxNode& node() const { return node_; }
  const Scope& scope() const { return scope_; }
  Tracer& tracer() const { return tracer_; }
  Emitter& emitter() const { return tracer_.emitter(); }

  // Whether the argument is there and is not None. It does not count as reading a value.
  bool Has(Key key);
  bool IsTensor(Key key);
  // For arguments that cannot change a result's values.
  void Ignore(std::initializer_list<Key> keys);
  // Ignores where and in what order PyTorch would store the result.
  void IgnorePlacement();
  void RefuseUnreadArguments() const;

  // A tensor or a number, which may be complex.
  Binding GetBinding(Key key) { return scope_.Resolve(Read(key)); }
  Alias* GetAlias(Key key);
  std::vector<Alias*> GetAliases(Key key);
  Tensor Get(Key key) { return GetAlias(key)->Read(); }
  Tensor Input() { return Get(0); }
  // For operators that take a rank-0 tensor to have one axis, which their results then lose again.
  Tensor InputWithAxis();
  bool added_axis() const { return added_axis_; }
  // These two give a null tensor for None.
  Tensor Optional(Key key) { return Has(key) ? Get(key) : Tensor(); }
  Tensors GetTensors(Key key);
  // A tensor or a number, converted to `dtype`.
  Tensor Operand(Key key, gt_dtype dtype);
  Tensor Operand(Key key, gt_dtype dtype, double fallback);
  // `x` times a number that defaults to 1.
  Tensor Scaled(Tensor x, Key key);

  Scalar GetScalar(Key key);
  Dim Size(Key key) { return GetScalar(key).ToDim(); }
  Dim Size(Key key, Dim fallback) { return Has(key) ? Size(key) : fallback; }
  int64_t Int(Key key) { return Fixed(Size(key)); }
  int64_t Int(Key key, int64_t fallback) { return Has(key) ? Int(key) : fallback; }
  bool Flag(Key key, bool fallback = false) { return Int(key, fallback ? 1 : 0) != 0; }
  double Float(Key key, double fallback) { return Has(key) ? GetScalar(key).ToDouble() : fallback; }
  std::string_view Text(Key key, std::string_view fallback = "");
  gt_dtype Dtype(Key key, gt_dtype fallback);
  int64_t Axis(Key key, int64_t rank, int64_t fallback = 0);

  // A single number counts as a list of one, and None as an empty list.
  std::vector<Scalar> Scalars(Key key);
  Shape Sizes(Key key);
  Ints IntList(Key key);
  Ints Axes(Key key, int64_t rank);
  // Exactly `count` numbers: one number stands for all, and none for `fallback`.
  Shape PerAxis(Key key, int64_t count, const Shape& fallback);
  Ints PerAxis(Key key, int64_t count, int64_t fallback);

  // What the file recorded about the first argument and the results.
  const TensorMeta& InputMeta() const;
  const TensorMeta& ResultMeta(size_t index = 0) const;
  TensorType ResultType(size_t index = 0) const;

  // A view of the first argument.
  Alias* ViewOfInput(View view);

 private:
  std::optional<size_t> Find(Key key) const;
  const Argument& Read(Key key);
  Scalar ToScalar(const Argument& argument) const;

  Tracer& tracer_;
  const Scope& scope_;
  const FxNode& node_;
  std::string_view op_;
  std::vector<bool> read_;
  bool added_axis_ = false;
};

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_CALL_H_
