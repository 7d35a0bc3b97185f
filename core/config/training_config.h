// The keys that concern training.
#ifndef CORE_CONFIG_TRAINING_CONFIG_H_
#define CORE_CONFIG_TRAINING_CONFIG_H_

#include "absl/status/status.h"
#include "core/proto/config.pb.h"

namespace geartrain {

// Checks them, and fills in their defaults. Each group gets every setting but `lr`.
absl::Status CompleteTrainingKeys(proto::Config& message);

}  // namespace geartrain

#endif  // CORE_CONFIG_TRAINING_CONFIG_H_
