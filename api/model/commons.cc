#include "api/model/commons.h"

#include <algorithm>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "core/base/status.h"

namespace geartrain {

PlanKeeper::Held Commons::Count() const {
  const DeviceMemory* device = compiler->target().device().accelerator();
  Held held = {.weights_bytes = initial_state.bytes() + initial_state.frozen_bytes()};
  absl::flat_hash_set<const std::byte*> counted;
  const auto count = [&](const std::vector<Block>& blocks) {
    for (const Block& block : blocks) {
      if (block.device == device && counted.insert(block.data()).second)
        held.weights_bytes += block.size;
    }
  };
  // A trainer's state has no initial one.
  if (initial_state.bytes() == 0) count(state.blocks);
  count(initial_state.contents());
  for (const Dispatcher* dispatcher : dispatchers) {
    for (const PlanCache::Entry& plan : dispatcher->Plans()) {
      count(plan->weights);
      held.plans_bytes += plan->own_bytes;
    }
  }
  for (const BufferRef& buffer : shared.buffers) count(buffer->HeldBlocks());
  return held;
}

bool Commons::DropPlan() { return std::ranges::any_of(dispatchers, &Dispatcher::DropPlan); }

absl::Status Commons::CreateOwnState() {
  GT_RETURN_IF_ERROR(initial_state.Create(state));
  budget.MakeRoom(0);
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<SessionState>> SessionState::Open(std::shared_ptr<Commons> commons,
                                                                 State* original, size_t least) {
  const InitialState& initial = commons->initial_state;
  Budget& budget = commons->budget;
  const auto session = std::make_shared<SessionState>(std::move(commons));
  GT_RETURN_IF_ERROR(budget.AddSession(initial.bytes(), least));
  session->counted_bytes_ = initial.bytes();
  if (original == nullptr) {
    GT_RETURN_IF_ERROR(initial.Create(session->state_));
    return session;
  }
  GT_RETURN_IF_ERROR(original->mutex.Take());
  const std::scoped_lock lock(std::adopt_lock, original->mutex);
  original->Mend();
  // Frozen pages stay when both sides have overwritten them, and a budget has no room for those.
  if (budget.limit() == 0) initial.Freeze(*original);
  GT_RETURN_IF_ERROR(initial.Copy(*original, session->state_));
  return session;
}

}  // namespace geartrain
