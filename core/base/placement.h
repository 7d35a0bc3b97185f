// This process's place among the ranks of its job.
#ifndef CORE_BASE_PLACEMENT_H_
#define CORE_BASE_PLACEMENT_H_

#include "geartrain/types.h"

namespace geartrain {

// What SetPlacement was given, and until then what the launcher's variables say.
gt_placement Placement();
// At most once.
void SetPlacement(const gt_placement& placement);

// Fills in as much as the caller's struct_size has room for.
void ExportPlacement(gt_placement* placement);

}  // namespace geartrain

#endif  // CORE_BASE_PLACEMENT_H_
