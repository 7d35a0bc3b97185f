#include "api/config/gear_rule_reader.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <string>

#include "absl/strings/str_join.h"
#include "core/base/status.h"
#include "core/manifest/proto_text.h"

namespace geartrain {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Value;

constexpr size_t kMaxGears = 64;
constexpr int64_t kLargestBatchGear = 8192;
constexpr int64_t kLargestGear = 1'310'720;
constexpr int64_t kDefaultMaxSize = 1024;

bool IsInteger(const Value& value) {
  return value.has_number_value() && value.number_value() == std::trunc(value.number_value()) &&
         std::abs(value.number_value()) < 0x1p53;
}

absl::Status CheckEnum(const FieldDescriptor& field, const Value& value) {
  std::vector<std::string> names;
  for (int i = 0; i < field.enum_type()->value_count(); ++i) {
    const std::string name(field.enum_type()->value(i)->name());
    if (!name.ends_with("UNSPECIFIED")) names.push_back(name);
  }
  GT_REQUIRE(std::ranges::count(names, value.string_value()) > 0, "'", field.name(),
             "' must be one of the strings ", absl::StrJoin(names, ", "));
  return absl::OkStatus();
}

absl::Status NormalizeField(const FieldDescriptor& field, Value& value) {
  if (field.name() == "dimensions" && IsInteger(value)) {
    const double axis = value.number_value();
    value.mutable_list_value()->add_values()->set_number_value(axis);
  }
  if (field.is_repeated()) {
    GT_REQUIRE(
        value.has_list_value() && std::ranges::all_of(value.list_value().values(), IsInteger), "'",
        field.name(), "' must be a list of integers");
    return absl::OkStatus();
  }
  const std::string& text = value.string_value();
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_ENUM:
      return CheckEnum(field, value);
    case FieldDescriptor::CPPTYPE_INT64:
      GT_REQUIRE(IsInteger(value), "'", field.name(), "' must be an integer");
      break;
    case FieldDescriptor::CPPTYPE_DOUBLE:
      GT_REQUIRE(
          value.has_number_value() || text == "NaN" || text == "Infinity" || text == "-Infinity",
          "'", field.name(), "' must be a number");
      break;
    default:
      GT_REQUIRE(value.has_string_value(), "'", field.name(), "' must be a string");
  }
  return absl::OkStatus();
}

absl::Status NormalizeRule(Value& rule) {
  GT_REQUIRE(rule.has_struct_value(), "a rule must be an object");
  for (auto& [key, value] : *rule.mutable_struct_value()->mutable_fields()) {
    GT_ASSIGN_OR_RETURN(const FieldDescriptor* field, FindKey(*proto::GearRule::descriptor(), key));
    GT_RETURN_IF_ERROR(NormalizeField(*field, value));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> GearsOf(const proto::GearRule& rule) {
  if (!rule.gears().empty()) return std::vector<int64_t>(rule.gears().begin(), rule.gears().end());
  GT_REQUIRE(rule.policy() == proto::GearRule::TIMES, "the policy CUSTOM needs 'gears'");
  const int64_t min = rule.has_min_size() ? rule.min_size() : 1;
  const int64_t max = rule.has_max_size() ? rule.max_size() : kDefaultMaxSize;
  GT_REQUIRE(min >= 1, "'min_size' must be at least 1");
  GT_REQUIRE(min <= max, "'min_size' is ", min, ", above 'max_size', which is ", max);
  std::vector<int64_t> gears = {min};
  for (int64_t power = 2; power < std::min(max, kLargestGear); power *= 2) {
    if (power > min) gears.push_back(power);
  }
  if (max > min) gears.push_back(max);
  return gears;
}

absl::Status CheckGears(const GearRule& rule) {
  GT_REQUIRE(rule.gears.size() <= kMaxGears, "there are ", rule.gears.size(),
             " gears, above the limit of ", kMaxGears);
  const auto twin = std::ranges::adjacent_find(rule.gears);
  GT_REQUIRE(twin == rule.gears.end(), "the gear ", *twin, " is listed twice");
  const int64_t largest = rule.type == GearRuleType::kBatch ? kLargestBatchGear : kLargestGear;
  for (const int64_t gear : rule.gears) {
    GT_REQUIRE(gear >= 1 && gear <= largest, "the gear ", gear, " is outside 1 to ", largest);
  }
  return absl::OkStatus();
}

absl::Status CheckAxes(const GearRule& rule) {
  for (const int64_t axis : rule.dimensions)
    GT_REQUIRE(axis >= 0, "the axis ", axis, " is negative");
  std::set<int64_t> seen;
  for (const int64_t index : rule.indices) {
    GT_REQUIRE(index >= 0, "the index ", index, " is negative");
    GT_REQUIRE(seen.insert(index).second, "the index ", index, " is listed twice");
  }
  const size_t axes = rule.dimensions.size();
  GT_REQUIRE(axes == 1 || rule.type != GearRuleType::kBatch, "a batch has one axis, not ", axes);
  GT_REQUIRE(axes == 1 || axes == rule.indices.size(), "there are ", axes, " dimensions for ",
             rule.indices.size(), " indices");
  return absl::OkStatus();
}

absl::Status CheckSymbol(const proto::GearRule& rule) {
  const bool by_name = !rule.symbol().empty();
  if (rule.type() != proto::GearRule::SYMBOL) {
    GT_REQUIRE(!by_name, "'symbol' needs the type SYMBOL");
  } else {
    GT_REQUIRE(by_name ? rule.indices().empty() && rule.dimensions().empty()
                       : !rule.indices().empty() && !rule.dimensions().empty(),
               "give either 'symbol', or both 'indices' and 'dimensions'");
  }
  return absl::OkStatus();
}

absl::Status ReadRule(const proto::GearRule& message, GearRule& rule) {
  GT_REQUIRE(message.type() > 0 && proto::GearRule::Type_IsValid(message.type()),
             "'type' must be one of BATCHSIZE, SEQLEN, SYMBOL");
  GT_REQUIRE(proto::GearRule::Policy_IsValid(message.policy()), "'policy' must be TIMES or CUSTOM");
  absl::StrAppend(&rule.label, " (", proto::GearRule::Type_Name(message.type()), ")");
  GT_RETURN_IF_ERROR(CheckSymbol(message));
  rule.type = static_cast<GearRuleType>(message.type());
  rule.symbol = message.symbol();
  rule.value = message.value();
  rule.indices = {message.indices().begin(), message.indices().end()};
  rule.dimensions = {message.dimensions().begin(), message.dimensions().end()};
  if (rule.dimensions.empty())
    rule.dimensions.push_back(rule.type == GearRuleType::kSequence ? 1 : 0);
  GT_ASSIGN_OR_RETURN(rule.gears, GearsOf(message));
  std::ranges::sort(rule.gears);
  GT_RETURN_IF_ERROR(CheckGears(rule));
  return CheckAxes(rule);
}

}  // namespace

absl::Status NormalizeGearRules(Value& rules) {
  GT_REQUIRE(rules.has_list_value(), "shape_handling must be a list of rules");
  size_t index = 0;
  for (Value& rule : *rules.mutable_list_value()->mutable_values()) {
    GT_RETURN_IF_ERROR(
        Annotate(NormalizeRule(rule), absl::StrCat("shape_handling[", index++, "]")));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<GearRule>> ReadGearRules(
    const std::vector<const proto::GearRule*>& messages) {
  std::vector<GearRule> rules;
  for (const proto::GearRule* message : messages) {
    GearRule rule = {.label = absl::StrCat("shape_handling[", rules.size(), "]")};
    const absl::Status status = ReadRule(*message, rule);
    GT_RETURN_IF_ERROR(Annotate(status, rule.label));
    GT_REQUIRE(rule.type == GearRuleType::kSymbol ||
                   std::ranges::count(rules, rule.type, &GearRule::type) == 0,
               rule.label, ": there is already a rule of this type");
    rules.push_back(std::move(rule));
  }
  // A rule that names its symbol goes ahead of those that may choose theirs.
  std::ranges::stable_sort(rules, std::greater(), &GearRule::type);
  return rules;
}

}  // namespace geartrain
