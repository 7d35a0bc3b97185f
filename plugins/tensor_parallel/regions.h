// Chooses what to split. A region grows backwards from a node that sums over an axis, along the
// index maps, for as long as nothing outside it needs a value. It is kept if it reaches a product
// whose weight makes that axis, because then each rank can do its part without communication.
#ifndef PLUGINS_TENSOR_PARALLEL_REGIONS_H_
#define PLUGINS_TENSOR_PARALLEL_REGIONS_H_

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "plugins/tensor_parallel/split.h"

namespace geartrain::tensor_parallel {

using Names = std::set<std::string, std::less<>>;

struct Overrides {
  Names whole;
  Names columns;
  Names rows;
};

struct SplitNode {
  enum Role : uint8_t {
    kInner,     // Each rank has a piece of the result.
    kSummed,    // Each has a term of it.
    kGathered,  // Each computes a piece, and then needs the whole.
  };

  Role role;
  Split result;
  std::vector<Split> operands;
};

struct Choice {
  absl::flat_hash_map<Node, SplitNode> nodes;
  absl::flat_hash_map<Node, Split> weights;  // Those of which a rank needs only its piece.
};

// A constant, or a state with a name, that holds several floats.
bool IsWeight(Node node);

Choice Choose(const std::vector<Node>& nodes, int64_t ranks, const Overrides& overrides);

}  // namespace geartrain::tensor_parallel

#endif  // PLUGINS_TENSOR_PARALLEL_REGIONS_H_
