// Which stage each node belongs to.
//
// A `hand_over` takes a value to a stage, and a node is of the stage of its operands. One that has
// no such operand is *unstaged*, and any stage that needs it computes it. The stage `kAnywhere`
// stands for those in a `hand_over`.

#ifndef GEARTRAIN_PLUGINS_PIPELINE_STAGES_H_
#define GEARTRAIN_PLUGINS_PIPELINE_STAGES_H_

#include <string>
#include <unordered_map>
#include <vector>

#include "geartrain/sdk/graph.h"

namespace geartrain::pipeline {

inline constexpr int64_t kAnywhere = -1;

class Stages {
 public:
  explicit Stages(sdk::Graph graph);

  int64_t Of(sdk::Node node) const {
    const auto found = stages_.find(node);
    return found != stages_.end() ? found->second : kAnywhere;
  }

 private:
  std::unordered_map<sdk::Node, int64_t> stages_;
};

// Cuts the forward pass into `count` stages. `starts` has a glob for each but the first, or none.
void CutIntoStages(sdk::Graph graph, int64_t count, int64_t microbatches,
                   const std::vector<std::string>& starts);

// Hands each stage the trained weights that it reads, so that its share of their gradients stays
// apart from that of other stages.
void HandOverWeights(sdk::Graph graph);

}  // namespace geartrain::pipeline

#endif  // GEARTRAIN_PLUGINS_PIPELINE_STAGES_H_
