// A node's index map, taken apart; see docs/ir.md.
#ifndef GEARTRAIN_KIT_INDEX_MAP_H_
#define GEARTRAIN_KIT_INDEX_MAP_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "geartrain/sdk/graph.h"

namespace geartrain {

struct IndexLabels {
  explicit IndexLabels(sdk::Node node) {
    const std::string map = node.index_map();
    const size_t arrow = map.find("->");
    if (node.operand_count() > 0) operands = SplitAtCommas(map.substr(0, arrow));
    if (node.result_count() > 0) results = SplitAtCommas(map.substr(arrow + 2));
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

 private:
  static std::vector<std::string> SplitAtCommas(std::string_view text) {
    std::vector<std::string> parts(1);
    for (const char c : text) {
      if (c == ',') {
        parts.emplace_back();
      } else {
        parts.back() += c;
      }
    }
    return parts;
  }
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_INDEX_MAP_H_
