#include "plugins/pt2/lost_gradients.h"

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace geartrain::pt2 {
namespace {

// The file marks no torch.autograd.Function. It shows only as a call of `forward` that is no
// module's.
bool MayBeInFunction(const FxNode& node) {
  int64_t unexplained = -1 - std::ranges::count(node.nn_module_stack, ';');
  std::string_view innermost;
  for (const std::string_view line : absl::StrSplit(node.stack_trace, '\n')) {
    // A strict export calls the root module from a `forward` of its own.
    if (line.ends_with(", in forward") && !absl::StrContains(line, "/_dynamo/")) {
      ++unexplained;
      innermost = line;
    }
    if (absl::StrContains(line, ".forward(")) --unexplained;
  }
  // A module that is made on the spot, as in `nn.ReLU()(x)`, is missing from the modules' stack.
  const std::string_view modules = node.nn_module_stack;
  if (absl::StrContains(innermost, "/torch/nn/modules/") &&
      !absl::StrContains(modules.substr(modules.rfind(',') + 1), "torch.nn.modules."))
    --unexplained;
  return unexplained > 0;
}

const FxNode* FirstInFunction(const FxGraph& graph) {
  for (const FxNode& node : graph.nodes) {
    if (MayBeInFunction(node)) return &node;
    for (const NamedArgument& input : node.inputs) {
      if (const FxNode* inner = input.value.graph ? FirstInFunction(*input.value.graph) : nullptr)
        return inner;
    }
  }
  return nullptr;
}

}  // namespace

absl::Status CheckKeepsGradients(const Program& program, sdk::Context context) {
  if (program.decomposed) {
    return absl::UnimplementedError(
        "run_decompositions() drops detach() and torch.no_grad(), which changes gradients; to "
        "train, save the export without it");
  }
  if (const FxNode* node = FirstInFunction(program.graph)) {
    context.LogOnRank0(
        GT_LOG_WARNING,
        absl::StrCat("node ", node->name,
                     " seems to come from a torch.autograd.Function. Export drops its "
                     "backward, so the gradients may differ from PyTorch's:\n",
                     node->stack_trace));
  }
  return absl::OkStatus();
}

}  // namespace geartrain::pt2
