#include "plugins/data_parallel/reductions.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "plugins/data_parallel/buckets.h"

namespace geartrain::data_parallel {
namespace {

// The sum over replicas has to wait for that over shards, so it trails by this many buckets.
constexpr size_t kTrailingBuckets = 2;

sdk::Value ValueOf(const Reductions::Term& term) { return term.reader.operands().back(); }

gt_dtype SummedAs(gt_dtype dtype) {
  return !IsFloat(dtype) ? GT_I64 : dtype == GT_F64 ? GT_F64 : GT_F32;
}

}  // namespace

Reductions::Reductions(Emitter& emitter, const Mesh& mesh, std::vector<Term> terms,
                       int64_t bucket_bytes)
    : emitter_(emitter), mesh_(mesh), terms_(std::move(terms)) {
  std::vector<size_t> order(terms_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t term) { return terms_[term].ready; });
  std::vector<Item> items;
  for (const size_t term : order) {
    const sdk::Value value = ValueOf(terms_[term]);
    items.push_back({2 * SummedAs(value.dtype()) + (terms_[term].sharded ? 1 : 0), BytesOf(value)});
  }
  for (std::vector<size_t>& places : FillBuckets(items, bucket_bytes)) {
    for (size_t& place : places) place = order[place];
    buckets_.emplace(terms_[places.back()].ready, Bucket{places});
  }
}

int64_t Reductions::RowLength(const Term& term) const {
  const int64_t rows = term.sharded ? mesh_.shards.size : 1;
  return (ValueOf(term).element_count() + rows - 1) / rows;
}

// A row for each shard.
Tensor Reductions::Rows(const Term& term) {
  Tensor flat = Tensor(ValueOf(term), &emitter_).Flatten();
  flat = flat.To(SummedAs(flat.dtype()));
  if (term.first_rank_only && mesh_.data.member > 0) return flat.Real(0).Broadcast(flat.shape());
  if (!term.sharded) return flat;
  const int64_t missing = RowLength(term) * mesh_.shards.size - flat.element_count();
  if (missing > 0) flat = emitter_.Op("pad", {flat, flat.Real(0)}, {{"low", 0}, {"high", missing}});
  return flat.Reshape({mesh_.shards.size, RowLength(term)});
}

void Reductions::SetSource(const Bucket& bucket) {
  emitter_.set_source(emitter_.graph().CreateSource(
      {{"name", terms_[bucket.terms[0]].name + ".reduce"}, {"category", "communication"}}));
}

void Reductions::StartThoseReadyAfter(size_t place) {
  for (auto [next, end] = buckets_.equal_range(place); next != end; ++next) {
    Bucket& bucket = next->second;
    SetSource(bucket);
    Tensors parts;
    for (const size_t term : bucket.terms) parts.push_back(Rows(terms_[term]));
    const Tensor all = Concat(parts, parts[0].rank() - 1);
    const bool sharded = terms_[bucket.terms[0]].sharded;
    bucket.sum = sharded ? all.Op("reduce_scatter", mesh_.shards.attrs())
                         : all.Op("all_reduce", mesh_.data.attrs());
    if (sharded && mesh_.replicas.size > 1) within_replica_.push_back(&bucket);
    SumOverReplicas(kTrailingBuckets);
  }
}

void Reductions::SumOverReplicas(size_t leave) {
  for (; within_replica_.size() > leave; within_replica_.erase(within_replica_.begin())) {
    Bucket& bucket = *within_replica_[0];
    SetSource(bucket);
    bucket.sum = bucket.sum.Op("all_reduce", mesh_.replicas.attrs());
  }
}

void Reductions::Finish(std::unordered_map<sdk::Node, Tensor>& sums) {
  SumOverReplicas(0);
  for (const auto& [place, bucket] : buckets_) {
    SetSource(bucket);
    int64_t offset = 0;
    for (const size_t index : bucket.terms) {
      const Term& term = terms_[index];
      const Tensor sum = Columns(bucket.sum, offset, RowLength(term)).To(ValueOf(term).dtype());
      offset += RowLength(term);
      sums[term.reader] = term.sharded ? sum : sum.Reshape(ValueOf(term).shape());
    }
  }
}

}  // namespace geartrain::data_parallel
