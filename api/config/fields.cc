#include "api/config/fields.h"

#include <algorithm>
#include <cstdint>
#include <string>

namespace geartrain {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// `index` is for a list.
SettingElement ElementOf(const Message& message, const FieldDescriptor* field, int index) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_STRING:
      return list ? reflection.GetRepeatedString(message, field, index)
                  : reflection.GetString(message, field);
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return list ? reflection.GetRepeatedDouble(message, field, index)
                  : reflection.GetDouble(message, field);
    case FieldDescriptor::CPPTYPE_BOOL:
      return list ? reflection.GetRepeatedBool(message, field, index)
                  : reflection.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_INT32:
      return int64_t{list ? reflection.GetRepeatedInt32(message, field, index)
                          : reflection.GetInt32(message, field)};
    case FieldDescriptor::CPPTYPE_INT64:
      return list ? reflection.GetRepeatedInt64(message, field, index)
                  : reflection.GetInt64(message, field);
    case FieldDescriptor::CPPTYPE_ENUM:
      return std::string(reflection.GetEnum(message, field)->name());
    case FieldDescriptor::CPPTYPE_UINT32:
      return int64_t{reflection.GetUInt32(message, field)};
    default:
      return static_cast<int64_t>(
          std::min<uint64_t>(reflection.GetUInt64(message, field), INT64_MAX));
  }
}

void WriteInteger(Message* message, const FieldDescriptor* field, int64_t number) {
  const google::protobuf::Reflection& reflection = *message->GetReflection();
  const bool list = field->is_repeated();
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return list ? reflection.AddInt32(message, field, static_cast<int32_t>(number))
                  : reflection.SetInt32(message, field, static_cast<int32_t>(number));
    case FieldDescriptor::CPPTYPE_INT64:
      return list ? reflection.AddInt64(message, field, number)
                  : reflection.SetInt64(message, field, number);
    case FieldDescriptor::CPPTYPE_UINT32:
      return reflection.SetUInt32(message, field, static_cast<uint32_t>(number));
    default:
      return reflection.SetUInt64(message, field, static_cast<uint64_t>(number));
  }
}

}  // namespace

int CountOf(const Message& message, const FieldDescriptor& field) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  if (field.is_repeated()) return reflection.FieldSize(message, &field);
  return !field.has_presence() || reflection.HasField(message, &field) ? 1 : 0;
}

Setting ReadField(const Message& message, const FieldDescriptor& field) {
  Setting setting;
  const int count = field.has_default_value() ? 1 : CountOf(message, field);
  for (int i = 0; i < count; ++i) setting.push_back(ElementOf(message, &field, i));
  return setting;
}

void WriteField(Message& message, const FieldDescriptor& field, const Setting& setting) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const bool list = field.is_repeated();
  for (const SettingElement& element : setting) {
    if (const auto* flag = std::get_if<bool>(&element)) {
      list ? reflection.AddBool(&message, &field, *flag)
           : reflection.SetBool(&message, &field, *flag);
    } else if (const auto* real = std::get_if<double>(&element)) {
      list ? reflection.AddDouble(&message, &field, *real)
           : reflection.SetDouble(&message, &field, *real);
    } else if (const auto* text = std::get_if<std::string>(&element)) {
      list ? reflection.AddString(&message, &field, *text)
           : reflection.SetString(&message, &field, *text);
    } else {
      WriteInteger(&message, &field, std::get<int64_t>(element));
    }
  }
}

}  // namespace geartrain
