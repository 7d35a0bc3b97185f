#include "core/compile/target.h"

#include <algorithm>

#include "core/base/status.h"
#include "core/plugin/context.h"

namespace geartrain {
namespace {

absl::StatusOr<Buffer*> ConstantOperand(const Node& node, size_t index) {
  GT_REQUIRE(index < node.operands.size(), "there is no operand ", index);
  const Node& producer = *StorageOf(node.operands[index])->node;
  GT_REQUIRE(producer.role() == OpRole::kConstant, "operand ", index, " of ", node.def->name,
             " is not a constant");
  return &producer.data();
}

class PrepareContext : public Context {
 public:
  PrepareContext(const Target& target, const Node& node, WeightAllocator& allocator,
                 PreparedNode& prepared)
      : Context(target.config(), target.device().backend()),
        node_(node),
        allocator_(allocator),
        prepared_(prepared) {}

  absl::StatusOr<const void*> Pack(size_t operand, std::unique_ptr<Packing> packing) override {
    GT_ASSIGN_OR_RETURN(Buffer * buffer, ConstantOperand(node_, operand));
    GT_ASSIGN_OR_RETURN(const Block packed, buffer->Pack(std::move(packing), allocator_));
    prepared_.packed[operand].push_back(packed);
    return packed.data();
  }

 private:
  const Node& node_;
  WeightAllocator& allocator_;
  PreparedNode& prepared_;
};

}  // namespace

bool NeedsKernel(const Node& node) {
  return !node.Has(GT_TRAIT_NO_KERNEL) &&
         std::ranges::any_of(node.results,
                             [](const Value* result) { return result->type.bytes() > 0; });
}

const Value* StorageOf(const Value* value) {
  while (value->node->role() == OpRole::kReshape) value = value->node->operands[0];
  return value;
}

absl::Status PreparedNode::RunOnce(const std::vector<const void*>& operands,
                                   const std::vector<void*>& results) const {
  GT_ASSIGN_OR_RETURN(const Block workspace, AllocateBlock(kernel.workspace_bytes()));
  return AdoptStatus(kernel.Run(operands.data(), results.data(), workspace.data()));
}

absl::StatusOr<const Device*> Target::FallbackFor(const Node& node) {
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

absl::StatusOr<const Device*> Target::Place(const Node& node) {
  return device_->Supports(node) ? device_.get() : FallbackFor(node);
}

absl::StatusOr<PreparedNode> Target::Prepare(const Device& device, const Node& node,
                                             WeightAllocator& allocator) const {
  PreparedNode prepared;
  prepared.packed.resize(node.operands.size());
  PrepareContext context(*this, node, allocator, prepared);
  GT_ASSIGN_OR_RETURN(prepared.kernel, device.Prepare(node, context));
  return prepared;
}

absl::Status Target::RunOnFallback(const Node& node, const std::vector<void*>& results) {
  GT_ASSIGN_OR_RETURN(const Device* device, FallbackFor(node));
  WeightAllocator allocator;
  GT_ASSIGN_OR_RETURN(const PreparedNode prepared, Prepare(*device, node, allocator));
  std::vector<const void*> operands(node.operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!prepared.packed[i].empty()) continue;
    GT_ASSIGN_OR_RETURN(Buffer * buffer, ConstantOperand(node, i));
    GT_ASSIGN_OR_RETURN(operands[i], buffer->Read());
  }
  const absl::Status status = prepared.RunOnce(operands, results);
  return status.ok() ? status : Annotate(status, node.Describe());
}

absl::StatusOr<std::vector<BufferRef>> Target::Evaluate(const Node& node) {
  GT_REQUIRE(node.fixed() && !node.Has(GT_TRAIT_PINNED), "cannot evaluate ", node.Describe());
  for (size_t i = 0; i < node.operands.size(); ++i)
    GT_RETURN_IF_ERROR(ConstantOperand(node, i).status());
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
