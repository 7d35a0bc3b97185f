// The nodes that no rule can make exact.
#include <algorithm>
#include <cstddef>

#include "geartrain/kit/attention.h"
#include "geartrain/kit/index_map.h"
#include "plugins/gears/rules.h"

namespace geartrain::gears {
namespace {

const char* ConvObstacle(const GearedSymbols& geared, Node node) {
  const Shape filter = (node.Is("conv") ? node.operand(1) : node.result()).shape();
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

const char* Problem(const GearedSymbols& geared, Node node) {
  if (node.Is("conv") || node.Is("filter_gradient")) return ConvObstacle(geared, node);
  if (node.Is("window_reduce") || node.Is("window_scatter")) return WindowObstacle(geared, node);
  if (node.Is("gather") || node.Is("scatter")) return IndexingObstacle(node);
  if (IsAttention(node)) {
    const Shape heads = {node.operand(0).dim(1), node.operand(1).dim(1)};
    return heads[0] != heads[1] && geared.In(heads) ? "cuts that size into groups" : "";
  }
  const bool has_rule = node.Is("reshape") || FindMovementRule(node.op()) != nullptr ||
                        FindArithmeticRule(node.op()) != nullptr;
  return has_rule ? "" : UnknownObstacle(geared, node);
}

}  // namespace

std::string Obstacle(const GearedSymbols& geared, Node node) {
  const char* problem = geared.In(node) ? Problem(geared, node) : "";
  return *problem != '\0' ? node.Describe() + " " + problem : "";
}

}  // namespace geartrain::gears
