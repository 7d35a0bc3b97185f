// Reads a configuration's text.
#ifndef API_CONFIG_READER_H_
#define API_CONFIG_READER_H_

#include <string_view>

#include "absl/status/status.h"
#include "google/protobuf/message.h"

namespace geartrain {

inline constexpr char kGearsKey[] = "shape_handling";

// Takes JSON or Protobuf text, and an empty message.
absl::Status ReadConfigText(std::string_view text, google::protobuf::Message& message);

}  // namespace geartrain

#endif  // API_CONFIG_READER_H_
