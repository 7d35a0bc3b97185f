// The ops that move elements. Where a place depends on a geared size, it is computed in each call.
#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "plugins/gears/rules.h"

namespace geartrain::gears {
namespace {

Value Size(Padding& p, Node node) { return p.Live(node.GetInt("value")); }

Value Slice(Padding& p, Node node) {
  const Value x = node.operand(0);
  const Shape starts = node.GetDims("starts");
  if (!p.geared().In(starts)) return {};
  const Ints steps = node.GetInts("steps");
  Shape plain_starts = starts;
  Shape plain_shape = node.result().shape();
  Ints plain_steps = steps;
  Value picked = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (!p.geared().In(starts[axis])) continue;
    const Value offsets = p.Op("mul", {p.Iota(plain_shape[axis]), p.Integer(steps[axis])});
    picked = p.Take(picked, axis, p.Op("add", {offsets, p.Live(starts[axis])}));
    plain_starts[axis] = 0;
    plain_steps[axis] = 1;
  }
  return p.Op("slice", {picked},
              {{"starts", plain_starts}, {"shape", plain_shape}, {"steps", plain_steps}});
}

Value Reverse(Padding& p, Node node) {
  Value x = node.operand(0);
  Ints plain;
  for (const int64_t axis : node.GetInts("axes")) {
    if (p.geared().In(x.dim(axis))) {
      x = p.Take(x, axis, p.Op("sub", {p.Live(x.dim(axis) - 1), p.Iota(x.dim(axis))}));
    } else {
      plain.push_back(axis);
    }
  }
  return p.Op("reverse", {x}, {{"axes", plain}});
}

// The padding of every part but the last is skipped.
Value Concat(Padding& p, Node node) {
  const int64_t axis = node.GetInt("axis");
  Value counting;
  Value places;
  Dim end = 0;
  for (size_t i = 0; i + 1 < node.operand_count(); ++i) {
    const Dim size = node.operand(i).dim(axis);
    end = end + size;
    if (!p.geared().In(size)) continue;
    if (!places) places = counting = p.Iota(node.result().dim(axis));
    const Value gap = p.Op("sub", {p.Padded(size), p.Live(size)});
    places = p.Op(
        "add", {places, p.Op("select", {p.Op("lt", {counting, p.Live(end)}), p.Integer(0), gap})});
  }
  return places ? p.Take(Builder::First(p.builder().Clone(node, node.operands())), axis, places)
                : Value();
}

// Spreads the real elements of `part` over an axis of `size`, from `start` on. `covered` is
// narrowed to where they land.
Value Spread(Padding& p, Value part, int64_t axis, Dim size, Dim start, int64_t step,
             Value& covered) {
  const Value offsets = p.Op("sub", {p.Iota(size), p.Live(start)});
  const Value places = step == 1 ? offsets : p.Op("div", {offsets, p.Integer(step)});
  Value inside = p.Op(
      "and", {p.Op("le", {p.Integer(0), offsets}), p.Op("lt", {places, p.Live(part.dim(axis))})});
  if (step != 1)
    inside = p.Op("and", {inside, p.Op("eq", {p.Op("mul", {places, p.Integer(step)}), offsets})});
  inside = p.Along(inside, axis, part.rank());
  covered = covered ? p.Op("and", {covered, inside}) : inside;
  return p.Take(part, axis, places);
}

bool IsEmpty(Value x) { return std::ranges::count(x.shape(), Dim(0)) > 0; }

Value Pad(Padding& p, Node node) {
  Value x = node.operand(0);
  const Value fill = node.operand(1);
  if (IsEmpty(x)) return p.builder().Broadcast(fill, node.result().shape());
  Shape low = node.GetDims("low");
  Shape high = node.GetDims("high");
  Value covered;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (p.geared().In(low[axis])) {
      x = Spread(p, x, axis, node.result().dim(axis), low[axis], 1, covered);
      x = p.Op("select", {std::exchange(covered, {}), x, fill});
      low[axis] = high[axis] = 0;
    } else if (high[axis] != 0) {
      x = p.Mask(x, {axis}, fill);
    }
  }
  return p.Op("pad", {x, fill}, {{"low", low}, {"high", high}});
}

Value UpdateSlice(Padding& p, Node node) {
  const Value x = node.operand(0);
  Value part = node.operand(1);
  if (IsEmpty(part)) return x;
  const Shape starts = node.GetDims("starts");
  Ints cut;
  bool varies = false;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (part.dim(axis) == x.dim(axis)) continue;
    cut.push_back(axis);
    varies = varies || p.geared().In({starts[axis], part.dim(axis)});
  }
  if (!varies) return {};
  Value covered;
  for (const int64_t axis : cut)
    part = Spread(p, part, axis, x.dim(axis), starts[axis], node.GetInts("steps")[axis], covered);
  return p.Op("select", {covered, part, x});
}

// Such an index is within the true size where it is real, and within the padded one elsewhere.
bool CountsAlong(Value index, Dim size) {
  while (index.node().Is("reshape") || index.node().Is("broadcast"))
    index = index.node().operand(0);
  return index.node().Is("iota") && index.dim(0) == size;
}

// An index that is 0 in its padding. With `resolve` it no longer wraps, and is checked against the
// true size, since the op itself only knows the padded one.
Value SafeIndex(Padding& p, Node node, Value index, Dim size, bool resolve) {
  if (CountsAlong(index, size)) return index;
  const Ints axes = p.geared().AxesOf(index);
  if (resolve) {
    const Value zero = p.Integer(0);
    if (node.GetFlag("wrap"))
      index =
          p.Op("select", {p.Op("lt", {index, zero}), p.Op("add", {index, p.Live(size)}), index});
    const Value inside =
        p.Op("and", {p.Op("le", {zero, index}), p.Op("lt", {index, p.Live(size)})});
    p.Op("assert", {p.Mask(inside, axes, 1)}, {{"message", "an index is out of range"}});
  }
  return p.Mask(index, axes, 0);
}

void MakeIndicesSafe(Padding& p, Node node, size_t first, bool resolve_first) {
  for (size_t i = first; i < node.operand_count(); ++i) {
    const Dim size = node.operand(0).dim(node.GetInt("axis") + static_cast<int64_t>(i - first));
    p.SetOperand(node, i,
                 SafeIndex(p, node, node.operand(i), size,
                           p.geared().In(size) || (resolve_first && i == first)));
  }
}

Value Gather(Padding& p, Node node) {
  MakeIndicesSafe(p, node, 1, /*resolve_first=*/false);
  return {};
}

// Writing the last real updates again changes nothing, and copies nothing of a large operand.
// False if there may be none.
bool RepeatLastUpdates(Padding& p, Node node) {
  const int64_t first = node.GetInt("axis");
  const int64_t after = node.operand(0).rank() - first - (std::ssize(node.operands()) - 2);
  const Shape updates = node.operand(1).shape();
  const Shape places(updates.begin() + first, updates.end() - after);
  if (std::ranges::any_of(places, [](Dim size) { return size.lower_bound() < 1; })) return false;
  MakeIndicesSafe(p, node, 2, /*resolve_first=*/false);
  for (size_t i = 1; i < node.operand_count(); ++i) {
    Value x = node.operand(i);
    for (const int64_t axis : p.geared().AxesOf(x)) {
      if (i == 1 && (axis < first || axis >= x.rank() - after)) continue;
      x = p.Take(x, axis, p.Op("min", {p.Iota(x.dim(axis)), p.Live(x.dim(axis) - 1)}));
    }
    p.SetOperand(node, i, x);
  }
  return true;
}

// Otherwise the updates in the padding go to a spare place, which is then cut off.
Value Scatter(Padding& p, Node node) {
  if (node.GetString("kind") == "replace" && RepeatLastUpdates(p, node)) return {};
  Value real;
  for (size_t i = 2; i < node.operand_count(); ++i) {
    const Value index = node.operand(i);
    if (const Value own = p.Real(index.shape(), p.geared().AxesOf(index)))
      real = real ? p.Op("and", {real, own}) : own;
  }
  MakeIndicesSafe(p, node, 2, /*resolve_first=*/static_cast<bool>(real));
  if (!real) return {};
  std::vector<Value> operands = node.operands();
  const Value x = operands[0];
  const int64_t axis = node.GetInt("axis");
  if (node.GetString("kind") == "sum") {
    // Adding the negative zero changes nothing, and saves two copies of an embedding's gradient.
    p.MaskOperand(node, 1, p.geared().AxesOf(operands[1]), -0.0);
    return {};
  }
  const Ints zeros(x.rank(), 0);
  Ints spare = zeros;
  spare[axis] = 1;
  operands[0] =
      p.Op("pad", {x, p.builder().Scalar(x.dtype(), 0)}, {{"low", zeros}, {"high", spare}});
  operands[2] = p.Op("select", {real, operands[2], p.Padded(x.dim(axis))});
  return p.Op("slice", {Builder::First(p.builder().Clone(node, operands))},
              {{"starts", zeros}, {"shape", x.shape()}, {"steps", Ints(x.rank(), 1)}});
}

Value Untouched(Padding& /*padding*/, Node /*node*/) { return {}; }

}  // namespace

Rule FindMovementRule(Node node) {
  static constexpr std::pair<std::string_view, Rule> kRules[] = {
      {"size", Size},
      {"slice", Slice},
      {"reverse", Reverse},
      {"concat", Concat},
      {"pad", Pad},
      {"update_slice", UpdateSlice},
      {"gather", Gather},
      {"scatter", Scatter},
      {"input", Untouched},
      {"output", Untouched},
      {"update", Untouched},
      {"require", Untouched},
      {"data_size", Untouched},
      {"iota", Untouched},
      {"transpose", Untouched},
      {"broadcast", Untouched},
      // Padding comes last, so no real element of a scan has seen it.
      {"scan", Untouched}};
  const auto* found =
      std::ranges::find(kRules, node.op(), &std::pair<std::string_view, Rule>::first);
  return found != std::end(kRules) ? found->second : nullptr;
}

}  // namespace geartrain::gears
