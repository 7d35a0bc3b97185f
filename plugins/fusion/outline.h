// Copies a group of nodes into a fusion.
#ifndef PLUGINS_FUSION_OUTLINE_H_
#define PLUGINS_FUSION_OUTLINE_H_

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::fusion {

struct Group {
  // In graph order. Only the last one's result is used outside the group.
  std::vector<sdk::Node> nodes;
  // Where to read through the views that lead to an operand, rather than have them copied first:
  // for each operand of the first node (absent means yes), and for those of all the others.
  std::vector<bool> first_views;
  bool other_views = true;
  // Whether conversions from a half type to float32 count among those views.
  bool widenings = false;
  // The elementwise nodes that compute operands of the first node and serve nothing else, with
  // definitions before uses.
  std::vector<sdk::Node> prologue;
};

// A fusion that stands in the graph beside the nodes it would replace, not yet used by anything.
struct Candidate {
  sdk::Node fusion;
  // The group and the views that it absorbed, in an order that puts definitions before uses.
  std::vector<sdk::Node> copied;
};

absl::StatusOr<Candidate> Outline(sdk::Graph graph, sdk::Context context, const Group& group);

// For a product whose factors are both widened from a half type, perhaps through views, those two
// conversions. Otherwise none.
std::vector<sdk::Node> WideningsOfFactors(sdk::Context context, sdk::Node node);

// Whether it is a matmul or conv with a widened weight. That conversion is absorbed as a view would
// be.
bool ReadsNarrowWeight(sdk::Node node);

}  // namespace geartrain::fusion

#endif  // PLUGINS_FUSION_OUTLINE_H_
