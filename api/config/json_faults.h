// Names the usual reasons why text that was meant as JSON is none.
#ifndef API_CONFIG_JSON_FAULTS_H_
#define API_CONFIG_JSON_FAULTS_H_

#include <string_view>

#include "absl/status/status.h"

namespace geartrain {

// For a configuration that did not parse. OK if it has none of these faults.
absl::Status FindJsonFault(std::string_view text);

}  // namespace geartrain

#endif  // API_CONFIG_JSON_FAULTS_H_
