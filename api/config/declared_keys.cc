#include "api/config/declared_keys.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "absl/strings/str_join.h"
#include "api/config/fields.h"
#include "api/config/schema.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Value;

const FieldDescriptor& FieldOf(const Message& message, const std::string& name) {
  return *message.GetDescriptor()->FindFieldByName(name);
}

absl::Status CompleteKey(const KeyDef& key, const std::vector<KeyDef>& siblings, Message& message);

// The value of the object's key `type`, which decides what other keys it has.
std::string TypeOf(const Message& object) {
  const FieldDescriptor* field = object.GetDescriptor()->FindFieldByName("type");
  if (field == nullptr || field->is_repeated() || field->type() != FieldDescriptor::TYPE_STRING)
    return "";
  return object.GetReflection()->GetString(object, field);
}

bool Applies(const KeyDef& key, const std::string& type) {
  return key.for_types.empty() || std::ranges::count(key.for_types, type) > 0;
}

absl::Status CompleteObject(const KeyDef& declared, const std::vector<KeyDef>& siblings,
                            const Message& outer, Message& object) {
  std::vector<KeyDef> keys = KeysOf(declared, siblings);
  // The settings of one type say nothing of another's.
  const bool inherits = TypeOf(object).empty() || TypeOf(object) == TypeOf(outer);
  for (size_t i = declared.keys.size(); inherits && i < keys.size(); ++i) {
    keys[i].defaults = ReadField(outer, FieldOf(outer, keys[i].name));
    keys[i].required = false;
  }
  // `type` comes first, and objects last, since they may inherit from the rest.
  std::ranges::stable_sort(keys, {}, [](const KeyDef& key) {
    return key.type == KeyType::kObject ? 2 : key.name == "type" ? 0 : 1;
  });
  for (const KeyDef& key : keys) {
    const std::string type = TypeOf(object);
    const auto applies = [&](const KeyDef& any) {
      return any.name == key.name && Applies(any, type);
    };
    GT_REQUIRE(
        CountOf(object, FieldOf(object, key.name)) == 0 || std::ranges::any_of(keys, applies), type,
        " takes no ", key.name);
    if (Applies(key, type)) GT_RETURN_IF_ERROR(CompleteKey(key, keys, object));
  }
  return absl::OkStatus();
}

absl::Status CompleteKey(const KeyDef& key, const std::vector<KeyDef>& siblings, Message& message) {
  const FieldDescriptor& field = FieldOf(message, key.name);
  const int count = CountOf(message, field);
  GT_REQUIRE(count > 0 || !key.required, key.name, " must be given",
             key.choices.empty() ? "" : ", as one of ", absl::StrJoin(key.choices, ", "));
  if (key.type != KeyType::kObject) {
    if (count == 0) WriteField(message, field, key.defaults);
    for (const SettingElement& element : ReadField(message, field))
      GT_RETURN_IF_ERROR(key.Check(element));
    return absl::OkStatus();
  }
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (int i = 0; key.repeated && i < count; ++i) {
    Message& object = *reflection.MutableRepeatedMessage(&message, &field, i);
    GT_RETURN_IF_ERROR(Annotate(CompleteObject(key, siblings, message, object),
                                absl::StrCat(key.name, "[", i, "]")));
  }
  // An object that is left out has its defaults, unless it needs a value.
  if (key.repeated || (count == 0 && std::ranges::any_of(key.keys, &KeyDef::required)))
    return absl::OkStatus();
  Message& object = *reflection.MutableMessage(&message, &field);
  return Annotate(CompleteObject(key, siblings, message, object), key.name);
}

absl::Status NeedsError(const std::vector<std::string_view>& keys, const std::string& needed) {
  const bool several = keys.size() > 1;
  const bool takes_an = std::string_view("aeiou").find(needed[0]) != std::string_view::npos;
  const std::string reason =
      needed == "training"
          ? absl::StrCat(several ? "are" : "is", " for training, as with Trainer or --train")
          : absl::StrCat(several ? "need" : "needs", takes_an ? " an " : " a ", needed);
  return absl::InvalidArgumentError(absl::StrCat(absl::StrJoin(keys, ", "), " ", reason));
}

absl::StatusOr<SettingElement> ReadElement(KeyType type, const Value& value) {
  const double number = value.number_value();
  if (type == KeyType::kBool && value.has_bool_value()) return value.bool_value();
  if (type == KeyType::kString && value.has_string_value()) return value.string_value();
  if (type == KeyType::kFloat && value.has_number_value()) return number;
  GT_REQUIRE(type == KeyType::kInt && value.has_number_value() && number == std::trunc(number) &&
                 std::abs(number) < 0x1p53,
             "must be of the type ", KeyTypeName(type));
  return static_cast<int64_t>(number);
}

}  // namespace

absl::Status CompleteKeys(const std::vector<KeyDef>& keys, const Settings& settings,
                          Message& message) {
  for (const KeyDef& key : keys) {
    if (!settings.IsSet(key.name) || key.needs.empty() || settings.IsSet(key.needs)) continue;
    std::vector<std::string_view> alike;
    for (const KeyDef& other : keys) {
      if (other.needs == key.needs && settings.IsSet(other.name)) alike.push_back(other.name);
    }
    return NeedsError(alike, key.needs);
  }
  for (const KeyDef& key : keys) GT_RETURN_IF_ERROR(CompleteKey(key, keys, message));
  return absl::OkStatus();
}

absl::StatusOr<Setting> ReadOption(const KeyDef& option, const Value& given) {
  std::vector<const Value*> values;
  if (!given.has_list_value()) values.push_back(&given);
  for (const Value& item : given.list_value().values()) values.push_back(&item);
  GT_REQUIRE(option.repeated || values.size() == 1, "'", option.name,
             "' takes one value, not a list");
  Setting setting;
  for (const Value* value : values) {
    const absl::StatusOr<SettingElement> element = ReadElement(option.type, *value);
    GT_REQUIRE(element.ok(), "'", option.name, "' ", element.status().message());
    GT_RETURN_IF_ERROR(option.Check(setting.emplace_back(*element)));
  }
  return setting;
}

}  // namespace geartrain
