// Views of the operands and results of a node, as planners need them.
#ifndef GEARTRAIN_KIT_ACCELERATOR_PLANNING_H_
#define GEARTRAIN_KIT_ACCELERATOR_PLANNING_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/kit/region.h"

namespace geartrain {

// What a planner returns for a node that it does not take.
inline absl::Status Declined() { return absl::UnimplementedError(""); }

absl::StatusOr<std::vector<Access>> OperandsOf(const Region& region);
// The same, where nothing follows the anchor.
absl::StatusOr<std::vector<Access>> OperandsOfLoneAnchor(const Region& region);
// The result with the anchor's axes, where at most a transpose follows.
absl::StatusOr<Access> AnchorInResult(const Region& region, Access result);

Access WithView(Access access, StridedView view);
// Whether it is contiguous and starts its slot.
bool IsWhole(const Access& access);
// Of the axes from `first` up to `last`.
int64_t SizeOf(const sdk::Ints& sizes, int64_t first, int64_t last);
// Moves axis 1 to the end, or else the last axis there.
Access Rotated(Access access, bool to_last);
// An operand of `matmul` with its flag applied.
Access Oriented(Access matrix, bool transposed);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ACCELERATOR_PLANNING_H_
