// Parses Protobuf text with errors that help.
#ifndef CORE_CONFIG_PROTO_TEXT_H_
#define CORE_CONFIG_PROTO_TEXT_H_

#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace geartrain {

// On failure the message keeps the fields ahead of the fault.
absl::Status ParseProtoText(std::string_view text, google::protobuf::Message& message);

// Suggests the nearest key that the message has.
absl::Status UnknownKeyError(const google::protobuf::Message& message, std::string_view key);

}  // namespace geartrain

#endif  // CORE_CONFIG_PROTO_TEXT_H_
