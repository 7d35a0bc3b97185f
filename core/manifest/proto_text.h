// Parses Protobuf text with errors that help.
#ifndef CORE_MANIFEST_PROTO_TEXT_H_
#define CORE_MANIFEST_PROTO_TEXT_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "google/protobuf/text_format.h"

namespace geartrain {

// On failure the message keeps the fields ahead of the fault.
absl::Status ParseProtoText(std::string_view text, google::protobuf::Message& message,
                            google::protobuf::TextFormat::ParseInfoTree* places = nullptr);

// The field with this name, in snake or camel case. The error suggests the nearest.
absl::StatusOr<const google::protobuf::FieldDescriptor*> FindKey(
    const google::protobuf::Descriptor& descriptor, std::string_view key);

}  // namespace geartrain

#endif  // CORE_MANIFEST_PROTO_TEXT_H_
