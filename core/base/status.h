// Errors, and how they cross the C boundary.
#ifndef CORE_BASE_STATUS_H_
#define CORE_BASE_STATUS_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/types.h"

// Returns an InvalidArgument error, made of the remaining arguments, unless the condition holds.
#define GT_REQUIRE(condition, ...)                                  \
  do {                                                              \
    if (!(condition)) {                                             \
      return absl::InvalidArgumentError(absl::StrCat(__VA_ARGS__)); \
    }                                                               \
  } while (false)

struct gt_status {
  gt_code code;
  std::string message;
};

namespace geartrain {

// Never fails: without memory it gives a shared "out of memory" status.
gt_status* NewStatus(gt_code code, std::string_view message) noexcept;
void FreeStatus(gt_status* status) noexcept;

// Converts and frees a status that a plugin returned.
absl::Status AdoptStatus(gt_status* status);

// Runs the body of a C function, turning its error or exception into a status.
gt_status* Caught(absl::FunctionRef<absl::Status()> body) noexcept;
// The same behind a ForkBarrier, for a function that the program calls.
gt_status* Guarded(absl::FunctionRef<absl::Status()> body) noexcept;

}  // namespace geartrain

#endif  // CORE_BASE_STATUS_H_
