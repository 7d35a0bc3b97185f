// The nodes that no rule can make exact.
#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "geartrain/kit/bodies.h"
#include "geartrain/kit/groups.h"
#include "geartrain/kit/index_map.h"
#include "plugins/gears/rules.h"

namespace geartrain::gears {
namespace {

const char* ConvObstacle(const GearedSymbols& geared, Node node) {
  const Shape filter = (node.Is("filter_gradient") ? node.result() : node.operand(1)).shape();
  if (geared.In(Shape(filter.begin() + 2, filter.end()))) return "has a window of that size";
  if (geared.In(node.GetDims("low")))
    return "pads its start by an amount that depends on that size";
  const Dim channels = node.operand(0).dim(node.GetFlag("channels_last") ? -1 : 1);
  const bool grouped = node.GetInt("groups") != 1 && geared.In({channels, filter[0], filter[1]});
  return grouped ? "cuts that size into groups" : "";
}

const char* WindowObstacle(const GearedSymbols& geared, Node node) {
  const Value x = node.operand(0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto at = [&](const char* name) { return Dim(node.GetInts(name)[axis]); };
    const bool spans_axis = at("window") == x.dim(axis) && at("low") == 0 && at("high") == 0;
    if (!spans_axis && geared.In({at("window"), at("strides"), at("low")}))
      return "has windows that depend on that size";
  }
  return "";
}

const char* IndexingObstacle(Node node) {
  const int64_t indices = static_cast<int64_t>(node.operand_count()) - (node.Is("gather") ? 1 : 2);
  for (int64_t i = 0; i < indices; ++i) {
    if (node.operand(0).dim(node.GetInt("axis") + i) == 0) return "indexes an empty axis";
  }
  return "";
}

// An op without a rule is safe where its index map keeps the geared axes apart.
const char* UnknownObstacle(const GearedSymbols& geared, Node node) {
  static constexpr char kMixes[] = "mixes the places along that axis, or uses its size";
  for (const gt_attr& attr : node.attrs()) {
    if (attr.kind == GT_ATTR_GRAPH ||
        (attr.kind == GT_ATTR_INTS && geared.In(node.GetDims(attr.name))))
      return kMixes;
  }
  const IndexLabels labels(node);
  const auto kept_apart = [&](const std::vector<Value>& values,
                              const std::vector<std::string>& all) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!std::ranges::all_of(geared.AxesOf(values[i]),
                               [&](int64_t axis) { return labels.Survives(all[i][axis]); }))
        return false;
    }
    return true;
  };
  return kept_apart(node.operands(), labels.operands) && kept_apart(node.results(), labels.results)
             ? ""
             : kMixes;
}

// Two expressions that are only taken to be equal may be padded differently.
const char* BodyObstacle(const GearedSymbols& geared, Node node) {
  const size_t carried = CarriedCount(node);
  // Those from `first` up to `end` lie along the steps of a scan_loop.
  const auto agree = [&](const std::vector<Value>& inside, const std::vector<Value>& outside,
                         size_t first, size_t end) {
    for (size_t i = 0; i < inside.size(); ++i) {
      Shape shape = inside[i].shape();
      if (i >= first && i < end) shape.insert(shape.begin(), node.GetInt("length"));
      if (shape != outside[i].shape() && (geared.In(shape) || geared.In(outside[i].shape())))
        return false;
    }
    return true;
  };
  for (const auto& [name, body] : node.bodies()) {
    std::vector<Value> outputs = OutputsOf(body);
    if (node.Is("loop")) outputs.erase(outputs.begin());
    if (!agree(InputsOf(body), BodyArguments(node), carried, carried + SlicedCount(node)) ||
        !agree(outputs, node.results(), carried, node.Is("scan_loop") ? outputs.size() : 0)) {
      return "has another expression for that size than its body has";
    }
  }
  return "";
}

const char* GroupsObstacle(const GearedSymbols& geared, Node node) {
  const Shape others = {node.operand(0).dim(1), node.result().dim(1),
                        node.operands().back().dim(0)};
  return geared.In(others) ? "has weights of that size" : "";
}

const char* Problem(const GearedSymbols& geared, Node node) {
  if (node.Has(GT_TRAIT_CONTROL_FLOW)) return BodyObstacle(geared, node);
  if (node.Has(GT_TRAIT_CONVOLUTION)) return ConvObstacle(geared, node);
  if (IsGroupedProduct(node)) return GroupsObstacle(geared, node);
  if (node.Has(GT_TRAIT_WINDOW)) return WindowObstacle(geared, node);
  if (node.Has(GT_TRAIT_INDEXED)) return IndexingObstacle(node);
  if (node.Has(GT_TRAIT_ATTENTION)) {
    const Shape heads = {node.operand(0).dim(1), node.operand(1).dim(1)};
    return heads[0] != heads[1] && geared.In(heads) ? "cuts that size into groups" : "";
  }
  const bool has_rule = node.Is("reshape") || FindMovementRule(node) != nullptr ||
                        FindArithmeticRule(node) != nullptr;
  return has_rule ? "" : UnknownObstacle(geared, node);
}

}  // namespace

std::string FirstObstacle(const GearedSymbols& geared, sdk::Graph graph) {
  for (const Node node : graph.nodes()) {
    if (!geared.In(node)) continue;
    if (const char* problem = Problem(geared, node); *problem != '\0')
      return node.Describe() + " " + problem;
    for (const auto& [name, body] : node.bodies()) {
      if (std::string obstacle = FirstObstacle(geared, body); !obstacle.empty()) return obstacle;
    }
  }
  return "";
}

}  // namespace geartrain::gears
