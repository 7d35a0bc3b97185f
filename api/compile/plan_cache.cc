#include "api/compile/plan_cache.h"

#include <algorithm>
#include <utility>

#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

bool Fits(const Plan& plan, absl::Span<const gt_tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!std::ranges::equal(plan.inputs[i].type.shape, ShapeOf(inputs[i]))) return false;
  }
  return true;
}

}  // namespace

PlanCache::Entry PlanCache::Find(absl::Span<const gt_tensor> inputs) {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(plans_, [&](const Entry& plan) { return Fits(*plan, inputs); });
  if (found == plans_.end()) return nullptr;
  plans_.splice(plans_.begin(), plans_, found);
  return *found;
}

void PlanCache::Add(Entry plan) {
  Entry evicted;  // Destroyed after the lock is released.
  const std::scoped_lock lock(mutex_);
  plans_.push_front(std::move(plan));
  if (plans_.size() <= capacity_) return;
  evicted = std::move(plans_.back());
  plans_.pop_back();
}

bool PlanCache::DropUnused() {
  Entry dropped;
  const std::scoped_lock lock(mutex_);
  const auto unused = std::find_if(plans_.rbegin(), plans_.rend(),
                                   [](const Entry& plan) { return plan.use_count() == 1; });
  if (unused == plans_.rend() || plans_.size() == 1) return false;
  dropped = std::move(*unused);
  plans_.erase(std::next(unused).base());
  return true;
}

std::vector<PlanCache::Entry> PlanCache::Plans() const {
  const std::scoped_lock lock(mutex_);
  return {plans_.begin(), plans_.end()};
}

}  // namespace geartrain
