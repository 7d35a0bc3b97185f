// How the ranks of a group share out a value, and what that asks of the operands that make it.
#ifndef PLUGINS_TENSOR_PARALLEL_SPLIT_H_
#define PLUGINS_TENSOR_PARALLEL_SPLIT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "geartrain/sdk/graph.h"

namespace geartrain::tensor_parallel {

using sdk::Ints;
using sdk::Node;
using sdk::Value;

// As a gt_cut. Without segments, every rank has the whole value.
struct Split {
  explicit operator bool() const { return !segments.empty(); }
  friend auto operator<=>(const Split&, const Split&) = default;

  int64_t axis = 0;
  Ints segments;
};

// A rank's part of one segment.
struct Share {
  Share(int64_t whole, int64_t ranks, int64_t member);

  int64_t start;
  int64_t length;
};

// Of the whole axis. It is empty if the size is not fixed, or would leave a rank with nothing.
Split SplitAxis(Value value, int64_t axis, int64_t ranks);

// Whether the node takes a part of the split axis, in which case its operand's split covers only
// that part.
bool SlicesAcross(Node node, const Split& split);

// What lets each rank compute its piece of the node's result. Null if nothing does.
std::optional<std::vector<Split>> SplitOperands(Node node, const Split& result, int64_t ranks);

}  // namespace geartrain::tensor_parallel

#endif  // PLUGINS_TENSOR_PARALLEL_SPLIT_H_
