// Sums tensors over the data-parallel ranks, each bucket as soon as its last tensor exists.
#ifndef PLUGINS_DATA_PARALLEL_REDUCTIONS_H_
#define PLUGINS_DATA_PARALLEL_REDUCTIONS_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "geartrain/kit/ranks.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::data_parallel {

class Reductions {
 public:
  struct Term {
    std::string name;
    // The sum is of this node's last operand, which other rewrites may replace meanwhile.
    sdk::Node reader;
    size_t ready;  // The place of the node after which it can be summed.
    bool sharded;  // Whether only this rank's shard of the sum is wanted.
    bool first_rank_only = false;
  };

  Reductions(Emitter& emitter, const Mesh& mesh, std::vector<Term> terms, int64_t bucket_bytes);

  // Appends the collectives that can start after this place.
  void StartThoseReadyAfter(size_t place);
  // Appends the rest, and adds the sums by their readers.
  void Finish(std::unordered_map<sdk::Node, Tensor>& sums);

 private:
  struct Bucket {
    std::vector<size_t> terms;
    Tensor sum;
  };

  int64_t RowLength(const Term& term) const;
  Tensor Rows(const Term& term);
  void SetSource(const Bucket& bucket);
  void SumOverReplicas(size_t leave);

  Emitter& emitter_;
  const Mesh& mesh_;
  std::vector<Term> terms_;
  std::multimap<size_t, Bucket> buckets_;  // By when they are ready.
  std::vector<Bucket*> within_replica_;    // Whose sums still lack the other replicas.
};

}  // namespace geartrain::data_parallel

#endif  // PLUGINS_DATA_PARALLEL_REDUCTIONS_H_
