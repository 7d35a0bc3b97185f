#include "plugins/gears/layouts.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <ranges>
#include <utility>

#include "geartrain/kit/index_map.h"

namespace geartrain::gears {
namespace {

// Axes of the operand and of the result that hold the same elements.
struct Group {
  int64_t from_first;
  Shape from;
  int64_t to_first;
  Shape to;
};

Shape Part(const Shape& shape, size_t first, size_t end) {
  return {shape.begin() + static_cast<ptrdiff_t>(first),
          shape.begin() + static_cast<ptrdiff_t>(end)};
}

std::vector<Group> FindGroups(Shape from, Shape to) {
  while (!from.empty() && !to.empty() && from.back() == to.back()) {
    from.pop_back();
    to.pop_back();
  }
  std::vector<Group> groups;
  size_t first_from = 0;
  size_t first_to = 0;
  const auto close = [&](size_t end_from, size_t end_to) {
    groups.push_back({static_cast<int64_t>(first_from), Part(from, first_from, end_from),
                      static_cast<int64_t>(first_to), Part(to, first_to, end_to)});
    first_from = end_from;
    first_to = end_to;
  };
  for (size_t i = 1; i <= from.size(); ++i) {
    const Dim count = sdk::ElementCount(Part(from, first_from, i));
    for (size_t j = first_to + 1; j <= to.size(); ++j) {
      if (sdk::ElementCount(Part(to, first_to, j)) != count) continue;
      close(i, j);
      break;
    }
  }
  close(from.size(), to.size());
  return groups;
}

Shape WithoutOnes(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

// Whether the real elements of these axes are the first ones in row-major order.
bool RealComeFirst(const GearedSymbols& geared, const Shape& shape) {
  const Shape sizes = WithoutOnes(shape);
  return sizes.empty() || !geared.In(Part(sizes, 1, sizes.size()));
}

}  // namespace

Layouts::Layout Layouts::Of(Value value) const {
  const auto found = merged_.find(value);
  return found != merged_.end() ? found->second : Layout(value.rank());
}

void Layouts::Set(Value value, Layout layout) {
  if (!std::ranges::all_of(layout, &Shape::empty)) merged_[value] = std::move(layout);
}

// x's axis `first` holds `from`, flattened with its padding. It becomes the axes `to`.
Value Layouts::Regather(Value x, int64_t first, const Shape& from, const Shape& to) {
  Padding& p = padding_;
  Value number = p.Integer(0);  // Among the real elements.
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    number = p.Op("add", {p.Op("mul", {number, p.Live(to[axis])}),
                          p.Along(p.Iota(to[axis]), axis, std::ssize(to))});
  }
  Value places = p.Integer(0);
  Dim stride = 1;
  for (const Dim size : std::views::reverse(from)) {
    const Value live = p.Live(Max(size, 1));
    places = p.Op("add", {places, p.Op("mul", {p.Op("rem", {number, live}), p.Padded(stride)})});
    number = p.Op("div", {number, live});
    stride = stride * size;
  }
  return p.Op("gather", {x, places}, {{"axis", first}});
}

Value Layouts::Reshape(Node reshape) {
  Builder& builder = padding_.builder();
  const Shape target = reshape.result().shape();
  if (sdk::ElementCount(target) == 0) return reshape.result();
  const auto unmerged = [&] {
    const Layout layout = Of(reshape.operand(0));
    Shape sizes;
    for (int64_t axis = 0; axis < std::ssize(layout); ++axis) {
      const Shape factors =
          layout[axis].empty() ? Shape{reshape.operand(0).dim(axis)} : layout[axis];
      sizes.insert(sizes.end(), factors.begin(), factors.end());
    }
    return sizes;
  };
  if (unmerged().size() > GT_MAX_RANK) Reconcile(reshape, /*compact_all=*/true);
  Shape shape = unmerged();
  Value x = reshape.operand(0);
  Layout layout(target.size());
  const std::vector<Group> groups = FindGroups(shape, target);
  for (const Group& group : std::views::reverse(groups)) {
    if (RealComeFirst(padding_.geared(), group.from) && RealComeFirst(padding_.geared(), group.to))
      continue;
    if (WithoutOnes(group.to).size() == 1) {
      const auto only = std::ranges::find_if(group.to, [](Dim size) { return size != 1; });
      layout[group.to_first + (only - group.to.begin())] = WithoutOnes(group.from);
      continue;
    }
    const auto first = shape.begin() + group.from_first;
    shape.insert(shape.erase(first, first + std::ssize(group.from)), sdk::ElementCount(group.from));
    x = Regather(builder.Reshape(x, shape), group.from_first, group.from, group.to);
    shape = x.shape();
  }
  // A node of its own, since the layout belongs to this value alone.
  const Value result = builder.Op("reshape", {x}, {{"shape", target}});
  Set(result, std::move(layout));
  return result;
}

std::vector<Layouts::Layout> Layouts::Reconcile(Node node, bool compact_all) {
  std::vector<Layout> results;
  for (const Value result : node.results()) results.emplace_back(result.rank());
  if (std::ranges::none_of(node.operands(), [&](Value x) { return merged_.contains(x); }))
    return results;

  const IndexLabels labels(node);
  std::map<char, Shape> agreed;
  for (size_t i = 0; i < node.operand_count(); ++i) {
    const Layout layout = Of(node.operand(i));
    for (size_t axis = 0; axis < layout.size(); ++axis) {
      const char label = labels.operands[i][axis];
      Shape& factors = agreed.try_emplace(label, layout[axis]).first->second;
      if (compact_all || !labels.Survives(label) || factors != layout[axis]) factors.clear();
    }
  }
  for (size_t i = 0; i < node.operand_count(); ++i) {
    Value x = node.operand(i);
    const Layout layout = Of(x);
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (layout[axis] != agreed[labels.operands[i][axis]])
        x = Regather(x, axis, layout[axis], {x.dim(axis)});
    }
    padding_.SetOperand(node, i, x);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t axis = 0; axis < results[i].size(); ++axis)
      results[i][axis] = agreed[labels.results[i][axis]];
  }
  return results;
}

}  // namespace geartrain::gears
