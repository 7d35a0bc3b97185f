#include "plugins/data_sizes/bounds.h"

#include <ranges>
#include <set>
#include <unordered_map>
#include <utility>

#include "geartrain/kit/bodies.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::data_sizes {
namespace {

// Lists the definitions in their order, and the symbols that are more than a number to compute
// with.
void Survey(sdk::Graph graph, std::vector<Node>& definitions, std::set<gt_dim>& shaping) {
  for (const Node node : graph.nodes()) {
    for (const auto& [name, body] : node.bodies()) Survey(body, definitions, shaping);
    if (node.Is("data_size")) definitions.push_back(node);
    if (definitions.empty() || node.Is("size") || node.Is("require")) continue;
    for (const gt_attr& attr : node.attrs()) {
      if (attr.kind != GT_ATTR_INTS || std::string_view(attr.name) == "symbol") continue;
      for (const Dim size : node.GetDims(attr.name)) {
        for (const Dim symbol : size.symbols()) shaping.insert(symbol.raw());
      }
    }
  }
}

}  // namespace

Bounds::Bounds(sdk::Graph graph) {
  std::vector<Node> definitions;
  std::set<gt_dim> shaping;
  Survey(graph, definitions, shaping);
  std::vector<Dim> symbols;
  for (const Node definition : definitions) {
    const Dim symbol = symbols.emplace_back(definition.GetInt("symbol"));
    if (const Shape bound = definition.GetDims("bound"); !bound.empty()) {
      bounds_[symbol.raw()] = Padded(bound[0]);
    } else if (shaping.contains(symbol.raw())) {
      bounds_[symbol.raw()] = rooms_[symbol.raw()] = Dim::Symbol("room_" + symbol.text(), 2);
    }
  }
  symbols_ = GearedSymbols(std::move(symbols), /*from_data=*/true);
}

Dim Bounds::Padded(Dim size) const {
  for (const Dim symbol : size.symbols()) {
    if (const auto bound = bounds_.find(symbol.raw()); bound != bounds_.end())
      size = size.Substitute(symbol, bound->second);
  }
  return size;
}

absl::Status Bounds::Substitute(sdk::Graph graph) const {
  std::unordered_map<Value, Value> padded;
  std::vector<Node> superseded;
  for (const Node node : graph.nodes()) {
    if (!symbols_.In(node)) continue;
    std::vector<Value> operands = node.operands();
    for (Value& operand : operands) {
      if (const auto found = padded.find(operand); found != padded.end()) operand = found->second;
    }
    std::vector<sdk::Attr> attrs;
    for (const gt_attr& attr : node.attrs()) {
      if (attr.kind != GT_ATTR_INTS || !symbols_.In(node.GetDims(attr.name))) continue;
      Shape sizes = node.GetDims(attr.name);
      for (Dim& size : sizes) size = Padded(size);
      attrs.emplace_back(attr.name, sizes);
    }
    Builder builder(graph, node);
    const auto substitute = [&](Builder& inner, sdk::Graph body) {
      CopyBody(inner, body);
      inner.Fail(Substitute(inner.graph()));
    };
    const Node rebuilt = CloneWithBodies(builder, node, operands, substitute, attrs);
    if (!rebuilt) return ToAbsl(builder.status());
    for (size_t i = 0; i < node.result_count(); ++i) {
      if (symbols_.In(node.result(i).shape())) {
        padded[node.result(i)] = rebuilt.result(i);
      } else {
        GT_RETURN_IF_ERROR(node.result(i).ReplaceUsesWith(rebuilt.result(i)));
      }
    }
    superseded.push_back(node);
  }
  for (const Node node : std::views::reverse(superseded)) GT_RETURN_IF_ERROR(node.Erase());
  return absl::OkStatus();
}

}  // namespace geartrain::data_sizes
