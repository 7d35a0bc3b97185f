#include "plugins/gears/padding.h"
#include "geartrain/kit/data_sizes.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace geartrain::gears {
namespace {

// An integer type has no infinity or NaN, and its extremes stand in for them.
Value Extreme(Builder& builder, gt_dtype dtype, double number) {
  if (sdk::IsFloat(dtype) || std::isfinite(number)) return builder.Scalar(dtype, number);
  return builder.Scalar(dtype, number < 0 ? sdk::LowestInteger(dtype)
                                          : static_cast<int64_t>(sdk::HighestInteger(dtype)));
}

}  // namespace

bool GearedSymbols::In(Dim size) const { return DependsOn(size, symbols_); }

bool GearedSymbols::In(const Shape& sizes) const {
  return std::ranges::any_of(sizes, [this](Dim size) { return In(size); });
}

bool GearedSymbols::In(Node node) const {
  const auto in_value = [this](Value value) { return In(value.shape()); };
  const auto in_attr = [&](const gt_attr& attr) {
    if (attr.kind == GT_ATTR_GRAPH) {
      return std::ranges::any_of(node.GetGraph(attr.name).nodes(),
                                 [this](Node inner) { return In(inner); });
    }
    return attr.kind == GT_ATTR_INTS && In(node.GetDims(attr.name));
  };
  return std::ranges::any_of(node.operands(), in_value) ||
         std::ranges::any_of(node.results(), in_value) ||
         std::ranges::any_of(node.attrs(), in_attr);
}

Ints GearedSymbols::AxesOf(Value x) const {
  Ints axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (In(x.dim(axis))) axes.push_back(axis);
  }
  return axes;
}

Value Padding::Padded(Dim size) {
  return size.fixed() ? Integer(size.raw()) : Op("size", {}, {{"value", size}});
}

Value Padding::Live(Dim size) {
  if (!geared_.In(size)) return Padded(size);
  Value& live = live_[size.raw()];
  if (live) return live;
  const std::optional<Dim::Operation> last = geared_.from_data() ? size.Split() : std::nullopt;
  return live = last ? Compute(*last) : Op("live_size", {}, {{"value", size}});
}

Value Padding::Compute(Dim::Operation operation) {
  const Value left = Live(operation.left);
  const Value right = Live(operation.right);
  if (operation.op == GT_DIM_FLOOR_DIV || operation.op == GT_DIM_MOD) {
    // `rem` has the dividend's sign, and this the divisor's.
    const Value rest = Op("rem", {Op("add", {Op("rem", {left, right}), right}), right});
    return operation.op == GT_DIM_MOD ? rest : Op("div", {Op("sub", {left, rest}), right});
  }
  static const std::map<gt_dim_op, const char*> kOps = {
      {GT_DIM_ADD, "add"}, {GT_DIM_SUB, "sub"},  {GT_DIM_MUL, "mul"}, {GT_DIM_MIN, "min"},
      {GT_DIM_MAX, "max"}, {GT_DIM_EQUAL, "eq"}, {GT_DIM_LESS, "lt"}};
  return builder_.Convert(Op(kOps.at(operation.op), {left, right}), GT_I64);
}

Value Padding::Along(Value vector, int64_t axis, int64_t rank) {
  Shape shape(rank - axis, 1);
  shape[0] = vector.dim(0);
  return builder_.Reshape(vector, shape);
}

Value Padding::Take(Value x, int64_t axis, Value places) {
  const Value inside = Op("max", {Op("min", {places, Padded(x.dim(axis) - 1)}), Integer(0)});
  return Op("gather", {x, inside}, {{"axis", axis}});
}

Value Padding::Real(const Shape& shape, const Ints& axes) {
  Value all;
  for (const int64_t axis : axes) {
    if (!geared_.In(shape[axis])) continue;
    Value& real = real_[shape[axis].raw()];
    if (!real) real = Op("lt", {Iota(shape[axis]), Live(shape[axis])});
    const Value placed = Along(real, axis, std::ssize(shape));
    all = all ? Op("and", {all, placed}) : placed;
  }
  return all;
}

Value Padding::Mask(Value x, const Ints& axes, Value fill) {
  const Value real = Real(x.shape(), axes);
  return real ? Op("select", {real, x, fill}) : x;
}

Value Padding::Mask(Value x, const Ints& axes, double fill) {
  return Mask(x, axes, Extreme(builder_, x.dtype(), fill));
}

void Padding::MaskOperand(Node node, size_t index, const Ints& axes, double fill) {
  SetOperand(node, index, Mask(node.operand(index), axes, fill));
}

void Padding::Neutralize(Node node, size_t index, const Ints& axes) {
  if (const std::optional<double> neutral = node.NeutralPadding(index))
    return MaskOperand(node, index, axes, *neutral);
  builder_.Fail({GT_INTERNAL, "an operand has no neutral padding"});
}

void Padding::SetOperand(Node node, size_t index, Value operand) {
  if (builder_.status().ok()) builder_.Fail(node.SetOperand(index, operand));
}

}  // namespace geartrain::gears
