// Rewrites a graph so that it gives the true answer when the geared symbols are padded.
//
// A *gear* is one of the few sizes for which plans are compiled, and a call is padded up to one. A
// symbol that has gears then stands for the padded size, and `live_size` gives the true one. Each
// op's *rule* keeps the padding out of the real results. An *obstacle* is a node for which no rule
// can, and its symbol gets no gears.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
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

class Gears : public sdk::Pass {
 public:
  static constexpr char kName[] = "gears";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    std::vector<Dim> exact;
    for (const Dim symbol : SymbolsNamed(graph, context().Read<sdk::record::GearedSymbol>())) {
      const std::string obstacle = FirstObstacle(GearedSymbols({symbol}), graph);
      using Verdict = sdk::record::GearVerdict;
      context().Leave<Verdict>({obstacle.empty() ? Verdict() : Verdict{obstacle}}, symbol.text());
      if (obstacle.empty()) exact.push_back(symbol);
    }
    return MakePaddingHarmless(graph, GearedSymbols(std::move(exact)));
  }
};

GEARTRAIN_REGISTER_PASS(Gears);

}  // namespace
}  // namespace geartrain::gears
