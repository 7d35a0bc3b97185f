// How the ranks of a job form groups; see docs/distributed.md.
#ifndef GEARTRAIN_KIT_RANKS_H_
#define GEARTRAIN_KIT_RANKS_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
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

  // Whether the node is such a collective, or a fan_out, over this group.
  bool Runs(sdk::Node node, std::string_view op) const {
    return node.Is(op) && node.GetInt("ranks") == size && node.GetInt("stride") == stride;
  }

  int32_t size;
  int32_t stride;
  int32_t member;
};

// From neighbours outwards, ranks differ in `tensor`, `context`, `data` and `stages`.
struct Mesh {
  explicit Mesh(sdk::Context pass) : Mesh(pass, 1) {}
  // As the weights of experts see it: only the ranks that hold the same experts count as `data`.
  static Mesh OfExperts(sdk::Context pass) { return {pass, Size(pass, "ep_size")}; }

  RankGroup stages;    // They each run their own layers, on the same part of a batch.
  RankGroup tensor;    // They split the products.
  RankGroup context;   // They split the sequence.
  RankGroup experts;   // Neighbours in `data`, which share out the experts.
  RankGroup data;      // They each have their own part. It is the product of the next two.
  RankGroup shards;    // They share out the weights.
  RankGroup replicas;  // They hold the same shard.

 private:
  static int64_t Size(sdk::Context pass, const char* key) {
    return pass.config().GetOr<int64_t>(key, 1);
  }

  Mesh(sdk::Context pass, int64_t skipped)
      : stages(pass, Size(pass, "pp_size"), pass.rank_count() / Size(pass, "pp_size")),
        tensor(pass, Size(pass, "tp_size"), 1),
        context(pass, Size(pass, "cp_size"), tensor.size),
        experts(pass, Size(pass, "ep_size"), int64_t{tensor.size} * context.size),
        data(pass, stages.stride / (experts.stride * skipped), experts.stride * skipped),
        shards(pass, std::max<int64_t>(pass.config().fsdp_degree() / skipped, 1), data.stride),
        replicas(pass, data.size / shards.size, int64_t{data.stride} * shards.size) {}
};

// Tells the library that a pass has done what this key asks.
inline void NoteSplitDone(sdk::Context context, const char* key) {
  auto done = context.Read<sdk::record::SplitDone>();
  done.push_back({key});
  context.Leave(std::move(done));
}

// Training computes no other result, and one such as the logits would keep the loss whole.
inline sdk::Status KeepLossAlone(sdk::Graph graph, sdk::Context context) {
  const bool has_terms = !context.Read<sdk::record::LossTerm>().empty();  // Only they follow it.
  bool seen = false;
  for (const sdk::Node node : graph.nodes()) {
    if (has_terms || !node.Is("output") || !std::exchange(seen, true)) continue;
    if (sdk::Status status = node.Erase(); !status.ok()) return status;
  }
  return graph.EraseDeadNodes();
}

// In a pipeline's step, the microbatch that the node works on. Empty for any other node.
inline std::string_view MicrobatchOf(sdk::Node node) { return node.source().Get("microbatch"); }

// Collectives with the same channel keep their order.
using ChannelKey = std::tuple<std::string, int64_t, int64_t>;

inline ChannelKey ChannelOf(sdk::Node collective) {
  std::string kind(collective.Is("all_reduce") ? collective.GetString("kind") : collective.op());
  if (kind == "send" || kind == "receive") kind = "all_to_all";
  return {std::move(kind), collective.GetInt("ranks"), collective.GetInt("stride")};
}

// For a value of fixed shape.
inline int64_t BytesOf(sdk::Value value) {
  return value.element_count() * static_cast<int64_t>(gt_dtype_size(value.dtype()));
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_RANKS_H_
