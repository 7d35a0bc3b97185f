// Early returns for functions that give absl::Status or absl::StatusOr.
#ifndef GEARTRAIN_KIT_STATUS_MACROS_H_
#define GEARTRAIN_KIT_STATUS_MACROS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace geartrain {

inline absl::Status ToAbsl(absl::Status status) { return status; }

// Converts the SDK's Status, which knows nothing of Abseil.
template <typename SdkStatus>
  requires requires(const SdkStatus& status) { status.ToHost(); }
absl::Status ToAbsl(const SdkStatus& status) {
  return {static_cast<absl::StatusCode>(status.code()), status.message()};
}

// Puts the file, node or key at fault ahead of an error's message.
inline absl::Status Annotate(const absl::Status& status, std::string_view subject) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(subject, ": ", status.message())};
}

}  // namespace geartrain

#define GT_RETURN_IF_ERROR(expression)                  \
  do {                                                  \
    if (auto gt_error = (expression); !gt_error.ok()) { \
      return ::geartrain::ToAbsl(gt_error);             \
    }                                                   \
  } while (false)

#define GT_CONCAT_INNER(a, b) a##b
#define GT_CONCAT(a, b) GT_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define GT_ASSIGN_OR_RETURN_INNER(temporary, target, expression) \
  auto temporary = (expression);                                 \
  if (!temporary.ok()) return std::move(temporary).status();     \
  target = *std::move(temporary)
// NOLINTEND(bugprone-macro-parentheses)

#define GT_ASSIGN_OR_RETURN(target, expression) \
  GT_ASSIGN_OR_RETURN_INNER(GT_CONCAT(gt_or_, __LINE__), target, expression)

#endif  // GEARTRAIN_KIT_STATUS_MACROS_H_
