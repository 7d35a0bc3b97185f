// What plans keep in memory at each step, in the form that every report starts from.
#ifndef API_MEMORY_PROFILE_H_
#define API_MEMORY_PROFILE_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/runtime/plan.h"

namespace geartrain {

// One buffer, which tensors that overwrite each other share.
struct ProfileTensor {
  std::string name;
  std::string module;
  std::string shape;
  std::string category;
  uint64_t bytes = 0;
  std::optional<uint64_t> offset;  // In the arena.
  size_t first = 0;                // Steps, both included.
  size_t last = 0;
  bool shared = false;
  bool consumed = false;
};

struct ProfileStep {
  std::string op;
  std::string name;
  std::string module;
  // Places in PlanProfile::tensors.
  std::vector<size_t> inputs;
  std::vector<size_t> outputs;
  std::vector<size_t> workspaces;
};

struct ProfileWeight {
  std::string name;
  std::string module;
  std::string category;
  uint64_t bytes = 0;
};

inline constexpr char kResultsCategory[] = "results";
inline constexpr char kWorkspaceCategory[] = "workspace";

struct PlanProfile {
  // At each step: the weights and every live tensor.
  std::vector<uint64_t> LiveBytes() const;
  size_t PeakStep() const;
  // The places of the tensors that are live at the step, largest first.
  std::vector<size_t> LiveAt(size_t step) const;
  uint64_t results_bytes() const;
  // What a call needs: the weights, the arena and the results.
  uint64_t total_bytes() const;

  std::string label;
  uint64_t weights_bytes = 0;
  std::optional<uint64_t> arena_bytes;  // A profile that was read has no layout.
  uint64_t lower_bound_bytes = 0;
  std::vector<ProfileStep> steps;  // Never empty.
  std::vector<ProfileTensor> tensors;
  std::vector<ProfileWeight> weights;
  size_t uncounted_tensors = 0;                // Those of a file whose lifetimes make no sense.
  std::map<std::string, uint64_t> bytes_sent;  // In a call, by op.
  std::string fp_start;
  std::string bp_end;
};

struct MemoryProfile {
  std::string device;
  int32_t rank = 0;
  uint64_t capacity = 0;
  std::vector<PlanProfile> plans;
  int32_t rank_count = 1;
};

// The plan's weights were counted.
PlanProfile ProfileOf(const Plan& plan);

// The error names the largest tensors at the peak.
absl::Status CheckBudget(const PlanProfile& profile, uint64_t budget);

}  // namespace geartrain

#endif  // API_MEMORY_PROFILE_H_
