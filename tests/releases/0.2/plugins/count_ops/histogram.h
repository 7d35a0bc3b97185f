// Counts a graph's ops.
#ifndef EXAMPLES_PLUGINS_COUNT_OPS_HISTOGRAM_H_
#define EXAMPLES_PLUGINS_COUNT_OPS_HISTOGRAM_H_

#include <cstdint>
#include <string>

#include "geartrain/sdk/graph.h"

// The most frequent ops, as in "add 12, matmul 6".
std::string Histogram(geartrain::sdk::Graph graph, int64_t top);

#endif  // EXAMPLES_PLUGINS_COUNT_OPS_HISTOGRAM_H_
