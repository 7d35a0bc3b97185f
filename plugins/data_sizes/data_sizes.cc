// Gives the sizes that depend on data, which `data_size` defines, a place in a fixed plan.
//
// Each is padded to its bound, and the rules of gears keep the padding out of the real results. The
// library trims the outputs. A size without a bound is padded to a *room*, which the library
// enlarges when a call needs more. In training this follows autodiff, since a gradient of zero
// would not hide a NaN in the padding.
#include <vector>

#include "geartrain/kit/bodies.h"
#include "geartrain/kit/region.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/data_sizes/bounds.h"
#include "plugins/data_sizes/checks.h"
#include "plugins/gears/rules.h"

namespace geartrain::data_sizes {
namespace {

// A grouped product with one group multiplies only the real rows. Null where that does not suit.
Value OnRealRows(Builder& builder, Node node, const GearedSymbols& symbols) {
  constexpr int64_t kFewestWeights = 4096;
  const bool quantized = node.Is("quantized_matmul");
  if ((!quantized && !node.Is("matmul")) || node.operand(1).rank() != 2) return {};
  const Value x = node.operand(0);
  if (!sdk::IsFloat(x.dtype()) || x.dtype() == GT_F64 || !symbols.In(x.shape())) return {};
  const auto is_large = [](Value matrix) {
    return matrix.fixed() && matrix.element_count() >= kFewestWeights;
  };
  const auto widen = [&](Value value) { return builder.Convert(value, GT_F32); };
  const auto ends = [&](Dim rows) {
    return builder.Reshape(builder.Op("size", {}, {{"value", rows}}), {1});
  };
  Value weight = node.operand(1);
  Value product;
  if (!quantized && node.GetFlag("transpose_a")) {
    if (x.rank() != 2 || node.GetFlag("transpose_b") || !is_large(node.result())) return {};
    product = builder.Op("grouped_outer", {widen(x), widen(weight), ends(x.dim(0))});
  } else {
    if (!is_large(weight) || !x.dim(-1).fixed()) return {};
    Shape leading = x.shape();
    leading.pop_back();
    const Value rows = builder.Reshape(widen(x), {ElementCount(leading), x.dim(-1)});
    if (quantized) {
      product = builder.Op("grouped_quantized_matmul",
                           {rows, weight, node.operand(2), ends(ElementCount(leading))},
                           {{"bits", node.GetInt("bits")}, {"x_bits", node.GetInt("x_bits")}});
    } else {
      if (Widens(weight.node())) weight = weight.node().operand(0);
      // Only transposed weights are packed ahead.
      const bool turns = !node.GetFlag("transpose_b") && weight.node().Is("constant");
      product = builder.Op(
          "grouped_matmul",
          {rows, turns ? builder.Transpose(weight, {1, 0}) : weight, ends(ElementCount(leading))},
          {{"transpose_b", turns || node.GetFlag("transpose_b")}});
    }
  }
  return builder.Convert(builder.Reshape(product, node.result().shape()), node.result().dtype());
}

// What is done while the symbols still stand for the true sizes.
sdk::Status Prepare(sdk::Graph graph, const Bounds& bounds, bool has_grouped_products) {
  Checks checks(bounds);
  for (const Node node : graph.nodes()) {
    if (!bounds.symbols().In(node)) continue;
    Builder builder(graph, node);
    const bool is_requirement = node.Is("require");
    checks.Add(builder, node);
    if (!builder.status().ok()) return builder.status();
    if (is_requirement) continue;
    if (node.Has(GT_TRAIT_CONTROL_FLOW)) {
      const auto prepare = [&](Builder& inner, sdk::Graph body) {
        CopyBody(inner, body);
        inner.Fail(Prepare(inner.graph(), bounds, has_grouped_products));
      };
      ReplaceNode(builder, node, CloneWithBodies(builder, node, node.operands(), prepare));
    } else if (has_grouped_products) {
      if (const Value product = OnRealRows(builder, node, bounds.symbols()))
        builder.Fail(builder.Replace(node.result(), product));
    }
    if (!builder.status().ok()) return builder.status();
  }
  return graph.EraseDeadNodes();
}

class DataSizes : public sdk::Pass {
 public:
  static constexpr char kName[] = "data_sizes";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    if (config.Get<bool>("training") && context().stage() == GT_STAGE_PREPARE) return {};
    if (Bounds(graph).symbols().symbols().empty()) return {};
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    const Bounds bounds(graph);
    GT_RETURN_IF_ERROR(Prepare(graph, bounds, context().backend() == "cpu"));
    if (const std::string obstacle = FirstObstacle(bounds.symbols(), graph); !obstacle.empty())
      return {GT_UNIMPLEMENTED, "a size depends on data, and " + obstacle};
    GT_RETURN_IF_ERROR(OutputTrueSizes(graph, bounds.symbols()));
    std::vector<sdk::record::Room> rooms;
    for (const auto& [symbol, room] : bounds.rooms()) rooms.push_back({room.text()});
    if (!rooms.empty()) context().Leave(rooms);
    GT_RETURN_IF_ERROR(MakePaddingHarmless(graph, bounds.symbols()));
    return Annotate(bounds.Substitute(graph), "with the sizes that depend on data at their bounds");
  }

 private:
  sdk::Status OutputTrueSizes(sdk::Graph graph, const GearedSymbols& symbols) const {
    Builder builder(graph);
    std::vector<sdk::record::ResultSize> records;
    const std::vector<Value> outputs = OutputsOf(graph);
    for (int64_t i = 0; i < std::ssize(outputs); ++i) {
      for (const int64_t axis : symbols.AxesOf(outputs[i])) {
        const Dim size = outputs[i].dim(axis);
        builder.Create("output", {builder.Op("size", {}, {{"value", size}})});
        records.push_back({i, axis, size.text()});
      }
    }
    if (!records.empty()) context().Leave(records);
    return builder.status();
  }
};

GEARTRAIN_REGISTER_PASS(DataSizes);

}  // namespace
}  // namespace geartrain::data_sizes
