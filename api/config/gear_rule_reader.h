// Checks the rules of `shape_handling`.
#ifndef API_CONFIG_GEAR_RULE_READER_H_
#define API_CONFIG_GEAR_RULE_READER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "api/config/gear_rule.h"
#include "api/config/gear_rule.pb.h"
#include "google/protobuf/struct.pb.h"

namespace geartrain {

// Checks the rules as JSON has them, which Protobuf alone would read too leniently, and turns a
// lone dimension into a list.
absl::Status NormalizeGearRules(google::protobuf::Value& rules);

// The BATCHSIZE rule comes last, as it is applied last.
absl::StatusOr<std::vector<GearRule>> ReadGearRules(
    const std::vector<const proto::GearRule*>& messages);

}  // namespace geartrain

#endif  // API_CONFIG_GEAR_RULE_READER_H_
