#include "core/compile/target.h"

#include <algorithm>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/compile/compute_ahead.h"
#include "core/plugin/context.h"
#include "core/plugin/host.h"

namespace geartrain {
namespace {

absl::StatusOr<const Node*> ConstantOperand(const Node& node, size_t index) {
  GT_REQUIRE(index < node.operands.size(), "there is no operand ", index);
  const Node* producer = StorageOf(node.operands[index])->node;
  GT_REQUIRE(producer->role() == OpRole::kConstant, "operand ", index, " of ", node.def->name,
             " is not a constant");
  return producer;
}

class PrepareContext : public Context {
 public:
  PrepareContext(const Target& target, std::string plugin, DeviceMemory* device, const Node& node,
                 WeightStore& weights, PreparedNode& prepared, std::vector<Block>* blocks)
      : Context(target.environment(), std::move(plugin)),
        device_(device),
        node_(node),
        weights_(weights),
        prepared_(prepared),
        blocks_(blocks) {}

  absl::StatusOr<const void*> Pack(size_t operand, std::unique_ptr<Packing> packing) override {
    GT_ASSIGN_OR_RETURN(const Node* constant, ConstantOperand(node_, operand));
    GT_ASSIGN_OR_RETURN(const Block packed,
                        weights_.Pack(*constant, std::move(packing), node_.source, device_));
    prepared_.packed[operand] = true;
    if (blocks_ != nullptr) blocks_->push_back(packed);
    return packed.data();
  }

 private:
  DeviceMemory* device_;
  const Node& node_;
  WeightStore& weights_;
  PreparedNode& prepared_;
  std::vector<Block>* blocks_;
};

}  // namespace

bool NeedsKernel(const Node& node) {
  return !node.Has(GT_TRAIT_NO_KERNEL) && !IsComputedAhead(node) &&
         std::ranges::any_of(node.results,
                             [](const Value* result) { return result->type.bytes() > 0; });
}

bool HasOwnKernel(const Node& node) {
  return NeedsKernel(node) && !node.Has(GT_TRAIT_CONTROL_FLOW | GT_TRAIT_COLLECTIVE);
}

bool IsComputedAhead(const Node& node) {
  return node.role() == OpRole::kFusion && node.operands.empty();
}

const Value* StorageOf(const Value* value) {
  while (value->node->role() == OpRole::kReshape) value = value->node->operands[0];
  return value;
}

absl::Status PreparedNode::RunOnce(const std::vector<const void*>& operands,
                                   const std::vector<void*>& results) const {
  GT_ASSIGN_OR_RETURN(const Block workspace, AllocateBlock(kernel.workspace_bytes()));
  gt_status* failure = nullptr;
  LetPluginPoll([&] { failure = kernel.Run(operands.data(), results.data(), workspace.data()); });
  const absl::Status status = AdoptStatus(failure);
  GT_RETURN_IF_ERROR(Poll());
  return status;
}

absl::StatusOr<const Device*> Target::FallbackFor(const Node& node) {
  if (Device::ForPluginOps().Supports(node)) return &Device::ForPluginOps();
  const Device* fallback = device_.get();
  if (!device_->is_fallback()) {
    if (!fallback_) fallback_ = Device::OpenFallback(catalog_, threads_);
    if (!fallback_->ok())
      return Annotate(fallback_->status(), "nothing can run " + node.Describe());
    fallback = fallback_->value().get();
  }
  if (fallback->Supports(node)) return fallback;
  return absl::UnimplementedError("no back end can run " + node.Describe());
}

std::vector<const Device*> Target::devices() const {
  std::vector<const Device*> all = {device_.get()};
  if (delegate_ != nullptr) all.push_back(delegate_.get());
  return all;
}

const Device* Target::Taker(const Node& node) const {
  if (node.Has(GT_TRAIT_CONTROL_FLOW | GT_TRAIT_COLLECTIVE)) return nullptr;
  if (device_->Supports(node)) return device_.get();
  // For an accelerator, any rewrite that it takes is better than a trip to the host.
  if (delegate_ == nullptr || device_->accelerator() != nullptr) return nullptr;
  if (node.role() == OpRole::kFusion) {
    // The delegate must not fuse away what the chosen device would run.
    for (const Node& inner : node.body()) {
      if (NeedsKernel(inner) && device_->Supports(inner)) return nullptr;
    }
  }
  return delegate_->Supports(node) ? delegate_.get() : nullptr;
}

absl::StatusOr<const Device*> Target::Place(const Node& node) {
  const Device* taker = Taker(node);
  if (taker != nullptr) return taker;
  const bool delegated =
      device_->accelerator() != nullptr && delegate_ != nullptr && delegate_->Supports(node);
  return delegated ? delegate_.get() : FallbackFor(node);
}

absl::StatusOr<PreparedNode> Target::Prepare(const Device& device, const Node& node,
                                             WeightStore& weights,
                                             std::vector<Block>* packed) const {
  PreparedNode prepared;
  prepared.packed.resize(node.operands.size());
  const bool own_kernel = &device == &Device::ForPluginOps();
  PrepareContext context(*this, own_kernel ? node.def->plugin : device.backend(),
                         device.accelerator(), node, weights, prepared, packed);
  const size_t created = BufferBytesCreated();
  GT_ASSIGN_OR_RETURN(prepared.kernel, device.Prepare(node, context));
  prepared.table_bytes = BufferBytesCreated() - created;
  return prepared;
}

absl::Status Target::RunOnFallback(const Node& node, const std::vector<void*>& results) {
  GT_ASSIGN_OR_RETURN(const Device* device, FallbackFor(node));
  WeightStore weights;
  GT_ASSIGN_OR_RETURN(const PreparedNode prepared, Prepare(*device, node, weights));
  std::vector<const void*> operands(node.operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (prepared.packed[i]) continue;
    GT_ASSIGN_OR_RETURN(const Node* constant, ConstantOperand(node, i));
    GT_ASSIGN_OR_RETURN(operands[i], constant->data().Read());
  }
  const absl::Status status = prepared.RunOnce(operands, results);
  return status.ok() ? status : Annotate(status, node.Describe());
}

absl::StatusOr<std::vector<BufferRef>> Target::Evaluate(const Node& node) {
  GT_REQUIRE(node.fixed() && !node.Has(GT_TRAIT_PINNED | GT_TRAIT_CONTROL_FLOW), "cannot evaluate ",
             node.Describe());
  for (size_t i = 0; i < node.operands.size(); ++i)
    GT_RETURN_IF_ERROR(ConstantOperand(node, i).status());
  if (IsComputedAhead(node)) return ComputeAhead(node, *this);
  // A constant or a reshape of one.
  if (node.Has(GT_TRAIT_NO_KERNEL))
    return std::vector{BufferRef::Share(&StorageOf(node.results[0])->node->data())};

  std::vector<BufferRef> buffers;
  std::vector<void*> results;
  for (const Value* result : node.results) {
    GT_ASSIGN_OR_RETURN(const Block block, AllocateBlock(result->type.bytes()));
    results.push_back(block.data());
    buffers.push_back(Buffer::Own(block));
  }
  if (NeedsKernel(node)) GT_RETURN_IF_ERROR(RunOnFallback(node, results));
  return buffers;
}

}  // namespace geartrain
