#include "api/model/state.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/status.h"
#include "core/runtime/executor.h"

namespace geartrain {

void State::Mend() {
  if (writer != nullptr) std::exchange(writer, nullptr)->RollBack();
}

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
  if (total < kHugePageBytes) return Reset(state);
  // A block this large is newly mapped and so holds zeros. Pages that no call uses cost nothing.
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (contents_[i]) GT_RETURN_IF_ERROR(CopyBlock(contents_[i], state.blocks[i]));
  }
  return absl::OkStatus();
}

absl::Status InitialState::Reset(State& state) const {
  const std::scoped_lock lock(state.mutex);
  state.Mend();
  for (size_t i = 0; i < sizes_.size(); ++i) {
    const Block& block = state.blocks[i];
    GT_RETURN_IF_ERROR(contents_[i] ? CopyBlock(contents_[i], block) : ClearBlock(block));
  }
  state.torn = false;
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
