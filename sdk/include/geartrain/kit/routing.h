// Recognizes how a mixture of experts routes its tokens: it sorts them by expert, multiplies each
// group, and puts them back. That looks as if it mixed the rows, though no token affects another.

#ifndef GEARTRAIN_KIT_ROUTING_H_
#define GEARTRAIN_KIT_ROUTING_H_

#include <cstdint>
#include <unordered_map>

#include "geartrain/sdk/graph.h"

namespace geartrain {

// What a node from such a sort onwards makes.
enum class Routed : uint8_t {
  kSorted,    // Rows in the sorted order, from others.
  kFetched,   // The same, gathered from the tokens.
  kNumbers,   // A formula of the places that the sorted rows had.
  kCounts,    // How many rows each expert has, or where they end.
  kInverse,   // The place that each row has been sorted to.
  kRestored,  // Rows in their old order, which ends the routing.
};

// The nodes of the routing that starts with this one. Empty unless it is all of that form.
std::unordered_map<sdk::Node, Routed> FindRouting(sdk::Node sort);

// Whether it is a constant whose bytes are all 0, or a view of one.
bool IsZeros(sdk::Value value);

// The axis along which the value is 0, 1, ..., if it has no other; otherwise -1.
int64_t CountingAxis(sdk::Value value);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ROUTING_H_
