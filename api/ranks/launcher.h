// Ends a job in which a rank fails before MPI has started. MPICH's launcher watches a rank only
// from then on, so the others would wait for it until their timeout. Under other launchers, which
// end such a job themselves, nothing here has any effect.
#ifndef API_RANKS_LAUNCHER_H_
#define API_RANKS_LAUNCHER_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace geartrain {

// For a process that exits with this status and has not joined the others.
void EndJobOnExit(int exit_status);

// Calls `join`, and ends the job if meanwhile another rank of this host is gone. That also notices
// a rank that never loaded this library, or that exited as if all were well.
absl::Status WatchNeighboursDuring(absl::FunctionRef<absl::Status()> join);

}  // namespace geartrain

#endif  // API_RANKS_LAUNCHER_H_
