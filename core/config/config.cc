#include "core/config/config.h"

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/config/proto_text.h"
#include "core/proto/config.pb.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace geartrain {
namespace {

namespace json = google::protobuf::json;

constexpr uint32_t kFormatVersion = 1;
constexpr uint32_t kDefaultMaxPlans = 32;
constexpr uint32_t kDefaultMaxNodes = 2'000'000;

absl::Status ParseJson(std::string_view text, proto::Config& message) {
  google::protobuf::Struct object;
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(text, &object));
  const google::protobuf::Descriptor& descriptor = *proto::Config::descriptor();
  for (const auto& [key, value] : object.fields()) {
    if (descriptor.FindFieldByName(key) == nullptr &&
        descriptor.FindFieldByCamelcaseName(key) == nullptr) {
      return UnknownKeyError(message, key);
    }
  }
  return json::JsonStringToMessage(text, &message);
}

absl::Status SplitIntoKeys(const proto::Config& message, Config& config) {
  json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string whole;
  GT_RETURN_IF_ERROR(json::MessageToJsonString(message, &whole, options));
  google::protobuf::Struct object;
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(whole, &object));
  for (const auto& [key, value] : object.fields()) {
    GT_RETURN_IF_ERROR(json::MessageToJsonString(value, &config.json[key]));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> ParseConfig(std::string_view text) {
  text = StripByteOrderMark(text);
  proto::Config message;
  const bool is_json = absl::StripLeadingAsciiWhitespace(text).starts_with('{');
  GT_RETURN_IF_ERROR(is_json ? ParseJson(text, message) : ParseProtoText(text, message));
  if (!message.has_format_version()) message.set_format_version(kFormatVersion);
  if (!message.has_max_plans()) message.set_max_plans(kDefaultMaxPlans);
  if (!message.has_max_nodes()) message.set_max_nodes(kDefaultMaxNodes);
  GT_REQUIRE(message.format_version() == kFormatVersion, "format_version is ",
             message.format_version(), ", but this geartrain reads version ", kFormatVersion);
  GT_REQUIRE(message.max_plans() > 0, "max_plans must be at least 1");

  Config config = {
      .disabled_passes = {message.disabled_passes().begin(), message.disabled_passes().end()},
      .max_plans = message.max_plans(),
      .max_nodes = message.max_nodes()};
  GT_RETURN_IF_ERROR(SplitIntoKeys(message, config));
  return config;
}

}  // namespace geartrain
