#include "core/config/config.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/config/gear_rule_reader.h"
#include "core/config/json_faults.h"
#include "core/config/proto_text.h"
#include "core/config/rank_config.h"
#include "core/config/training_config.h"
#include "core/proto/config.pb.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace geartrain {
namespace {

namespace json = google::protobuf::json;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Struct;
using google::protobuf::Value;

constexpr uint32_t kFormatVersion = 1;
constexpr uint32_t kDefaultMaxPlans = 32;
constexpr uint32_t kDefaultMaxNodes = 2'000'000;
constexpr uint64_t kDefaultMaxLoopIterations = 10'000'000;
constexpr char kGearsKey[] = "shape_handling";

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

absl::StatusOr<bool> ParseJson(std::string_view text, proto::Config& message) {
  Struct object;
  GT_RETURN_IF_ERROR(json::JsonStringToMessage(text, &object));
  bool has_rules = false;
  for (auto& [key, value] : *object.mutable_fields()) {
    GT_ASSIGN_OR_RETURN(const FieldDescriptor* field, FindKey(*proto::Config::descriptor(), key));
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

absl::StatusOr<bool> ParseText(std::string_view text, proto::Config& message) {
  google::protobuf::TextFormat::ParseInfoTree places;
  GT_RETURN_IF_ERROR(ParseProtoText(text, message, &places));
  return places.GetLocation(proto::Config::descriptor()->FindFieldByName(kGearsKey), 0).line >= 0;
}

absl::StatusOr<proto::Config> ParseMessage(std::string_view text) {
  text = StripByteOrderMark(text);
  proto::Config message;
  const bool is_json = absl::StripLeadingAsciiWhitespace(text).starts_with('{');
  const absl::StatusOr<bool> has_rules =
      is_json ? ParseJson(text, message) : ParseText(text, message);
  if (!has_rules.ok()) {
    GT_RETURN_IF_ERROR(FindJsonFault(text));
    return has_rules.status();
  }
  if (*has_rules && message.shape_handling().empty()) {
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
  GT_REQUIRE(message.format_version() == kFormatVersion, "format_version is ",
             message.format_version(), ", but this geartrain reads version ", kFormatVersion);
  GT_REQUIRE(message.max_plans() > 0, "max_plans must be at least 1");
  GT_REQUIRE(!message.shape_handling().empty() ||
                 !(message.compile_gears_ahead() || message.strict_gears()),
             "compile_gears_ahead and strict_gears need shape_handling");
  GT_RETURN_IF_ERROR(CompleteTrainingKeys(message));
  return CompleteRankKeys(message);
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
      return reflection.GetBool(message, field);
    case FieldDescriptor::CPPTYPE_UINT32:
      return int64_t{reflection.GetUInt32(message, field)};
    default:
      return static_cast<int64_t>(
          std::min<uint64_t>(reflection.GetUInt64(message, field), INT64_MAX));
  }
}

// A key that is not set and has no default is an empty list.
void AddSettings(const Message& message, const std::string& prefix, Settings& settings) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    if (field->is_map() || field->name() == kGearsKey) continue;
    const std::string key = absl::StrCat(prefix, field->name());
    const int count = field->is_repeated()
                          ? reflection.FieldSize(message, field)
                          : int{!field->has_presence() || reflection.HasField(message, field)};
    if (field->message_type() == nullptr) {
      Setting& setting = settings[key];
      for (int k = 0; k < count; ++k) setting.push_back(ElementOf(message, field, k));
    } else if (field->is_repeated()) {
      settings[key] = {int64_t{count}};
      for (int k = 0; k < count; ++k) {
        AddSettings(reflection.GetRepeatedMessage(message, field, k),
                    absl::StrCat(key, ".", k, "."), settings);
      }
    } else if (count > 0) {
      AddSettings(reflection.GetMessage(message, field), key + ".", settings);
    }
  }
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

absl::StatusOr<Config> ParseConfig(std::string_view text, std::string_view overrides,
                                   std::optional<bool> training) {
  GT_ASSIGN_OR_RETURN(proto::Config message, ParseMessage(text));
  GT_ASSIGN_OR_RETURN(const proto::Config changes, ParseMessage(overrides));
  message.MergeFrom(changes);
  if (training) {
    GT_REQUIRE(!message.has_training() || message.training() == *training,
               *training ? "training is off, but this is a trainer" : "training needs a trainer");
    message.set_training(*training);
  }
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
      .update_state_in_place = message.update_state_in_place(),
      .weights = message.weights(),
      .weights_prefix = message.weights_prefix(),
      .training = message.training(),
      .has_optimizer = message.has_optimizer(),
      .tp_size = static_cast<int32_t>(message.tp_size()),
      .fsdp_degree = static_cast<int32_t>(message.fsdp_degree())};
  if (message.has_enable_mpi()) config.enable_mpi = message.enable_mpi();
  if (message.has_mpi_timeout_seconds()) config.mpi_timeout_seconds = message.mpi_timeout_seconds();
  AddSettings(message, "", config.settings);
  for (const FieldDescriptor* field : given) config.given_keys.emplace(field->name());
  config.given_keys.erase("training");
  if (config.training) config.given_keys.emplace("training");
  GT_ASSIGN_OR_RETURN(config.gear_rules, ReadGearRules(message));
  GT_RETURN_IF_ERROR(ReadPluginOptions(message, config));
  GT_RETURN_IF_ERROR(SplitIntoKeys(message, config));
  return config;
}

}  // namespace geartrain
