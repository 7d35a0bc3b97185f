// Recognizes common subexpressions.
#ifndef PLUGINS_SIMPLIFY_EXPRESSION_KEY_H_
#define PLUGINS_SIMPLIFY_EXPRESSION_KEY_H_

#include <string>

#include "geartrain/sdk/graph.h"

namespace geartrain::simplify {

// Nodes with equal keys have equal results. A key holds addresses, so it means nothing once its
// node is erased.
std::string ExpressionKey(sdk::Node node);

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_EXPRESSION_KEY_H_
