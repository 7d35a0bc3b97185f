#include "api/model/state.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include <utility>

#include "api/compile/state_dict.h"
#include "core/base/status.h"
#include "core/runtime/executor.h"

namespace geartrain {

void State::Mend() {
  if (writer != nullptr) std::exchange(writer, nullptr)->RollBack();
}

std::vector<Node*> StatesOf(const Graph& graph) {
  std::vector<Node*> states;
  for (Node& node : graph) {
    if (node.role() == OpRole::kState) states.push_back(&node);
  }
  return states;
}

absl::StatusOr<InitialState> InitialState::Take(absl::Span<Graph* const> graphs,
                                                DeviceMemory* device,
                                                const std::vector<bool>& is_lent) {
  InitialState initial;
  initial.device_ = device;
  std::vector<Node*> nodes;
  for (size_t i = 0; i < graphs.size() && nodes.empty(); ++i) nodes = StatesOf(*graphs[i]);
  std::vector<bool> is_zero;
  for (const Node* node : nodes) {
    GT_ASSIGN_OR_RETURN(const bool zero, node->data().IsAllZero());
    is_zero.push_back(zero);
    const bool lent = !is_lent.empty() && is_lent[initial.sizes_.size()];
    initial.sizes_.push_back(lent ? 0 : node->result_type().bytes());
  }
  initial.LayOut(is_zero);
  initial.contents_.resize(nodes.size());
  if (initial.is_paged()) GT_RETURN_IF_ERROR(initial.FreezeContents(nodes, is_zero));
  if (initial.frozen_ != nullptr) {
    for (const Graph* graph : graphs) {
      for (Node* node : StatesOf(*graph)) GT_RETURN_IF_ERROR(DropData(*node));
    }
    return initial;
  }
  WeightAllocator allocator(device);
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (is_zero[i]) continue;
    GT_ASSIGN_OR_RETURN(initial.contents_[i], nodes[i]->data().Keep(allocator));
  }
  return initial;
}

// Those with contents come first, so that one mapping covers them. Small ones share pages, and
// large ones start a page, so that a cache's rows do not straddle more pages than they must.
void InitialState::LayOut(const std::vector<bool>& is_zero) {
  const auto is_large = [this](size_t i) { return sizes_[i] >= 16 * PageBytes(); };
  std::vector<size_t> order(sizes_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return std::pair(is_zero[i], is_large(i)); });
  offsets_.resize(sizes_.size());
  for (const size_t i : order) {
    offsets_[i] = is_large(i) ? AlignUp(whole_bytes_, PageBytes()) : whole_bytes_;
    whole_bytes_ = std::min(offsets_[i] + AlignUp(sizes_[i] + kSlackBytes), 2 * kMaxBytes);
  }
}

absl::Status InitialState::FreezeContents(absl::Span<Node* const> nodes,
                                          const std::vector<bool>& is_zero) {
  size_t bytes = 0;
  for (size_t i = 0; i < nodes.size(); ++i) bytes += is_zero[i] ? 0 : sizes_[i];
  if (bytes < kFewestSharedBytes) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const PagedMemory draft, PagedMemory::Create(whole_bytes_, nullptr));
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (is_zero[i]) continue;
    GT_RETURN_IF_ERROR(nodes[i]->data().ReadInto(0, sizes_[i], draft.block().data() + offsets_[i]));
  }
  if (const std::optional<PagedMemory> pages = draft.Frozen(/*fewest_bytes=*/1)) {
    frozen_ = pages->frozen();
    frozen_bytes_ = bytes;
  }
  return absl::OkStatus();
}

size_t InitialState::bytes() const { return std::reduce(sizes_.begin(), sizes_.end()); }

void InitialState::PlaceIn(const Block& whole, State& state) const {
  state.blocks.resize(sizes_.size());
  for (size_t i = 0; i < sizes_.size(); ++i)
    state.blocks[i] = {{whole.bytes, whole.data() + offsets_[i]}, sizes_[i]};
}

void InitialState::PlaceIn(PagedMemory pages, State& state) const {
  PlaceIn(pages.block(), state);
  state.pages = std::move(pages);
}

absl::Status InitialState::Allocate(State& state) const {
  if (device_ != nullptr || sizes_.empty()) {
    for (const size_t size : sizes_) {
      GT_ASSIGN_OR_RETURN(state.blocks.emplace_back(), device_->Allocate(size));
    }
    return absl::OkStatus();
  }
  GT_ASSIGN_OR_RETURN(const Block whole, AllocateBlock(whole_bytes_));
  PlaceIn(whole, state);
  return absl::OkStatus();
}

// A large state gets new pages, and the old ones go back to the system.
absl::Status InitialState::Fill(State& state) const {
  if (is_paged()) {
    GT_ASSIGN_OR_RETURN(PagedMemory pages, PagedMemory::Create(whole_bytes_, frozen_));
    PlaceIn(std::move(pages), state);
  }
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (contents_[i]) {
      GT_RETURN_IF_ERROR(CopyBlock(contents_[i], state.blocks[i]));
    } else if (!is_paged()) {
      GT_RETURN_IF_ERROR(ClearBlock(state.blocks[i]));
    }
  }
  return absl::OkStatus();
}

absl::Status InitialState::Create(State& state) const {
  if (!is_paged()) GT_RETURN_IF_ERROR(Allocate(state));
  return Fill(state);
}

absl::Status InitialState::Reset(State& state) const {
  const std::scoped_lock lock(state.mutex);
  state.Mend();
  GT_RETURN_IF_ERROR(Fill(state));
  state.torn = false;
  state.history = 0;
  return absl::OkStatus();
}

// The state moves only once its new memory is whole, so a failure leaves it as it was.
void InitialState::Freeze(State& from) const {
  if (!from.pages) return;
  if (std::optional<PagedMemory> pages = from.pages->Frozen(kFewestSharedBytes))
    PlaceIn(*std::move(pages), from);
}

absl::Status InitialState::Copy(const State& from, State& state) const {
  state.history = from.history;
  state.torn = from.torn;
  if (from.pages) {
    GT_ASSIGN_OR_RETURN(PagedMemory pages, from.pages->Copy());
    PlaceIn(std::move(pages), state);
    return absl::OkStatus();
  }
  // A trainer's state has no initial one to take its layout from.
  WeightAllocator allocator(from.blocks.empty() ? nullptr : from.blocks[0].device);
  GT_RETURN_IF_ERROR(Allocate(state));
  for (size_t i = 0; i < from.blocks.size(); ++i) {
    if (sizes_.empty()) {
      GT_ASSIGN_OR_RETURN(state.blocks.emplace_back(), allocator.Allocate(from.blocks[i].size));
    }
    GT_RETURN_IF_ERROR(CopyBlock(from.blocks[i], state.blocks[i]));
  }
  return absl::OkStatus();
}

}  // namespace geartrain
