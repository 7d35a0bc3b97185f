// Where the file's nodes came from, and how they are connected.
#ifndef PLUGINS_PT2_OUTLINE_H_
#define PLUGINS_PT2_OUTLINE_H_

#include <vector>

#include "geartrain/sdk/context.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

// Appends the names of the values that the argument refers to.
void CollectNames(const Argument& argument, std::vector<const char*>& names);

sdk::Source SourceOf(const FxNode& node, sdk::Graph graph);

// Tells the host of every node that torch.export.load would make of the file's top graph.
void RecordOutline(const Program& program, sdk::Graph graph, sdk::Context context);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OUTLINE_H_
