// A loaded model's gears: their plans, the routes of the sizes it has seen, and their use.
#ifndef API_GEARS_GEARBOX_H_
#define API_GEARS_GEARBOX_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "api/compile/plan_set.h"
#include "api/gears/router.h"

namespace geartrain {

struct GearUse {
  uint64_t hits = 0;
  // Of the inputs that are padded or could be.
  uint64_t real_elements = 0;
  uint64_t padded_elements = 0;
};

struct GearStats {
  // By the value of each geared symbol. A fixed batch counts as the symbol "batch".
  std::map<std::map<std::string, int64_t>, GearUse> gears;
  uint64_t exact_calls = 0;
};

// Thread-safe.
class Gearbox {
 public:
  // A route with the plan of each piece.
  struct Call {
    std::shared_ptr<const Route> route;
    absl::InlinedVector<PlanCache::Entry, 2> plans;
  };

  // The signature and the plan sets must outlive it. `exact` is of the model's own graph.
  Gearbox(const Signature& signature, Gearing gearing, SharedCompiler& shared, PlanSet& exact);

  // Compiles the example's gear, or every gear if the configuration asks for that.
  absl::Status CompileAtLoad();

  // The inputs have the right types. For sizes that it has seen, it allocates nothing.
  absl::StatusOr<Call> Prepare(absl::Span<const gt_tensor> inputs, bool count);

  const BatchAxis* batch() const { return gearing_.axes.batch ? &*gearing_.axes.batch : nullptr; }
  std::vector<PlanCache::Entry> Plans() const;
  bool DropPlan() { return geared_ && geared_->DropPlan(); }
  GearStats Stats() const;

 private:
  using Key = absl::InlinedVector<int64_t, 32>;
  struct Entry {
    Route route;
    // For each piece: its gear's counters, or null, and what one run adds to them.
    std::vector<std::pair<GearUse*, GearUse>> uses;
  };

  absl::StatusOr<PlanCache::Entry> PlanFor(const Piece& piece);
  absl::Status TryGear(const Piece& piece);
  absl::StatusOr<std::shared_ptr<const Entry>> AddRoute(const Key& key,
                                                        absl::Span<const gt_tensor> inputs);
  // The mutex is held.
  std::pair<GearUse*, GearUse> UseOf(const Piece& piece, bool fallback);
  absl::Status CheckStrict() const;

  const Signature& signature_;
  const Gearing gearing_;
  const Router router_;
  const Options& options_;
  const Config& config_;
  PlanSet& exact_;
  std::optional<PlanSet> geared_;

  mutable std::mutex mutex_;
  absl::flat_hash_map<Key, std::shared_ptr<const Entry>> routes_;
  std::map<Bindings, absl::Status> failed_gears_;
  std::set<std::string> logged_;
  GearStats stats_;
};

}  // namespace geartrain

#endif  // API_GEARS_GEARBOX_H_
