#include "core/model/state.h"

#include <cstring>

#include "core/base/status.h"

namespace geartrain {

absl::StatusOr<InitialState> InitialState::Of(const Graph& graph) {
  InitialState initial;
  WeightAllocator allocator;
  for (const Node& node : graph) {
    if (node.role() != OpRole::kState) continue;
    Buffer& buffer = node.data();
    GT_ASSIGN_OR_RETURN(const bool zero, buffer.IsAllZero());
    initial.sizes_.push_back(buffer.size());
    Block& kept = initial.contents_.emplace_back();
    if (!zero) {
      GT_ASSIGN_OR_RETURN(kept, buffer.Keep(allocator));
    }
  }
  return initial;
}

absl::Status InitialState::Create(State& state) const {
  WeightAllocator allocator;
  for (const size_t size : sizes_) {
    GT_ASSIGN_OR_RETURN(state.blocks.emplace_back(), allocator.Allocate(size));
  }
  Reset(state);
  return absl::OkStatus();
}

void InitialState::Reset(State& state) const {
  const std::scoped_lock lock(state.mutex);
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (contents_[i]) {
      std::memcpy(state.blocks[i].data(), contents_[i].data(), sizes_[i]);
    } else {
      std::memset(state.blocks[i].data(), 0, sizes_[i]);
    }
  }
}

}  // namespace geartrain
