// How the ranks of a job form groups; see docs/distributed.md.
#ifndef GEARTRAIN_KIT_RANKS_H_
#define GEARTRAIN_KIT_RANKS_H_

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "geartrain/sdk/builder.h"
#include "geartrain/sdk/context.h"

namespace geartrain {

// `size` ranks that lie `stride` apart, and this rank's place among them.
struct RankGroup {
  RankGroup(sdk::Context context, int64_t ranks, int64_t apart)
      : size(static_cast<int32_t>(ranks)),
        stride(static_cast<int32_t>(apart)),
        member(context.rank() / stride % size) {}

  // Of a collective.
  std::vector<sdk::Attr> attrs() const { return {{"ranks", size}, {"stride", stride}}; }

  int32_t size;
  int32_t stride;
  int32_t member;
};

struct Mesh {
  explicit Mesh(sdk::Context context)
      : tensor(context, context.config().tp_size(), 1),
        data(context, context.rank_count() / tensor.size, tensor.size),
        shards(context, context.config().fsdp_degree(), tensor.size),
        replicas(context, data.size / shards.size, int64_t{tensor.size} * shards.size) {}

  RankGroup tensor;    // They share a batch.
  RankGroup data;      // They each have their own. It is the product of the next two.
  RankGroup shards;    // They share out the weights.
  RankGroup replicas;  // They hold the same shard.
};

// Collectives with the same channel keep their order.
using ChannelKey = std::tuple<std::string, int64_t, int64_t>;

inline ChannelKey ChannelOf(sdk::Node collective) {
  std::string kind(collective.Is("all_reduce") ? collective.GetString("kind") : collective.op());
  return {std::move(kind), collective.GetInt("ranks"), collective.GetInt("stride")};
}

// For a value of fixed shape.
inline int64_t BytesOf(sdk::Value value) {
  return value.element_count() * static_cast<int64_t>(gt_dtype_size(value.dtype()));
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_RANKS_H_
