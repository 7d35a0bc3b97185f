// What the grouped products share.
#ifndef GEARTRAIN_KIT_GROUPS_H_
#define GEARTRAIN_KIT_GROUPS_H_

#include <cstdint>
#include <span>
#include <string>

#include "geartrain/sdk/graph.h"
#include "geartrain/sdk/status.h"

namespace geartrain {

inline bool IsGroupedProduct(sdk::Node node) { return node.op().starts_with("grouped_"); }

inline sdk::Status CheckGroupEnds(std::span<const int64_t> ends, int64_t rows) {
  int64_t start = 0;
  for (const int64_t end : ends) {
    if (end < start || end > rows) {
      return {GT_INVALID_ARGUMENT, "a group ends at row " + std::to_string(end) +
                                       ", which is not from " + std::to_string(start) + " to " +
                                       std::to_string(rows)};
    }
    start = end;
  }
  return {};
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_GROUPS_H_
