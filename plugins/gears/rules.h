// How each op keeps padding out of its real results.
#ifndef PLUGINS_GEARS_RULES_H_
#define PLUGINS_GEARS_RULES_H_

#include <string>

#include "absl/status/status.h"
#include "plugins/gears/padding.h"

namespace geartrain::gears {

// Sees a node with a geared size, whose operands have their real elements in the corner. It masks
// the node's operands and gives null, or builds a value that takes the place of its first result.
using Rule = Value (*)(Padding& padding, Node node);

// Each gives null for the ops of other families.
Rule FindMovementRule(Node node);
Rule FindArithmeticRule(Node node);

// Why some node of the graph or of its bodies cannot be made exact; empty if all can.
std::string FirstObstacle(const GearedSymbols& geared, sdk::Graph graph);

// For a graph without obstacles. Afterwards the symbols stand for their padded sizes.
absl::Status MakePaddingHarmless(sdk::Graph graph, GearedSymbols geared);

}  // namespace geartrain::gears

#endif  // PLUGINS_GEARS_RULES_H_
