#include "plugins/data_parallel/gathers.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/globs.h"
#include "plugins/data_parallel/buckets.h"

namespace geartrain::data_parallel {
namespace {

using sdk::Node;
using sdk::Value;

bool IsView(Node node) { return node.Has(GT_TRAIT_VIEW) || node.Is("convert"); }

bool CanShard(Node node) {
  const auto changes = [&](Node user) {
    return user.Is("update") && user.operand(0) == node.result();
  };
  return node.Is("state") && node.result().element_count() > 1 && !node.GetString("name").empty() &&
         std::ranges::none_of(node.result().users(), changes);
}

// The path up to its first number, as in "layers.3".
std::string NumberedBlock(std::string_view module) {
  for (size_t start = 0; start < module.size();) {
    const size_t end = std::min(module.find('.', start), module.size());
    if (absl::ascii_isdigit(module[start])) return std::string(module.substr(0, end));
    start = end + 1;
  }
  return "";
}

}  // namespace

Gathers::Gathers(Emitter& emitter, sdk::Context context, const Mesh& mesh,
                 const std::vector<Node>& nodes, size_t backward, Filter takes)
    : emitter_(emitter), context_(context), mesh_(mesh), nodes_(nodes), backward_(backward) {
  if (!context.config().Get<bool>("fsdp_reshard_after_forward")) backward_ = nodes.size();
  CutWeights(takes);
  AssignBuckets();
  PlanForRecomputation();
}

void Gathers::CutWeights(Filter takes) {
  WeightNames chosen;
  RefuseFailure(WeightGlobs(emitter_.graph(), context_).Choose("fsdp_modules", &chosen));
  for (const Node node : nodes_) {
    if (IsView(node) && origins_.contains(node.operand(0))) {
      const size_t origin = origins_.at(node.operand(0));
      origins_[node.result()] = origin;
    }
    if (mesh_.shards.size == 1 || !CanShard(node)) continue;
    const std::string name(node.GetString("name"));
    if (!takes(name) || (!chosen.empty() && !chosen.contains(name))) continue;
    Node shard;
    RefuseFailure(
        context_.Cut(node, mesh_.shards.size, mesh_.shards.stride, GT_CUT_FLAT, {}, &shard));
    origins_[node.result()] = weights_.size();
    weights_.push_back({node, shard.result()});
    names_.insert(name);
  }
}

void Gathers::AssignBuckets() {
  std::vector<size_t> by_first_use;
  std::vector<Item> items;
  std::vector<bool> seen(weights_.size());
  for (const Node node : nodes_) {
    for (const Value operand : IsView(node) ? std::vector<Value>() : node.operands()) {
      const auto origin = origins_.find(operand);
      if (origin == origins_.end() || seen[origin->second]) continue;
      seen[by_first_use.emplace_back(origin->second)] = true;
      const Value whole = weights_[origin->second].whole.result();
      items.push_back({whole.dtype(), BytesOf(whole)});
    }
  }
  for (const auto& places : FillBuckets(items, context_.config().Get<int64_t>("bucket_bytes"))) {
    Bucket& bucket = buckets_.emplace_back();
    int64_t offset = 0;
    for (const size_t place : places) {
      Weight& weight = weights_[bucket.weights.emplace_back(by_first_use[place])];
      weight.bucket = buckets_.size() - 1;
      weight.offset = offset;
      offset += weight.shard.element_count();
    }
  }
}

// A module that may be computed again needs all its weights when its backward pass starts. No later
// pass could arrange that, since the order of collectives is settled here.
void Gathers::PlanForRecomputation() {
  const auto globs = context_.config().GetOr<std::vector<std::string>>("recompute", {});
  const bool has_budget = context_.config().Get<int64_t>("memory_budget") > 0;
  const auto unit_of = [&](Node node) {
    const std::string_view module = node.source().Get("module");
    for (const std::string& glob : globs) {
      if (std::string unit = MatchedPrefix(module, glob); !unit.empty()) return unit;
    }
    return has_budget ? NumberedBlock(module) : "";
  };
  std::map<std::string, std::set<size_t>> needs;
  for (size_t place = 0; place < nodes_.size(); ++place) {
    const std::string unit = unit_of(nodes_[place]);
    if (unit.empty()) continue;
    if (place >= backward_) {
      for (const size_t bucket : std::exchange(needs[unit], {})) early_.emplace(place, bucket);
    } else if (!IsView(nodes_[place])) {
      for (const Value operand : nodes_[place].operands()) {
        if (origins_.contains(operand)) needs[unit].insert(weights_[origins_.at(operand)].bucket);
      }
    }
  }
}

void Gathers::Gather(Bucket& bucket) {
  if (bucket.gathered) return;
  if (!bucket.shards) {
    Tensors shards;
    for (const size_t weight : bucket.weights)
      shards.emplace_back(weights_[weight].shard, &emitter_);
    bucket.shards = Concat(shards, 0);
  }
  bucket.gathered = bucket.shards.Op("all_gather", mesh_.shards.attrs());
}

Tensor Gathers::Rebuild(Value value) {
  if (const auto found = rebuilt_.find(value); found != rebuilt_.end()) return found->second;
  if (IsView(value.node())) {
    const Tensor operand = Rebuild(value.node().operand(0));
    return rebuilt_[value] = emitter_.Clone(value.node(), {operand});
  }
  const Weight& weight = weights_[origins_.at(value)];
  Bucket& bucket = buckets_[weight.bucket];
  Gather(bucket);
  const Tensor padded = Columns(bucket.gathered, weight.offset, weight.shard.element_count());
  return rebuilt_[value] =
             Columns(padded.Flatten(), 0, value.element_count()).Reshape(value.shape());
}

void Gathers::GatherOperandsOf(size_t place) {
  if (place == backward_) {
    rebuilt_.clear();
    for (Bucket& bucket : buckets_) bucket.gathered = {};
  }
  const Node node = nodes_[place];
  const auto label = [&](size_t weight) {
    emitter_.set_source(emitter_.graph().CreateSource(
        {{"name", absl::StrCat(weights_[weight].whole.GetString("name"), ".gather")},
         {"module", std::string(node.source().Get("module"))},
         {"category", "communication"}}));
  };
  for (auto [next, end] = early_.equal_range(place); next != end; ++next) {
    label(buckets_[next->second].weights[0]);
    Gather(buckets_[next->second]);
  }
  for (size_t i = 0; i < node.operand_count() && !IsView(node); ++i) {
    const auto origin = origins_.find(node.operand(i));
    if (origin == origins_.end()) continue;
    label(origin->second);
    RefuseFailure(node.SetOperand(i, Rebuild(node.operand(i))));
  }
}

void Gathers::EraseWholeWeights() const {
  for (const Weight& weight : weights_) RefuseFailure(weight.whole.Erase());
}

}  // namespace geartrain::data_parallel
