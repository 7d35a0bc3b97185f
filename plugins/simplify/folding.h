// Constant folding, on the fallback back end.
#ifndef PLUGINS_SIMPLIFY_FOLDING_H_
#define PLUGINS_SIMPLIFY_FOLDING_H_

#include <cstdint>
#include <vector>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::simplify {

// Any fold may take this much memory.
inline constexpr int64_t kFreeBytes = 4 << 20;

bool HasFixedAttrs(sdk::Node node);

// Whether a fallback back end is installed.
bool CanFold(sdk::Graph graph, sdk::Context context);

// Builds a constant for each result. Gives none if the node is not constant, would take too much
// memory, has no kernel, or fails: it then runs, and fails, with the model.
std::vector<sdk::Value> Fold(sdk::Builder& builder, sdk::Node node, sdk::Context context);

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_FOLDING_H_
