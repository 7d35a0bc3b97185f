// Lets a test compare a status with text.
#ifndef TESTS_SUPPORT_OUTCOME_H_
#define TESTS_SUPPORT_OUTCOME_H_

#include <string>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace geartrain::testing {

using ::testing::HasSubstr;
using ::testing::Not;

// "OK", or the error's message.
inline std::string Outcome(const absl::Status& status) {
  return status.ok() ? "OK" : std::string(status.message());
}

template <typename T>
std::string Outcome(const absl::StatusOr<T>& result) {
  return Outcome(result.status());
}

}  // namespace geartrain::testing

#endif  // TESTS_SUPPORT_OUTCOME_H_
