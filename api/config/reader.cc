#include "api/config/reader.h"

#include <string>

#include "absl/strings/ascii.h"
#include "api/config/gear_rule_reader.h"
#include "api/config/json_faults.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/manifest/proto_text.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace geartrain {
namespace {

namespace json = google::protobuf::json;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Struct;
using google::protobuf::Value;

// Protobuf's own complaint about an unknown key suggests nothing.
absl::Status CheckNestedKeys(const FieldDescriptor& field, const Value& value) {
  if (field.message_type() == nullptr || field.is_map() || field.name() == kGearsKey)
    return absl::OkStatus();
  for (const Value& item : value.list_value().values())
    GT_RETURN_IF_ERROR(CheckNestedKeys(field, item));
  for (const auto& [key, inner] : value.struct_value().fields()) {
    const absl::StatusOr<const FieldDescriptor*> found = FindKey(*field.message_type(), key);
    GT_RETURN_IF_ERROR(
        Annotate(found.ok() ? CheckNestedKeys(**found, inner) : found.status(), field.name()));
  }
  return absl::OkStatus();
}

// These two also tell whether the text has a list of gear rules, which may be empty.

absl::StatusOr<bool> ParseJson(std::string_view text, Message& message) {
  Struct object;
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(text, &object));
  bool has_rules = false;
  for (auto& [key, value] : *object.mutable_fields()) {
    GT_ASSIGN_OR_RETURN(const FieldDescriptor* field, FindKey(*message.GetDescriptor(), key));
    GT_RETURN_IF_ERROR(CheckNestedKeys(*field, value));
    if (field->name() != kGearsKey || value.has_null_value()) continue;
    has_rules = true;
    GT_RETURN_IF_ERROR(NormalizeGearRules(value));
  }
  std::string normal;
  GT_RETURN_IF_ERROR(json::MessageToJsonString(object, &normal));
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(normal, &message));
  return has_rules;
}

absl::StatusOr<bool> ParseText(std::string_view text, Message& message) {
  google::protobuf::TextFormat::ParseInfoTree places;
  GT_RETURN_IF_ERROR(ParseProtoText(text, message, &places));
  return places.GetLocation(message.GetDescriptor()->FindFieldByName(kGearsKey), 0).line >= 0;
}

}  // namespace

absl::Status ReadConfigText(std::string_view text, Message& message) {
  text = StripByteOrderMark(text);
  const bool is_json = absl::StripLeadingAsciiWhitespace(text).starts_with('{');
  const absl::StatusOr<bool> has_rules =
      is_json ? ParseJson(text, message) : ParseText(text, message);
  if (!has_rules.ok()) {
    GT_RETURN_IF_ERROR(FindJsonFault(text));
    return has_rules.status();
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const FieldDescriptor* rules = message.GetDescriptor()->FindFieldByName(kGearsKey);
  if (*has_rules && reflection.FieldSize(message, rules) == 0) {
    google::protobuf::DownCastMessage<proto::GearRule>(reflection.AddMessage(&message, rules))
        ->set_type(proto::GearRule::BATCHSIZE);
  }
  return absl::OkStatus();
}

}  // namespace geartrain
