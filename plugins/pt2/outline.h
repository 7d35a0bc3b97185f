// Where the file's nodes came from, and how they are connected.
#ifndef PLUGINS_PT2_OUTLINE_H_
#define PLUGINS_PT2_OUTLINE_H_

#include "geartrain/sdk/context.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

sdk::Source SourceOf(const FxNode& node, sdk::Graph graph);

// Tells the host of every node that torch.export.load would make of the file's top graph.
void RecordOutline(const Program& program, sdk::Graph graph, sdk::Context context);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OUTLINE_H_
