// Applies compute_dtype. What lies between the products stays in float32, and quantized products
// stay as they are.
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "geartrain/kit/quantized.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/precision/rounding.h"

namespace geartrain::precision {
namespace {

// A back end takes a product together with the widening of both its factors only if it multiplies
// them as they are, which it does only if that is faster.
absl::StatusOr<bool> IsFasterInBfloat16(sdk::Graph graph, sdk::Context context) {
  constexpr int64_t kSide = 64;
  const sdk::Shape shape = {kSide, kSide};
  const sdk::Body body(graph);
  sdk::Builder inner(body);
  const auto factor = [&] {
    return inner.Op("convert", {inner.Op("input", {}, {{"dtype", GT_BF16}, {"shape", shape}})},
                    {{"dtype", GT_F32}});
  };
  inner.Create("output", {inner.Op("matmul", {factor(), factor()})});
  if (!inner.status().ok()) return ToAbsl(inner.status());

  sdk::Builder outer(graph);
  const sdk::Value zeros = outer.Constant(GT_BF16, shape, std::vector<uint16_t>(kSide * kSide));
  const sdk::Node probe = outer.Create("fusion", {zeros, zeros}, {{"body", sdk::Graph(body)}});
  if (!outer.status().ok()) return ToAbsl(outer.status());
  const bool taken = context.Supports(probe);
  GT_RETURN_IF_ERROR(probe.Erase());
  GT_RETURN_IF_ERROR(zeros.node().Erase());
  return taken;
}

// Gives products bfloat16 operands and results, as autocast does. Their gradients follow suit,
// while the weights and the optimizer stay in float32.
absl::Status NarrowForTraining(sdk::Graph graph) {
  for (const sdk::Node node : graph.nodes()) {
    if (!node.Has(GT_TRAIT_PRODUCT) || IsQuantizedProduct(node) || IsOuterProduct(node) ||
        node.result_count() != 1 || node.result().dtype() != GT_F32)
      continue;
    sdk::Builder builder(graph, node);
    std::vector<sdk::Value> operands = node.operands();
    for (sdk::Value& operand : operands) {
      if (operand.dtype() == GT_F32) operand = builder.Convert(operand, GT_BF16);
    }
    const sdk::Value narrow = sdk::Builder::First(builder.Clone(node, operands));
    GT_RETURN_IF_ERROR(builder.Replace(node.result(), builder.Convert(narrow, GT_F32)));
  }
  return ToAbsl(graph.EraseDeadNodes());
}

class Precision : public sdk::Pass {
 public:
  static constexpr char kName[] = "precision";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    const std::string dtype = config.Get<std::string>("compute_dtype");
    if (dtype == "float32") return {};
    if (dtype == "auto") {
      GT_ASSIGN_OR_RETURN(const bool faster, IsFasterInBfloat16(graph, context()));
      if (!faster) return {};
    }
    if (config.Get<bool>("training"))
      return IsTimeForProducts() ? NarrowForTraining(graph) : absl::OkStatus();
    const bool awaits_split = context().stage() == GT_STAGE_PREPARE && config.tp_size() > 1;
    if (!awaits_split && IsTimeForProducts()) GT_RETURN_IF_ERROR(RoundFactors(graph));
    return context().stage() == GT_STAGE_SPECIALIZE ? RoundAttention(graph) : absl::OkStatus();
  }

 private:
  // Products get one stage, in all bodies: the first that asks, so that all plans share the
  // weights.
  bool IsTimeForProducts() const {
    constexpr char kNote[] = "precision.stage";
    const std::string stage = std::to_string(context().stage());
    if (context().Note(kNote).empty()) context().LeaveNote(kNote, stage);
    return context().Note(kNote) == stage;
  }
};

GEARTRAIN_REGISTER_PASS(Precision);

}  // namespace
}  // namespace geartrain::precision
