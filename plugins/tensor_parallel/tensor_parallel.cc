// Splits a model among the ranks of a group, ahead of differentiation.
//
// A product is split by *columns* when each rank makes some of its outputs, and by *rows* when each
// takes some of its inputs and the results are summed. The nodes from one to the other form a
// *region*, which needs no communication inside. regions.h chooses them, and rewrite.h builds this
// rank's part. A body holds no collective, so what a `case` or `loop` uses stays whole.
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "geartrain/kit/globs.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/refusal.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/tensor_parallel/regions.h"
#include "plugins/tensor_parallel/rewrite.h"

namespace geartrain::tensor_parallel {
namespace {

// Those in bodies too, once for each name.
void CollectMatrices(sdk::Graph graph, Names& seen, std::vector<Node>& matrices) {
  for (const Node node : graph.nodes()) {
    if (!IsWeight(node) || node.result().rank() < 2) continue;
    const std::string_view name = node.GetString("name");
    if (name.empty() || seen.emplace(name).second) matrices.push_back(node);
  }
  for (const Node node : graph.nodes()) {
    for (const auto& [name, body] : node.bodies()) CollectMatrices(body, seen, matrices);
  }
}

absl::Status Report(sdk::Context context, sdk::Graph graph, const Choice& choice,
                    const Overrides& overrides) {
  constexpr size_t kMostNamed = 8;
  std::vector<std::string> names;
  double all_bytes = 0;
  double whole_bytes = 0;
  Names seen;
  std::vector<Node> matrices;
  CollectMatrices(graph, seen, matrices);
  for (const Node node : matrices) {
    const std::string name(node.GetString("name"));
    const auto bytes = static_cast<double>(BytesOf(node.result()));
    all_bytes += bytes;
    if (const auto cut = choice.weights.find(node); cut != choice.weights.end()) {
      context.LogOnRank0(GT_LOG_INFO,
                         absl::StrFormat("splits axis %d of '%s'", cut->second.axis, name));
      continue;
    }
    if (overrides.columns.contains(name) || overrides.rows.contains(name)) {
      return absl::InvalidArgumentError(absl::StrFormat(
          "'%s' cannot be split as tp_columns or tp_rows asks, since it is too short or is also "
          "used in another way, such as in a branch or a loop",
          name));
    }
    if (name.empty() || overrides.whole.contains(name)) continue;
    whole_bytes += bytes;
    names.push_back(name);
    context.LogOnRank0(GT_LOG_INFO, absl::StrFormat("keeps '%s' whole", name));
  }
  if (names.empty()) return absl::OkStatus();
  if (names.size() > kMostNamed) {
    names[kMostNamed - 1] = absl::StrFormat("and %d more", names.size() - kMostNamed + 1);
    names.resize(kMostNamed);
  }
  context.LogOnRank0(GT_LOG_WARNING,
                     absl::StrFormat("%.1f%% of the matrices' bytes stay whole on every rank: %s",
                                     100 * whole_bytes / all_bytes, absl::StrJoin(names, ", ")));
  return absl::OkStatus();
}

class TensorParallel : public sdk::Pass {
 public:
  static constexpr char kName[] = "tensor_parallel";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    if (config.tp_size() == 1) return {};
    Overrides overrides;
    const WeightGlobs globs(graph, context());
    GT_RETURN_IF_ERROR(globs.Choose("tp_whole", &overrides.whole));
    GT_RETURN_IF_ERROR(globs.Choose("tp_columns", &overrides.columns));
    GT_RETURN_IF_ERROR(globs.Choose("tp_rows", &overrides.rows));
    if (config.Get<bool>("training")) GT_RETURN_IF_ERROR(KeepLossAlone(graph, context()));
    GT_RETURN_IF_ERROR(graph.EraseDeadNodes());
    const Choice choice = Choose(graph.nodes(), config.tp_size(), overrides);
    GT_RETURN_IF_ERROR(Report(context(), graph, choice, overrides));
    try {
      Rewrite(graph, context(), choice);
    } catch (const Refusal& refusal) {
      return {GT_UNIMPLEMENTED, refusal.what()};
    }
    return {};
  }
};

GEARTRAIN_REGISTER_PASS(TensorParallel);

}  // namespace
}  // namespace geartrain::tensor_parallel
