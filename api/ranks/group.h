// A set of ranks that run a collective together.
#ifndef API_RANKS_GROUP_H_
#define API_RANKS_GROUP_H_

#include <compare>
#include <cstdint>

#include "geartrain/plugin_abi.h"

namespace geartrain {

// Each rank belongs to one group of this kind: `size` ranks that lie `stride` apart.
struct Group {
  int32_t size = 1;
  int32_t stride = 1;

  int32_t MemberOf(int32_t rank) const { return rank / stride % size; }
  bool Fits(int32_t rank_count) const {
    return size > 0 && stride > 0 && rank_count % (int64_t{size} * stride) == 0;
  }
  friend auto operator<=>(const Group&, const Group&) = default;
};

// The kind of a channel for messages between single members, which no gt_collective is.
inline constexpr gt_collective kTransfers = 0;

// Collectives keep their order within a channel, and may pass those of other channels.
struct Channel {
  Group group;
  gt_collective kind = GT_ALL_GATHER;

  friend auto operator<=>(const Channel&, const Channel&) = default;
};

}  // namespace geartrain

#endif  // API_RANKS_GROUP_H_
