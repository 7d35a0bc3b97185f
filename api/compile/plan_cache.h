// The plans of a model, by the shapes of their inputs.
#ifndef API_COMPILE_PLAN_CACHE_H_
#define API_COMPILE_PLAN_CACHE_H_

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/types/span.h"
#include "core/runtime/plan.h"
#include "geartrain/geartrain.h"

namespace geartrain {

// Thread-safe. The least recently used plan goes when the cache is full, but lasts while it runs.
class PlanCache {
 public:
  using Entry = std::shared_ptr<const Plan>;

  explicit PlanCache(size_t capacity) : capacity_(capacity) {}

  // The inputs have the right number and ranks. Null if there is no such plan. Allocates nothing.
  Entry Find(absl::Span<const gt_tensor> inputs);
  void Add(Entry plan);
  // Drops the least recently used plan that nobody else holds, unless it is the only one.
  bool DropUnused();
  // The most recently used comes first.
  std::vector<Entry> Plans() const;

 private:
  const size_t capacity_;
  mutable std::mutex mutex_;
  std::list<Entry> plans_;
};

}  // namespace geartrain

#endif  // API_COMPILE_PLAN_CACHE_H_
