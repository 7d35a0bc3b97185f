// Rewrites a graph so that it gives the true answer when the geared symbols are padded.
#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_split.h"
#include "geartrain/kit/attention.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/gears/layouts.h"
#include "plugins/gears/rules.h"

namespace geartrain::gears {
namespace {

std::vector<Dim> SymbolsNamed(sdk::Graph graph,
                              const std::vector<sdk::record::GearedSymbol>& names) {
  std::vector<Dim> found;
  for (const Node node : graph.nodes()) {
    for (const Dim size : node.Is("input") ? node.result().shape() : Shape()) {
      for (const Dim symbol : size.symbols()) {
        if (std::ranges::count(names, symbol.text(), &sdk::record::GearedSymbol::name) > 0 &&
            std::ranges::count(found, symbol) == 0)
          found.push_back(symbol);
      }
    }
  }
  return found;
}

std::string FirstObstacle(sdk::Graph graph, Dim symbol) {
  const GearedSymbols geared({symbol});
  for (const Node node : graph.nodes()) {
    if (std::string obstacle = Obstacle(geared, node); !obstacle.empty()) return obstacle;
  }
  return "";
}

// Whether the node masks or gives away all its geared axes, even those that it keeps apart.
bool NeedsPlainOperands(Node node, Rule rule) {
  if (node.Is("div") || node.Is("rem")) return !sdk::IsFloat(node.result().dtype());
  if (rule == nullptr) return !node.Has(GT_TRAIT_ELEMENTWISE);
  return node.Has(GT_TRAIT_PINNED) || node.Is("special") || node.Is("gather") ||
         node.Is("scatter") || IsAttention(node) || node.Is("update_slice");
}

class Rewriter {
 public:
  Rewriter(sdk::Graph graph, std::vector<Dim> symbols)
      : padding_(graph, GearedSymbols(std::move(symbols))) {}

  absl::Status Visit(Node node) {
    if (!padding_.geared().In(node)) return absl::OkStatus();
    padding_.MoveTo(node);
    const Value replacement = node.Is("reshape") ? layouts_.Reshape(node) : Apply(node);
    Builder& builder = padding_.builder();
    return Annotate(
        ToAbsl(replacement ? builder.Replace(node.result(), replacement) : builder.status()),
        node.Describe());
  }

 private:
  Value Apply(Node node) {
    Rule rule = FindMovementRule(node.op());
    if (rule == nullptr) rule = FindArithmeticRule(node.op());
    const std::vector<Layouts::Layout> layouts =
        layouts_.Reconcile(node, NeedsPlainOperands(node, rule));
    const Value replacement = rule != nullptr ? rule(padding_, node) : Value();
    // Nothing is known of what else may make it fail, such as NaN.
    for (size_t i = 0;
         rule == nullptr && !node.Has(GT_TRAIT_ELEMENTWISE) && i < node.operand_count(); ++i) {
      padding_.MaskOperand(node, i, padding_.geared().AxesOf(node.operand(i)), 0);
    }
    for (size_t i = 0; i < layouts.size(); ++i)
      layouts_.Set(replacement ? replacement : node.result(i), layouts[i]);
    return replacement;
  }

  Padding padding_;
  Layouts layouts_{padding_};
};

class Gears : public sdk::Pass {
 public:
  static constexpr char kName[] = "gears";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    std::vector<Dim> exact;
    for (const Dim symbol : SymbolsNamed(graph, context().Read<sdk::record::GearedSymbol>())) {
      const std::string obstacle = FirstObstacle(graph, symbol);
      using Verdict = sdk::record::GearVerdict;
      context().Leave<Verdict>({obstacle.empty() ? Verdict() : Verdict{obstacle}}, symbol.text());
      if (obstacle.empty()) exact.push_back(symbol);
    }
    Rewriter rewriter(graph, std::move(exact));
    for (const Node node : graph.nodes()) GT_RETURN_IF_ERROR(rewriter.Visit(node));
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(Gears);

}  // namespace
}  // namespace geartrain::gears
