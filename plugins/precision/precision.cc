// Gives products bfloat16 operands and results, as autocast does. Their gradients follow suit,
// while the weights, the optimizer and everything between the products stay in float32.
#include <string>
#include <vector>

#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"

namespace geartrain {
namespace {

class Precision : public sdk::Pass {
 public:
  static constexpr char kName[] = "precision";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    if (config.Get<std::string>("compute_dtype") != "bfloat16") return {};
    for (const sdk::Node node : graph.nodes()) {
      if (!node.Has(GT_TRAIT_PRODUCT) || node.result_count() != 1 ||
          node.result().dtype() != GT_F32)
        continue;
      sdk::Builder builder(graph, node);
      std::vector<sdk::Value> operands = node.operands();
      for (sdk::Value& operand : operands) {
        if (operand.dtype() == GT_F32) operand = builder.Convert(operand, GT_BF16);
      }
      const sdk::Value narrow = sdk::Builder::First(builder.Clone(node, operands));
      GT_RETURN_IF_ERROR(builder.Replace(node.result(), builder.Convert(narrow, GT_F32)));
    }
    return graph.EraseDeadNodes();
  }
};

GEARTRAIN_REGISTER_PASS(Precision);

}  // namespace
}  // namespace geartrain
