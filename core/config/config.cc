#include "core/config/config.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/config/gear_rule_reader.h"
#include "core/config/proto_text.h"
#include "core/proto/config.pb.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace geartrain {
namespace {

namespace json = google::protobuf::json;
using google::protobuf::FieldDescriptor;
using google::protobuf::Struct;
using google::protobuf::Value;

constexpr uint32_t kFormatVersion = 1;
constexpr uint32_t kDefaultMaxPlans = 32;
constexpr uint32_t kDefaultMaxNodes = 2'000'000;
constexpr uint64_t kDefaultMaxLoopIterations = 10'000'000;
constexpr char kGearsKey[] = "shape_handling";

// These two also tell whether the text has a list of gear rules, which may be empty.

absl::StatusOr<bool> ParseJson(std::string_view text, proto::Config& message) {
  Struct object;
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(text, &object));
  bool has_rules = false;
  for (auto& [key, value] : *object.mutable_fields()) {
    GT_ASSIGN_OR_RETURN(const FieldDescriptor* field, FindKey(*proto::Config::descriptor(), key));
    if (field->name() != kGearsKey || value.has_null_value()) continue;
    has_rules = true;
    GT_RETURN_IF_ERROR(NormalizeGearRules(value));
  }
  std::string normal;
  GT_RETURN_IF_ERROR(json::MessageToJsonString(object, &normal));
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(normal, &message));
  return has_rules;
}

absl::StatusOr<bool> ParseText(std::string_view text, proto::Config& message) {
  google::protobuf::TextFormat::ParseInfoTree places;
  GT_RETURN_IF_ERROR(ParseProtoText(text, message, &places));
  return places.GetLocation(proto::Config::descriptor()->FindFieldByName(kGearsKey), 0).line >= 0;
}

absl::StatusOr<proto::Config> ParseMessage(std::string_view text) {
  text = StripByteOrderMark(text);
  proto::Config message;
  const bool is_json = absl::StripLeadingAsciiWhitespace(text).starts_with('{');
  GT_ASSIGN_OR_RETURN(const bool has_rules,
                      is_json ? ParseJson(text, message) : ParseText(text, message));
  if (has_rules && message.shape_handling().empty()) {
    message.add_shape_handling()->set_type(proto::GearRule::BATCHSIZE);
  }
  return message;
}

absl::Status FillDefaults(proto::Config& message) {
  if (!message.has_format_version()) message.set_format_version(kFormatVersion);
  if (!message.has_max_plans()) message.set_max_plans(kDefaultMaxPlans);
  if (!message.has_max_nodes()) message.set_max_nodes(kDefaultMaxNodes);
  if (!message.has_max_loop_iterations())
    message.set_max_loop_iterations(kDefaultMaxLoopIterations);
  if (!message.has_enable_overlap()) message.set_enable_overlap(true);
  if (!message.has_fsdp_enabled()) message.set_fsdp_enabled(true);
  if (!message.has_fsdp_degree()) message.set_fsdp_degree(1);
  if (!message.has_tp_size()) message.set_tp_size(1);
  GT_REQUIRE(message.format_version() == kFormatVersion, "format_version is ",
             message.format_version(), ", but this geartrain reads version ", kFormatVersion);
  GT_REQUIRE(message.max_plans() > 0, "max_plans must be at least 1");
  GT_REQUIRE(message.fsdp_degree() > 0, "fsdp_degree must be at least 1");
  GT_REQUIRE(message.tp_size() > 0, "tp_size must be at least 1");
  GT_REQUIRE(!message.shape_handling().empty() ||
                 !(message.compile_gears_ahead() || message.strict_gears()),
             "compile_gears_ahead and strict_gears need shape_handling");
  return absl::OkStatus();
}

absl::Status SplitIntoKeys(const proto::Config& message, Config& config) {
  json::PrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string whole;
  GT_RETURN_IF_ERROR(json::MessageToJsonString(message, &whole, options));
  Struct object;
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(whole, &object));
  for (const auto& [key, value] : object.fields()) {
    GT_RETURN_IF_ERROR(json::MessageToJsonString(value, &config.json[key]));
  }
  return absl::OkStatus();
}

Settings SettingsOf(const proto::Config& message) {
  Settings settings;
  const google::protobuf::Reflection& reflection = *proto::Config::GetReflection();
  for (int i = 0; i < proto::Config::descriptor()->field_count(); ++i) {
    const FieldDescriptor* field = proto::Config::descriptor()->field(i);
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE) continue;
    Setting& setting = settings[std::string(field->name())];
    if (field->is_repeated()) {
      for (const std::string& name : reflection.GetRepeatedFieldRef<std::string>(message, field)) {
        setting.emplace_back(name);
      }
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_BOOL) {
      setting.emplace_back(reflection.GetBool(message, field));
    } else {
      const uint64_t number = field->cpp_type() == FieldDescriptor::CPPTYPE_UINT32
                                  ? reflection.GetUInt32(message, field)
                                  : reflection.GetUInt64(message, field);
      setting.emplace_back(static_cast<int64_t>(std::min<uint64_t>(number, INT64_MAX)));
    }
  }
  return settings;
}

absl::Status AppendElement(const Value& value, Setting& setting) {
  if (value.has_bool_value()) {
    setting.emplace_back(value.bool_value());
  } else if (value.has_number_value()) {
    setting.emplace_back(value.number_value());
  } else {
    GT_REQUIRE(value.has_string_value(), "must be a flag, number or string, or a list of them");
    setting.emplace_back(value.string_value());
  }
  return absl::OkStatus();
}

absl::Status ReadPluginOptions(const proto::Config& message, Config& config) {
  for (const auto& [plugin, options] : message.plugin_options()) {
    Settings& settings = config.plugin_options[plugin];
    for (const auto& [name, value] : options.fields()) {
      Setting& setting = settings[name];
      absl::Status status =
          value.has_list_value() ? absl::OkStatus() : AppendElement(value, setting);
      for (const Value& item : value.list_value().values())
        status.Update(AppendElement(item, setting));
      GT_RETURN_IF_ERROR(Annotate(status, absl::StrCat("plugin_options.", plugin, ".", name)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Config> ParseConfig(std::string_view text, std::string_view overrides) {
  GT_ASSIGN_OR_RETURN(proto::Config message, ParseMessage(text));
  GT_ASSIGN_OR_RETURN(const proto::Config changes, ParseMessage(overrides));
  message.MergeFrom(changes);
  std::vector<const FieldDescriptor*> given;
  proto::Config::GetReflection()->ListFields(message, &given);
  GT_RETURN_IF_ERROR(FillDefaults(message));

  Config config = {
      .disabled_passes = {message.disabled_passes().begin(), message.disabled_passes().end()},
      .enabled_passes = {message.enabled_passes().begin(), message.enabled_passes().end()},
      .max_plans = message.max_plans(),
      .max_nodes = message.max_nodes(),
      .max_loop_iterations = message.max_loop_iterations(),
      .compile_gears_ahead = message.compile_gears_ahead(),
      .strict_gears = message.strict_gears(),
      .memory_budget = message.memory_budget(),
      .poison_memory = message.poison_memory(),
      .settings = SettingsOf(message)};
  for (const FieldDescriptor* field : given) config.given_keys.emplace(field->name());
  GT_ASSIGN_OR_RETURN(config.gear_rules, ReadGearRules(message));
  GT_RETURN_IF_ERROR(ReadPluginOptions(message, config));
  GT_RETURN_IF_ERROR(SplitIntoKeys(message, config));
  return config;
}

}  // namespace geartrain
