// Each composite op, written in the other ops.
#ifndef PLUGINS_DECOMPOSE_COMPOSITES_H_
#define PLUGINS_DECOMPOSE_COMPOSITES_H_

#include <vector>

#include "geartrain/sdk/builder.h"

namespace geartrain::decompose {

// Builds the values that stand for the node's results; none if the op has no formula here.
std::vector<sdk::Value> BuildDecomposition(sdk::Builder& builder, sdk::Node node);

}  // namespace geartrain::decompose

#endif  // PLUGINS_DECOMPOSE_COMPOSITES_H_
