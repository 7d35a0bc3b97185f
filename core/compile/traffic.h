// How much memory a step touches, for reports.
#ifndef CORE_COMPILE_TRAFFIC_H_
#define CORE_COMPILE_TRAFFIC_H_

#include <cstddef>

#include "core/ir/graph.h"

namespace geartrain {

// The bytes that a node of fixed shapes reads and writes, each counted once. Of an operand that it
// only picks from, as a gather does from its table, just the picked part counts.
size_t BytesMoved(const Node& node);

// What each member of a collective sends at the least, if a reduction is done in a ring and
// the rows of an all_to_all spread evenly.
size_t BytesSent(const Node& collective);

}  // namespace geartrain

#endif  // CORE_COMPILE_TRAFFIC_H_
