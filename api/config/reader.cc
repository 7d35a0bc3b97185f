#include "api/config/reader.h"

#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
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

std::string Expectation(const FieldDescriptor& field) {
  if (field.is_map()) return "an object";
  std::string one;
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      one = "an object";
      break;
    case FieldDescriptor::CPPTYPE_STRING:
      one = "a string";
      break;
    case FieldDescriptor::CPPTYPE_BOOL:
      one = "true or false";
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
    case FieldDescriptor::CPPTYPE_FLOAT:
      one = "a number";
      break;
    case FieldDescriptor::CPPTYPE_UINT32:
      one = "a whole number from 0 to 2^32 - 1";
      break;
    case FieldDescriptor::CPPTYPE_UINT64:
      one = "a whole number from 0 to 2^64 - 1";
      break;
    default:
      one = "a whole number within its range";
  }
  return field.is_repeated() ? "a list, with each item " + one : one;
}

absl::Status Convert(const Struct& object, Message& message) {
  std::string text;
  GT_RETURN_IF_ERROR(json::MessageToJsonString(object, &text));
  return json::JsonStringToMessage(text, &message);
}

// Finds the innermost value that Protobuf refuses. Its own complaint names types and places that
// the user never wrote.
absl::Status CheckValues(const Struct& object, const Message& prototype) {
  for (const auto& [key, value] : object.fields()) {
    Struct alone;
    (*alone.mutable_fields())[key] = value;
    if (Convert(alone, *std::unique_ptr<Message>(prototype.New())).ok()) continue;
    GT_ASSIGN_OR_RETURN(const FieldDescriptor* field, FindKey(*prototype.GetDescriptor(), key));
    if (field->name() == kGearsKey || (field->is_map() && value.has_struct_value())) continue;
    if (field->message_type() != nullptr && !field->is_map()) {
      const Message& inner =
          *prototype.GetReflection()->GetMessageFactory()->GetPrototype(field->message_type());
      GT_RETURN_IF_ERROR(Annotate(CheckValues(value.struct_value(), inner), key));
      for (const Value& item : value.list_value().values())
        GT_RETURN_IF_ERROR(Annotate(CheckValues(item.struct_value(), inner), key));
    }
    constexpr size_t kLongestQuote = 80;
    std::string given;
    GT_RETURN_IF_ERROR(json::MessageToJsonString(value, &given));
    return absl::InvalidArgumentError(
        absl::StrCat(key, " must be ", Expectation(*field),
                     given.size() <= kLongestQuote ? ", but is " + given : ""));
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
  const absl::Status converted = Convert(object, message);
  if (converted.ok()) return has_rules;
  GT_RETURN_IF_ERROR(CheckValues(object, message));
  return converted;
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
