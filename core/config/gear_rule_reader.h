// Checks the rules of `shape_handling`.
#ifndef CORE_CONFIG_GEAR_RULE_READER_H_
#define CORE_CONFIG_GEAR_RULE_READER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/config/gear_rule.h"
#include "core/proto/config.pb.h"
#include "google/protobuf/struct.pb.h"

namespace geartrain {

// Checks the rules as JSON has them, which Protobuf alone would read too leniently, and turns a
// lone dimension into a list.
absl::Status NormalizeGearRules(google::protobuf::Value& rules);

// The BATCHSIZE rule comes last, as it is applied last.
absl::StatusOr<std::vector<GearRule>> ReadGearRules(const proto::Config& config);

}  // namespace geartrain

#endif  // CORE_CONFIG_GEAR_RULE_READER_H_
