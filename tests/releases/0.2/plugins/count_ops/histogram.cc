#include "histogram.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

std::string Histogram(geartrain::sdk::Graph graph, int64_t top) {
  std::map<std::string, int64_t> counts;
  for (const geartrain::sdk::Node node : graph.nodes()) ++counts[std::string(node.op())];
  std::vector<std::pair<std::string, int64_t>> ranked(counts.begin(), counts.end());
  std::stable_sort(ranked.begin(), ranked.end(),
                   [](const auto& a, const auto& b) { return a.second > b.second; });
  std::string text;
  for (const auto& [op, count] : ranked) {
    if (top-- <= 0) break;
    text += (text.empty() ? "" : ", ") + op + " " + std::to_string(count);
  }
  return text;
}
