// Finds the node at which a rewritten graph stops computing what it did before.
#ifndef API_VERIFY_BLAME_H_
#define API_VERIFY_BLAME_H_

#include <cstddef>

#include "api/verify/array.h"
#include "core/compile/target.h"
#include "core/ir/graph.h"

namespace geartrain {

// Both graphs run, and differ in the effect with this index. Gives a node of `before`, or null if
// there is no memory to hold every value of both graphs.
const Node* FirstWrongNode(const Graph& before, const Graph& after, size_t effect, Target& target,
                           const Arrays& inputs, double tolerance);

}  // namespace geartrain

#endif  // API_VERIFY_BLAME_H_
