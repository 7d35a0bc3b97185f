// Keeps a shard of each weight, and gathers the whole just ahead of where it is used.
#ifndef PLUGINS_DATA_PARALLEL_GATHERS_H_
#define PLUGINS_DATA_PARALLEL_GATHERS_H_

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "geartrain/kit/ranks.h"
#include "geartrain/kit/tensor.h"
#include "geartrain/sdk/context.h"

namespace geartrain::data_parallel {

// For a pass that moves the nodes to the end of the graph, one after the other.
class Gathers {
 public:
  using Filter = absl::FunctionRef<bool(const std::string& name)>;

  // The backward pass starts at `nodes[backward]`. It shards the states that `takes` accepts.
  Gathers(Emitter& emitter, sdk::Context context, const Mesh& mesh,
          const std::vector<sdk::Node>& nodes, size_t backward, Filter takes);

  bool IsSharded(const std::string& name) const { return names_.contains(name); }
  // Whether the value is a sharded weight or a view of one, which exists only where it is used.
  bool IsWeight(sdk::Value value) const { return origins_.contains(value); }
  // Appends what the node at this place needs, and gives it the gathered weights.
  void GatherOperandsOf(size_t place);
  // Once nothing uses them.
  void EraseWholeWeights() const;

 private:
  struct Weight {
    sdk::Node whole;
    sdk::Value shard;
    size_t bucket = 0;
    int64_t offset = 0;  // In the bucket's row.
  };
  struct Bucket {
    std::vector<size_t> weights;
    Tensor shards;
    Tensor gathered;  // In the current pass.
  };

  void CutWeights(Filter takes);
  void AssignBuckets();
  void PlanForRecomputation();
  void Gather(Bucket& bucket);
  Tensor Rebuild(sdk::Value value);

  Emitter& emitter_;
  sdk::Context context_;
  const Mesh mesh_;
  const std::vector<sdk::Node>& nodes_;
  size_t backward_;

  std::vector<Weight> weights_;
  std::set<std::string> names_;
  // The weights, and their views and conversions, which are made again rather than kept.
  absl::flat_hash_map<sdk::Value, size_t> origins_;
  std::vector<Bucket> buckets_;
  std::multimap<size_t, size_t> early_;  // The buckets that a place needs ahead of their use.
  // It is cleared and used again, which ASan misreads in the prebuilt Abseil's tables.
  std::unordered_map<sdk::Value, Tensor> rebuilt_;
};

}  // namespace geartrain::data_parallel

#endif  // PLUGINS_DATA_PARALLEL_GATHERS_H_
