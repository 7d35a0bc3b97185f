// Pipeline parallelism. The layers are cut into *stages*, each on ranks of its own, and a batch
// flows through them in *microbatches*.
//
// Ahead of differentiation the graph becomes that of one microbatch (microbatch.h), with marks
// between its stages (stages.h). Other passes split and differentiate all of it, on every rank
// alike. Then each rank repeats its own stages' nodes (unroll.h) as the timetable says.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/globs.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/plugin.h"
#include "plugins/pipeline/microbatch.h"
#include "plugins/pipeline/stages.h"
#include "plugins/pipeline/unroll.h"

namespace geartrain::pipeline {
namespace {

bool HasModule(sdk::Graph graph, const std::string& glob) {
  return std::ranges::any_of(graph.nodes(), [&](sdk::Node node) {
    return !MatchedPrefix(node.source().Get("module"), glob).empty() ||
           std::ranges::any_of(node.bodies(),
                               [&](const auto& body) { return HasModule(body.second, glob); });
  });
}

class Pipeline : public sdk::Pass {
 public:
  static constexpr char kName[] = "pipeline";

  sdk::Status Run(sdk::Graph graph, sdk::Config config) override {
    ranks_ = config.Get<int64_t>("pp_size");
    stages_each_ = config.Get<int64_t>("pp_interleave");
    microbatches_ = config.Get<int64_t>("microbatches");
    if (ranks_ * stages_each_ * microbatches_ == 1) return {};
    try {
      if (context().stage() == GT_STAGE_SPLIT) Split(graph, config);
      if (context().stage() == GT_STAGE_DIFFERENTIATE) HandOverWeights(graph);
      if (context().stage() == GT_STAGE_SHARD)
        Unroll(graph, context(), stages_each_, microbatches_);
      if (context().stage() == GT_STAGE_UPDATE) SumTiedGradients(graph, context());
    } catch (const Refusal& refusal) {
      return {GT_INVALID_ARGUMENT, refusal.what()};
    }
    return {};
  }

 private:
  void Split(sdk::Graph graph, sdk::Config config) const {
    const int64_t stages = ranks_ * stages_each_;
    const auto starts = config.Get<std::vector<std::string>>("pp_starts");
    if (!starts.empty() && std::ssize(starts) != stages - 1)
      Refuse(absl::StrCat("pp_starts needs ", stages - 1, " globs for ", stages, " stages"));
    RefuseUnless(stages_each_ == 1 || microbatches_ % ranks_ == 0,
                 "with pp_interleave, pp_size must divide microbatches");
    // Later no rank sees all modules.
    for (const std::string& glob : config.GetOr<std::vector<std::string>>("recompute", {})) {
      if (!HasModule(graph, glob))
        Refuse(absl::StrCat("recompute: '", glob, "' matches no module"));
    }
    RefuseFailure(KeepLossAlone(graph, context()));
    for (const sdk::Node node : graph.nodes()) {
      if (node.Is("data_size"))
        Refuse("pp_size and microbatches take no size that depends on data, as that of " +
               node.Describe());
    }
    if (microbatches_ > 1) SplitBatch(graph, microbatches_);
    CutIntoStages(graph, stages, microbatches_, starts);
    for (const char* key : {"pp_size", "microbatches"}) NoteSplitDone(context(), key);
  }

  int64_t ranks_ = 1;
  int64_t stages_each_ = 1;
  int64_t microbatches_ = 1;
};

GEARTRAIN_REGISTER_PASS(Pipeline);

}  // namespace
}  // namespace geartrain::pipeline
