// The two operators with which geartrain.export keeps the backward of a torch.autograd.Function;
// tools/python/geartrain/_torch/functions.py describes them.
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "plugins/pt2/ops/table.h"

namespace geartrain::pt2 {
namespace {

Results IncomingGradient(Call& call) {
  call.IgnorePlacement();
  const Tensor result = call.Input();
  if (!call.emitter().for_training()) return {result.Real(0).Broadcast(result.shape())};
  return {result.Op("incoming_gradient", {{"name", std::string_view(call.node().name)}})};
}

Results Attach(Call& call) {
  std::string_view part = call.node().function_part;
  int64_t count = 0;
  RefuseUnless(
      absl::ConsumePrefix(&part, "results ") && absl::SimpleAtoi(part, &count) && call.Int(1) == 1,
      "the mark from geartrain.export is damaged");
  Tensors values = call.GetTensors(0);
  if (call.emitter().for_training()) {
    const Tensors attached = call.emitter().Create("custom_gradient", values, {{"results", count}});
    for (size_t i = 0; i < attached.size(); ++i) values[2 * i] = attached[i];
  }
  return {values.begin(), values.end()};
}

}  // namespace

std::optional<Operator> FindKeptBackward(const FxNode& node) {
  static const auto* const kGradient = new Translation(IncomingGradient);
  static const auto* const kAttach = new Translation(Attach);
  if (node.function_part == "gradient" && node.target == "aten.zeros_like.default")
    return Operator{"zeros_like", kGradient, /*in_place=*/false};
  if (node.function_part.starts_with("results") && node.target == "aten._foreach_mul.Scalar")
    return Operator{"_foreach_mul", kAttach, /*in_place=*/false};
  return std::nullopt;
}

}  // namespace geartrain::pt2
