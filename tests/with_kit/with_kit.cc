// A pass that tests/outside_workspace builds against the installed kit.
#include <string>

#include "geartrain/kit/bodies.h"
#include "geartrain/kit/expression.h"
#include "geartrain/kit/globs.h"
#include "geartrain/kit/index_map.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/region.h"
#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

class WithKit : public sdk::Pass {
 public:
  static constexpr char kName[] = "with_kit";

  sdk::Status Run(sdk::Graph graph, sdk::Config /*config*/) override {
    for (const sdk::Node node : graph.nodes()) {
      if (!node.Has(GT_TRAIT_PRODUCT) || !Region::Of(node)) continue;
      Emitter emitter(graph);
      const Tensor product(node.result(), &emitter);
      context().Log(GT_LOG_WARNING,
                    std::string("the first product is a region, and its square is ") +
                        gt_dtype_name((product * product).dtype()));
      break;
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(WithKit);

}  // namespace
}  // namespace geartrain
