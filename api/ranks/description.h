// What ranks must have in common, as lines that they can compare and people can read.
#ifndef API_RANKS_DESCRIPTION_H_
#define API_RANKS_DESCRIPTION_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/config/config.h"
#include "core/ir/graph.h"

namespace geartrain {

using Lines = std::vector<std::string>;

// Leaves out paths, which may differ from host to host.
Lines DescribeConfig(const Config& config);
// Each constant and state, with a checksum of a few samples: a rank reads little beyond its piece.
absl::StatusOr<Lines> DescribeWeights(const Graph& graph);
// Leaves out sources and example sizes, since each rank may export its own file.
Lines DescribeNodes(const Graph& graph);
// Leaves out their types, which follow from the rest, and may differ from group to group.
Lines DescribeCollectives(const Graph& graph);

}  // namespace geartrain

#endif  // API_RANKS_DESCRIPTION_H_
