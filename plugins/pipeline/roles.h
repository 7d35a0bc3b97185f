// What each node of one microbatch's forward and backward pass becomes in a pipeline's step.

#ifndef GEARTRAIN_PLUGINS_PIPELINE_ROLES_H_
#define GEARTRAIN_PLUGINS_PIPELINE_ROLES_H_

#include <set>
#include <unordered_map>
#include <vector>

#include "geartrain/sdk/graph.h"
#include "plugins/pipeline/stages.h"

namespace geartrain::pipeline {

struct Role {
  // A staged node runs there for each microbatch.
  int64_t stage = kAnywhere;
  bool backward = false;
  // An unstaged one that depends on the microbatch does too, and any other runs once.
  bool varies = false;
  // The *tail* takes gradients from where a stage hands them back to the weights. It runs once,
  // on their sums.
  bool is_tail = false;
  // The ranks of the pipeline that need it. For the tail, those on which it is not zero.
  std::set<int64_t> ranks;
};

using Roles = std::unordered_map<sdk::Node, Role>;

// Throws a Refusal.
Roles AssignRoles(sdk::Graph graph, int64_t ranks);

}  // namespace geartrain::pipeline

#endif  // GEARTRAIN_PLUGINS_PIPELINE_ROLES_H_
