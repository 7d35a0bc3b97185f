#include "core/compile/compute_ahead.h"

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// The values of a body that are still to be read.
class LiveValues {
 public:
  void Add(const Value* value, BufferRef buffer) {
    values_[value] = {std::move(buffer), value->uses.size()};
  }

  BufferRef Use(const Value* value) {
    const auto found = values_.find(value);
    BufferRef buffer = found->second.buffer;
    if (--found->second.uses_left == 0) values_.erase(found);
    return buffer;
  }

 private:
  struct Live {
    BufferRef buffer;
    size_t uses_left;
  };

  absl::flat_hash_map<const Value*, Live> values_;
};

absl::Status ComputeNode(const Node& node, Target& target, LiveValues& live) {
  std::vector<BufferRef> held;
  std::vector<const void*> operands;
  for (const Value* operand : node.operands) {
    GT_ASSIGN_OR_RETURN(operands.emplace_back(), held.emplace_back(live.Use(operand))->Read());
  }
  std::vector<void*> results;
  for (const Value* result : node.results) {
    GT_ASSIGN_OR_RETURN(const Block block, AllocateBlock(result->type.bytes()));
    results.push_back(block.data());
    live.Add(result, Buffer::Own(block));
  }
  if (!NeedsKernel(node)) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const Device* device, target.FallbackFor(node));
  WeightStore weights;
  GT_ASSIGN_OR_RETURN(const PreparedNode prepared, target.Prepare(*device, node, weights));
  const absl::Status status = prepared.RunOnce(operands, results);
  return status.ok() ? status : Annotate(status, node.Describe());
}

}  // namespace

absl::StatusOr<std::vector<BufferRef>> ComputeAhead(const Node& fusion, Target& target) {
  std::vector<BufferRef> outputs;
  LiveValues live;
  for (const Node& node : fusion.body()) {
    if (node.role() == OpRole::kConstant) {
      live.Add(node.results[0], BufferRef::Share(&node.data()));
    } else if (node.role() == OpRole::kReshape) {
      live.Add(node.results[0], live.Use(node.operands[0]));
    } else if (node.role() == OpRole::kOutput) {
      outputs.push_back(live.Use(node.operands[0]));
    } else {
      GT_RETURN_IF_ERROR(ComputeNode(node, target, live));
    }
  }
  return outputs;
}

}  // namespace geartrain
