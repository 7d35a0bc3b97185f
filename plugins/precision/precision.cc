// Applies compute_dtype. What lies between the products stays in float32, and quantized products
// stay as they are.
#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "geartrain/kit/quantized.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/precision/caches.h"
#include "plugins/precision/rounding.h"

namespace geartrain::precision {
namespace {

// Whether the back end takes an op together with the widening of its bfloat16 operands.
absl::StatusOr<bool> TakesWidenings(sdk::Graph graph, sdk::Context context, const char* op,
                                    const sdk::Ints& sizes, const std::vector<gt_dtype>& dtypes,
                                    const std::vector<sdk::Attr>& attrs = {}) {
  const sdk::Shape shape = sdk::ToShape(sizes);
  const sdk::Body body(graph);
  sdk::Builder inner(body);
  sdk::Builder outer(graph);
  std::vector<sdk::Value> widened;
  std::vector<sdk::Value> operands;
  for (const gt_dtype dtype : dtypes) {
    const sdk::Value input = inner.Op("input", {}, {{"dtype", dtype}, {"shape", shape}});
    widened.push_back(inner.Convert(input, GT_F32));
    operands.push_back(outer.Constant(
        dtype, shape, std::vector<uint8_t>(input.element_count() * gt_dtype_size(dtype))));
  }
  inner.Create("output", {inner.Op(op, widened, attrs)});
  if (!inner.status().ok()) return ToAbsl(inner.status());

  const sdk::Node probe = outer.Create("fusion", operands, {{"body", sdk::Graph(body)}});
  if (!outer.status().ok()) return ToAbsl(outer.status());
  const bool taken = context.Supports(probe);
  GT_RETURN_IF_ERROR(probe.Erase());
  for (const sdk::Value zeros : operands) GT_RETURN_IF_ERROR(zeros.node().Erase());
  return taken;
}

// A back end takes a product together with the widening of both its factors only if it multiplies
// them as they are, which it does only if that is faster.
absl::StatusOr<bool> IsFasterInBfloat16(sdk::Graph graph, sdk::Context context) {
  return TakesWidenings(graph, context, "matmul", {64, 64}, {GT_BF16, GT_BF16});
}

// Attention then has half as much to read, whatever it multiplies in.
absl::StatusOr<bool> ReadsNarrowKeys(sdk::Graph graph, sdk::Context context) {
  if (std::ranges::none_of(graph.nodes(), [](sdk::Node node) { return node.Is("attention"); }))
    return false;
  return TakesWidenings(graph, context, "attention", {1, 1, 64, 64}, {GT_F32, GT_BF16, GT_BF16},
                        {{"scale", 1.0}});
}

// Gives products bfloat16 operands and results, as autocast does. Their gradients follow suit,
// while the weights and the optimizer stay in float32.
absl::Status NarrowForTraining(sdk::Graph graph) {
  for (const sdk::Node node : graph.nodes()) {
    if (!node.Has(GT_TRAIT_PRODUCT) || IsQuantizedProduct(node) || IsOuterProduct(node) ||
        IsDepthwise(node) || node.result_count() != 1 || node.result().dtype() != GT_F32)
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
    bool rounds = true;
    if (dtype == "auto") {
      GT_ASSIGN_OR_RETURN(rounds, IsFasterInBfloat16(graph, context()));
    }
    if (config.Get<bool>("training")) {
      if (!rounds || !IsTimeForProducts()) return {};
      // Tells fusion that the gradients' rounding is not the model's own.
      context().LeaveNote("mixed_precision", dtype);
      return NarrowForTraining(graph);
    }
    // All plans share the state, so its dtype is settled at load.
    const bool loads = context().stage() == GT_STAGE_PREPARE;
    if (!rounds && !loads) return {};
    GT_ASSIGN_OR_RETURN(const bool narrow_keys, ReadsNarrowKeys(graph, context()));
    if (loads && (rounds || narrow_keys)) GT_RETURN_IF_ERROR(NarrowCaches(graph, rounds));
    if (!rounds) return {};
    const bool awaits_split = loads && config.tp_size() > 1;
    if (!awaits_split && IsTimeForProducts()) GT_RETURN_IF_ERROR(RoundFactors(graph));
    return context().stage() == GT_STAGE_SPECIALIZE ? RoundAttention(graph, context(), narrow_keys)
                                                    : absl::OkStatus();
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
