#include "api/config/schema.h"

#include <algorithm>
#include <climits>

#include "api/config/config.pb.h"
#include "core/base/status.h"
#include "google/protobuf/descriptor.pb.h"

namespace geartrain {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::DescriptorProto;
using google::protobuf::FieldDescriptorProto;

FieldDescriptorProto::Type FieldTypeOf(const KeyDef& key) {
  switch (key.type) {
    case KeyType::kBool:
      return FieldDescriptorProto::TYPE_BOOL;
    case KeyType::kInt:
      // Protobuf's JSON puts the wider type in quotes.
      return key.min >= INT32_MIN && key.max && *key.max <= INT32_MAX
                 ? FieldDescriptorProto::TYPE_INT32
                 : FieldDescriptorProto::TYPE_INT64;
    case KeyType::kFloat:
      return FieldDescriptorProto::TYPE_DOUBLE;
    case KeyType::kString:
      return FieldDescriptorProto::TYPE_STRING;
    default:
      return FieldDescriptorProto::TYPE_MESSAGE;
  }
}

bool HasField(const DescriptorProto& message, std::string_view name) {
  return std::ranges::any_of(
      message.field(), [&](const FieldDescriptorProto& field) { return field.name() == name; });
}

void AddFields(const std::vector<KeyDef>& keys, DescriptorProto& message) {
  for (const KeyDef& key : keys) {
    if (HasField(message, key.name)) continue;
    int number = 1;
    for (const FieldDescriptorProto& field : message.field())
      number = std::max(number, field.number() + 1);
    FieldDescriptorProto& field = *message.add_field();
    field.set_name(key.name);
    field.set_number(number);
    field.set_label(key.repeated ? FieldDescriptorProto::LABEL_REPEATED
                                 : FieldDescriptorProto::LABEL_OPTIONAL);
    field.set_type(FieldTypeOf(key));
    if (key.type != KeyType::kObject) continue;
    DescriptorProto& object = *message.add_nested_type();
    object.set_name("Object_" + key.name);
    field.set_type_name(object.name());
    AddFields(KeysOf(key, keys), object);
  }
}

class FirstSchemaError : public DescriptorPool::ErrorCollector {
 public:
  void RecordError(absl::string_view /*file*/, absl::string_view /*element*/,
                   const google::protobuf::Message* /*descriptor*/, ErrorLocation /*location*/,
                   absl::string_view message) override {
    status.Update(absl::InvalidArgumentError(message));
  }

  absl::Status status;
};

}  // namespace

std::vector<KeyDef> KeysOf(const KeyDef& object, const std::vector<KeyDef>& outer) {
  std::vector<KeyDef> keys = object.keys;
  for (const KeyDef& key : outer) {
    if (object.inherits && key.type != KeyType::kObject &&
        std::ranges::count(object.keys, key.name, &KeyDef::name) == 0)
      keys.push_back(key);
  }
  return keys;
}

Schema::Schema() : pool_(DescriptorPool::generated_pool()) {
  factory_.SetDelegateToGeneratedFactory(true);
}

absl::StatusOr<std::unique_ptr<Schema>> Schema::Of(const Catalog& catalog) {
  std::unique_ptr<Schema> schema(new Schema());
  google::protobuf::FileDescriptorProto file;
  proto::Config::descriptor()->file()->CopyTo(&file);
  file.set_name("configuration");
  file.set_package("geartrain.configuration");
  DescriptorProto& message = *file.mutable_message_type(0);
  for (FieldDescriptorProto& field : *message.mutable_field()) {
    // A map's entry is a type inside the message, which has moved.
    if (field.name() == "plugin_options") field.set_type_name(message.nested_type(0).name());
  }
  // An unusable plugin's keys stay known, so that its own fault is what the user hears of.
  for (const bool usable : {true, false}) {
    for (const Plugin& plugin : catalog.plugins()) {
      if (plugin.error.ok() != usable) continue;
      if (usable) schema->options_[plugin.manifest.name] = plugin.manifest.options;
      for (const KeyDef& key : plugin.manifest.keys) {
        const bool is_taken = HasField(message, key.name);
        GT_REQUIRE(!is_taken || !usable, plugin.manifest_path, ": the key '", key.name,
                   "' is geartrain's own");
        if (!is_taken) AddFields({schema->plugins_keys_.emplace_back(key)}, message);
      }
    }
  }
  FirstSchemaError errors;
  const auto* built = schema->pool_.BuildFileCollectingErrors(file, &errors);
  GT_REQUIRE(built != nullptr, "the plugins' keys clash: ", errors.status.message());
  schema->type_ = built->message_type(0);
  return schema;
}

std::unique_ptr<google::protobuf::Message> Schema::NewMessage() {
  return std::unique_ptr<google::protobuf::Message>(factory_.GetPrototype(type_)->New());
}

const KeyDef* Schema::FindOption(std::string_view plugin, std::string_view name) const {
  const auto options = options_.find(plugin);
  if (options == options_.end()) return nullptr;
  const auto option = std::ranges::find(options->second, name, &KeyDef::name);
  return option != options->second.end() ? &*option : nullptr;
}

}  // namespace geartrain
