#include "core/model/state.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/compile/state_dict.h"

namespace geartrain {

absl::StatusOr<InitialState> InitialState::Of(const Graph& graph, DeviceMemory* device) {
  InitialState initial;
  initial.device_ = device;
  WeightAllocator allocator(device);
  for (const Node& node : graph) {
    if (node.role() != OpRole::kState) continue;
    Buffer& buffer = node.data();
    GT_ASSIGN_OR_RETURN(const bool zero, buffer.IsAllZero());
    initial.sizes_.push_back(node.result_type().bytes());
    Block& kept = initial.contents_.emplace_back();
    if (!zero) {
      GT_ASSIGN_OR_RETURN(kept, buffer.Keep(allocator));
    }
  }
  return initial;
}

size_t InitialState::bytes() const { return std::reduce(sizes_.begin(), sizes_.end()); }

absl::Status InitialState::Create(State& state) const {
  if (device_ != nullptr || sizes_.empty()) {
    for (const size_t size : sizes_) {
      GT_ASSIGN_OR_RETURN(state.blocks.emplace_back(), device_->Allocate(size));
    }
    return Reset(state);
  }
  // One block of just the right size, which lies on huge pages as far as it fills them.
  const auto room = [](size_t size) { return AlignUp(size + kSlackBytes); };
  size_t total = 0;
  for (const size_t size : sizes_) total = std::min(total + room(size), 2 * kMaxBytes);
  GT_ASSIGN_OR_RETURN(const Block whole, AllocateBlock(total));
  std::byte* next = whole.data();
  for (const size_t size : sizes_)
    state.blocks.push_back({{whole.bytes, std::exchange(next, next + room(size))}, size});
  return Reset(state);
}

absl::Status InitialState::Reset(State& state) const {
  const std::scoped_lock lock(state.mutex);
  for (size_t i = 0; i < sizes_.size(); ++i) {
    const Block& block = state.blocks[i];
    GT_RETURN_IF_ERROR(contents_[i] ? CopyBlock(contents_[i], block) : ClearBlock(block));
  }
  state.torn = false;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<StateSpec>> TakeState(absl::Span<Graph* const> graphs,
                                                 DeviceMemory* device, State& state) {
  std::vector<std::vector<Node*>> nodes;
  for (Graph* graph : graphs) {
    std::vector<Node*>& states = nodes.emplace_back();
    for (Node& node : *graph) {
      if (node.role() == OpRole::kState) states.push_back(&node);
    }
    GT_REQUIRE(states.size() == nodes[0].size(), "a pass changed the model's state");
  }
  WeightAllocator allocator(device);
  GT_ASSIGN_OR_RETURN(const Block nothing, AllocateBlock(0));
  const BufferRef zeros = Buffer::Own(nothing);
  std::vector<StateSpec> specs;
  for (size_t i = 0; i < nodes[0].size(); ++i) {
    GT_RETURN_IF_ERROR(Poll());
    const Node& node = *nodes[0][i];
    const std::string& name = node.String("name");
    specs.push_back({name.empty() ? absl::StrCat("state ", i) : name, node.result_type()});
    GT_ASSIGN_OR_RETURN(const Block block, allocator.Allocate(node.result_type().bytes()));
    state.blocks.push_back(block);
    if (node.data().size() == 0) {
      GT_RETURN_IF_ERROR(ClearBlock(block));
      continue;
    }
    GT_RETURN_IF_ERROR(
        Overwrite(block, [&](std::byte* to) { return node.data().ReadInto(0, block.size, to); }));
    for (const std::vector<Node*>& copy : nodes) SetData(*copy[i], zeros);
  }
  return specs;
}

absl::Status FindCuts(const Graph& graph, int32_t rank, int32_t rank_count,
                      std::vector<StateSpec>& specs) {
  GT_ASSIGN_OR_RETURN(const auto all, ReadCuts(graph, rank_count));
  for (StateSpec& spec : specs) {
    auto found = all.find(spec.name);
    const bool is_own = found != all.end();
    if (!is_own) found = all.find(spec.name.substr(spec.name.find('/') + 1));
    if (found == all.end()) continue;
    Cuts cuts = found->second;
    Type type = {spec.type.dtype, cuts[0].whole.shape};
    for (Cut& cut : cuts) {
      GT_REQUIRE(cut.whole.shape == type.shape, "the cuts of '", spec.name, "' do not fit");
      cut.whole = type;
      type = cut.PieceOf(cut.group.MemberOf(rank));
    }
    GT_REQUIRE(!is_own || type == spec.type, "a pass changed the piece of '", spec.name, "'");
    if (type == spec.type) spec.cuts = std::move(cuts);
  }
  return absl::OkStatus();
}

absl::Status CopyState(const State& from, State& to) {
  WeightAllocator allocator(from.blocks.empty() ? nullptr : from.blocks[0].device);
  for (const Block& block : from.blocks) {
    GT_ASSIGN_OR_RETURN(to.blocks.emplace_back(), allocator.Allocate(block.size));
    GT_RETURN_IF_ERROR(CopyBlock(block, to.blocks.back()));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
