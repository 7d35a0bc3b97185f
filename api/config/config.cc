#include "api/config/config.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "api/config/declared_keys.h"
#include "api/config/fields.h"
#include "api/config/gear_rule_reader.h"
#include "api/config/rank_config.h"
#include "api/config/reader.h"
#include "api/config/schema.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "google/protobuf/json/json.h"

namespace geartrain {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Struct;

constexpr int64_t kFormatVersion = 1;

// What the user gave under `plugin_options`, by plugin.
std::map<std::string, const Struct*, std::less<>> GivenOptions(const Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const FieldDescriptor* field = message.GetDescriptor()->FindFieldByName("plugin_options");
  const google::protobuf::Descriptor& type = *field->message_type();
  std::map<std::string, const Struct*, std::less<>> given;
  for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
    const Message& entry = reflection.GetRepeatedMessage(message, field, i);
    given[entry.GetReflection()->GetString(entry, type.map_key())] =
        &google::protobuf::DownCastMessage<Struct>(
            entry.GetReflection()->GetMessage(entry, type.map_value()));
  }
  return given;
}

}  // namespace

Config::Config(std::unique_ptr<Schema> schema)
    : schema_(std::move(schema)), message_(schema_->NewMessage()) {}

Config::~Config() = default;

absl::StatusOr<std::unique_ptr<Config>> Config::Parse(const Catalog& catalog, std::string_view text,
                                                      std::string_view overrides,
                                                      std::optional<bool> training) {
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Schema> schema, Schema::Of(catalog));
  std::unique_ptr<Config> config(new Config(std::move(schema)));
  const std::unique_ptr<Message> changes = config->schema_->NewMessage();
  GT_RETURN_IF_ERROR(ReadConfigText(text, *config->message_));
  GT_RETURN_IF_ERROR(ReadConfigText(overrides, *changes));
  config->message_->MergeFrom(*changes);
  GT_RETURN_IF_ERROR(config->Complete(training));
  return config;
}

absl::Status Config::Complete(std::optional<bool> training) {
  std::vector<const FieldDescriptor*> given;
  message_->GetReflection()->ListFields(*message_, &given);
  for (const FieldDescriptor* field : given) {
    if (field->message_type() != nullptr || ReadField(*message_, *field) != Setting{false})
      set_keys_.emplace(field->name());
  }
  const std::optional<bool> configured = Optional<bool>("training");
  GT_REQUIRE(
      !training || !configured || configured == training,
      training == true ? "training is off, but this is a trainer" : "training needs a trainer");
  Set("training", training.value_or(configured.value_or(has_optimizer())));
  GT_RETURN_IF_ERROR(CheckLibraryKeys());
  return CompleteKeys(schema_->plugins_keys(), *this, *message_);
}

absl::Status Config::CheckLibraryKeys() const {
  GT_REQUIRE(Int("format_version") == kFormatVersion, "format_version is ", Int("format_version"),
             ", but this geartrain reads version ", kFormatVersion);
  GT_REQUIRE(Int("max_plans") > 0, "max_plans must be at least 1");
  GT_REQUIRE(IsSet(kGearsKey) || !(Flag("compile_gears_ahead") || Flag("strict_gears")),
             "compile_gears_ahead and strict_gears need shape_handling");
  GT_REQUIRE(!String("weights").empty() || String("weights_prefix").empty(),
             "weights_prefix needs weights");
  GT_REQUIRE(!training() || !Flag("update_state_in_place"),
             "update_state_in_place is not for training, which does so once a step cannot fail");
  const FieldDescriptor* seed = message_->GetDescriptor()->FindFieldByName("seed");
  GT_REQUIRE(message_->GetReflection()->GetUInt64(*message_, seed) <= INT64_MAX,
             "seed must be below 2^63");
  GT_RETURN_IF_ERROR(CheckRankKeys(*this));
  return GearRules().status();
}

absl::Status Config::CheckOptions(const Catalog& catalog) const {
  const std::vector<Plugin>& plugins = catalog.plugins();
  std::vector<std::string> plugin_names;
  for (const Plugin& plugin : plugins) plugin_names.push_back(plugin.manifest.name);
  for (const auto& [plugin_name, given] : GivenOptions(*message_)) {
    GT_REQUIRE(std::ranges::count(plugin_names, plugin_name) > 0,
               "plugin_options: there is no plugin named '", plugin_name, "'",
               SuggestNearest(plugin_name, plugin_names));
    const std::string path = "plugin_options." + plugin_name;
    std::vector<std::string> names;
    for (const Plugin& plugin : plugins) {
      if (plugin.manifest.name != plugin_name) continue;
      GT_RETURN_IF_ERROR(plugin.error);
      for (const KeyDef& option : plugin.manifest.options) names.push_back(option.name);
    }
    for (const auto& [name, value] : given->fields()) {
      const KeyDef* option = schema_->FindOption(plugin_name, name);
      GT_REQUIRE(option != nullptr, path, ": unknown option '", name, "'",
                 SuggestNearest(name, names));
      GT_RETURN_IF_ERROR(
          Annotate(ReadOption(*option, value).status(), absl::StrCat(path, ".", name)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<GearRule>> Config::GearRules() const {
  const FieldDescriptor* field = message_->GetDescriptor()->FindFieldByName(kGearsKey);
  std::vector<const proto::GearRule*> rules(CountOf(*message_, *field));
  for (int i = 0; i < std::ssize(rules); ++i) {
    rules[i] = &google::protobuf::DownCastMessage<proto::GearRule>(
        message_->GetReflection()->GetRepeatedMessage(*message_, field, i));
  }
  return ReadGearRules(rules);
}

std::vector<std::string> Config::Keys() const {
  std::vector<std::string> keys(message_->GetDescriptor()->field_count());
  for (int i = 0; i < std::ssize(keys); ++i) keys[i] = message_->GetDescriptor()->field(i)->name();
  std::ranges::sort(keys);
  return keys;
}

std::vector<std::string> Config::PluginsWithOptions() const {
  std::vector<std::string> names;
  for (const auto& [name, options] : GivenOptions(*message_)) names.push_back(name);
  return names;
}

void Config::Set(std::string_view key, const SettingElement& value) {
  WriteField(*message_, *message_->GetDescriptor()->FindFieldByName(key), {value});
  set_keys_.erase(std::string(key));
  if (value != SettingElement(false)) set_keys_.emplace(key);
}

std::optional<Setting> Config::Find(std::string_view key) const {
  const std::vector<std::string_view> path = absl::StrSplit(key, '.');
  const Message* message = message_.get();
  for (size_t i = 0; i < path.size(); ++i) {
    const FieldDescriptor* field = message->GetDescriptor()->FindFieldByName(path[i]);
    if (field == nullptr || field->is_map()) break;
    const bool is_last = i + 1 == path.size();
    if (field->message_type() == nullptr)
      return is_last ? std::optional(ReadField(*message, *field)) : std::nullopt;
    const int count = CountOf(*message, *field);
    if (field->is_repeated() && is_last) return Setting{int64_t{count}};
    int index = 0;
    if (field->is_repeated() && !absl::SimpleAtoi(path[++i], &index)) break;
    if (index < 0 || index >= count) break;
    const google::protobuf::Reflection& reflection = *message->GetReflection();
    message = field->is_repeated() ? &reflection.GetRepeatedMessage(*message, field, index)
                                   : &reflection.GetMessage(*message, field);
  }
  return std::nullopt;
}

std::optional<std::string> Config::FindJson(std::string_view key) const {
  namespace json = google::protobuf::json;
  const FieldDescriptor* field = message_->GetDescriptor()->FindFieldByName(key);
  if (field == nullptr) return std::nullopt;
  const std::unique_ptr<Message> copy(message_->New());
  copy->CopyFrom(*message_);
  if (field->has_default_value()) WriteField(*copy, *field, ReadField(*message_, *field));
  json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string whole;
  Struct object;
  std::string text;
  const bool found = json::MessageToJsonString(*copy, &whole, options).ok() &&
                     json::JsonStringToMessage(whole, &object).ok() &&
                     object.fields().contains(key) &&
                     json::MessageToJsonString(object.fields().at(key), &text).ok();
  return found ? std::optional(text) : std::nullopt;
}

std::optional<Setting> Config::FindOption(std::string_view plugin, std::string_view name) const {
  const KeyDef* option = schema_->FindOption(plugin, name);
  if (option == nullptr) return std::nullopt;
  const auto given = GivenOptions(*message_);
  const auto options = given.find(plugin);
  if (options == given.end() || !options->second->fields().contains(name)) return option->defaults;
  return ReadOption(*option, options->second->fields().at(name)).value_or(Setting());
}

}  // namespace geartrain
