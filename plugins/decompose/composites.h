// The composite ops, written in terms of the others.
#ifndef PLUGINS_DECOMPOSE_COMPOSITES_H_
#define PLUGINS_DECOMPOSE_COMPOSITES_H_

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::decompose {

// Builds the value of a composite node, possibly from simpler composites. Null for an op that has
// no decomposition here.
sdk::Value BuildDecomposition(sdk::Builder& builder, sdk::Node node);

}  // namespace geartrain::decompose

#endif  // PLUGINS_DECOMPOSE_COMPOSITES_H_
