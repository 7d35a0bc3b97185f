// A node's index map, taken apart; see docs/ir.md.
#ifndef GEARTRAIN_KIT_INDEX_MAP_H_
#define GEARTRAIN_KIT_INDEX_MAP_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_split.h"
#include "geartrain/sdk/graph.h"

namespace geartrain {

struct IndexLabels {
  explicit IndexLabels(sdk::Node node) {
    const std::pair<std::string, std::string> sides = absl::StrSplit(node.index_map(), "->");
    if (node.operand_count() > 0) operands = absl::StrSplit(sides.first, ',');
    if (node.result_count() > 0) results = absl::StrSplit(sides.second, ',');
  }

  static bool IsLetter(char label) { return label != '*' && label != '1'; }

  // Whether the places along such an axis never meet: each has its own part of every result.
  bool Survives(char label) const {
    return IsLetter(label) && std::ranges::all_of(results, [&](std::string_view labels) {
             return std::ranges::count(labels, label) == 1;
           });
  }

  std::vector<std::string> operands;
  std::vector<std::string> results;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_INDEX_MAP_H_
