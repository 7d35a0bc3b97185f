// Holds the values of a configuration to what manifests declare.
#ifndef API_CONFIG_DECLARED_KEYS_H_
#define API_CONFIG_DECLARED_KEYS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/manifest/key.h"
#include "google/protobuf/message.h"
#include "google/protobuf/struct.pb.h"

namespace geartrain {

// Checks these top-level keys of the message, and fills in their defaults.
absl::Status CompleteKeys(const std::vector<KeyDef>& keys, const Settings& settings,
                          google::protobuf::Message& message);

// Checks what the user gave under `plugin_options`.
absl::StatusOr<Setting> ReadOption(const KeyDef& option, const google::protobuf::Value& given);

}  // namespace geartrain

#endif  // API_CONFIG_DECLARED_KEYS_H_
