// Folding for a template, whose tables and masks depend on sizes that are not known yet.
#ifndef PLUGINS_SIMPLIFY_SIZE_TABLES_H_
#define PLUGINS_SIMPLIFY_SIZE_TABLES_H_

#include "absl/status/status.h"
#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"

namespace geartrain::simplify {

// Moves what follows from sizes and constants alone into a fusion without operands, which each plan
// computes ahead. As with folding, a value that would take too much memory stays out.
absl::Status OutlineSizeTables(sdk::Graph graph, sdk::Context context);

}  // namespace geartrain::simplify

#endif  // PLUGINS_SIMPLIFY_SIZE_TABLES_H_
