#include "core/config/manifest.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/config/proto_text.h"
#include "core/proto/manifest.pb.h"

namespace geartrain {
namespace {

constexpr uint32_t kFormatVersion = 1;

constexpr std::pair<Stage, Stage> kStages[] = {
    {GT_STAGE_INSPECT, proto::Manifest::INSPECT},
    {GT_STAGE_PREPARE, proto::Manifest::PREPARE},
    {GT_STAGE_SPLIT, proto::Manifest::SPLIT},
    {GT_STAGE_DIFFERENTIATE, proto::Manifest::DIFFERENTIATE},
    {GT_STAGE_SHARD, proto::Manifest::SHARD},
    {GT_STAGE_UPDATE, proto::Manifest::UPDATE},
    {GT_STAGE_GEARS, proto::Manifest::GEARS},
    {GT_STAGE_SPECIALIZE, proto::Manifest::SPECIALIZE},
    {GT_STAGE_DECOMPOSE, proto::Manifest::DECOMPOSE},
    {GT_STAGE_SIMPLIFY, proto::Manifest::SIMPLIFY},
    {GT_STAGE_LAYOUT, proto::Manifest::LAYOUT},
    {GT_STAGE_FUSE, proto::Manifest::FUSE},
    {GT_STAGE_SCHEDULE, proto::Manifest::SCHEDULE}};
static_assert(std::ranges::all_of(kStages, [](auto stage) { return stage.first == stage.second; }));
static_assert(static_cast<int>(PluginKind::kFrontend) == proto::Manifest::FRONTEND &&
              static_cast<int>(PluginKind::kPass) == proto::Manifest::PASS &&
              static_cast<int>(PluginKind::kBackend) == proto::Manifest::BACKEND &&
              static_cast<int>(PluginKind::kOperator) == proto::Manifest::OPERATOR &&
              static_cast<int>(PluginKind::kTransport) == proto::Manifest::TRANSPORT);

Manifest FromMessage(const proto::Manifest& message) {
  return {.name = message.name(),
          .version = message.version(),
          .description = message.description(),
          .kind = proto::Manifest::Kind_IsValid(message.kind())
                      ? static_cast<PluginKind>(message.kind())
                      : PluginKind::kUnknown,
          .abi_version = message.abi_version(),
          .library = message.library(),
          .stages = {message.stages().begin(), message.stages().end()},
          .before = {message.before().begin(), message.before().end()},
          .after = {message.after().begin(), message.after().end()},
          .backends = {message.backends().begin(), message.backends().end()},
          .priority = message.priority(),
          .fallback = message.fallback(),
          .delegate = message.delegate(),
          .untested_on_hardware = message.untested_on_hardware(),
          .opt_in = message.opt_in(),
          .needs_key = message.needs_key(),
          .operators = {message.operators().begin(), message.operators().end()}};
}

std::optional<SettingElement> ParseElement(OptionType type, const std::string& text) {
  bool flag = false;
  int64_t integer = 0;
  double real = 0;
  if (type == OptionType::kBool && absl::SimpleAtob(text, &flag)) return flag;
  if (type == OptionType::kInt && absl::SimpleAtoi(text, &integer)) return integer;
  if (type == OptionType::kFloat && absl::SimpleAtod(text, &real)) return real;
  if (type == OptionType::kString) return text;
  return std::nullopt;
}

absl::Status AddOption(const proto::Manifest::Option& message, Manifest& manifest) {
  GT_REQUIRE(IsIdentifier(message.name()), "its name must be an identifier");
  GT_REQUIRE(std::ranges::count(manifest.options, message.name(), &OptionDef::name) == 0,
             "it is declared twice");
  GT_REQUIRE(message.type() > 0 && proto::Manifest::Option::Type_IsValid(message.type()),
             "'type' must be BOOL, INT, FLOAT or STRING");
  GT_REQUIRE(message.repeated() || message.default__size() == 1, "it needs one 'default'");
  OptionDef option = {message.name(),
                      static_cast<OptionType>(message.type()),
                      message.repeated(),
                      {},
                      message.description()};
  for (const std::string& text : message.default_()) {
    std::optional<SettingElement> element = ParseElement(option.type, text);
    GT_REQUIRE(element, "the default '", text, "' is no ", OptionTypeName(option.type));
    option.defaults.push_back(*std::move(element));
  }
  manifest.options.push_back(std::move(option));
  return absl::OkStatus();
}

absl::StatusOr<Setting> Conform(const OptionDef& option, Setting setting) {
  GT_REQUIRE(option.repeated || setting.size() == 1, "takes one value, not a list");
  for (SettingElement& element : setting) {
    const double* real = std::get_if<double>(&element);
    if (option.type == OptionType::kInt && real != nullptr && *real == std::trunc(*real) &&
        std::abs(*real) < 0x1p53) {
      element = static_cast<int64_t>(*real);
    }
    // The alternatives are in the order of the types.
    GT_REQUIRE(element.index() + 1 == static_cast<size_t>(option.type), "must be of the type ",
               OptionTypeName(option.type));
  }
  return setting;
}

absl::Status CheckFields(const Manifest& manifest) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  GT_REQUIRE(!manifest.name.empty() && std::ranges::all_of(manifest.name, is_plain),
             "'name' must be made of letters, digits, '_' and '-'");
  GT_REQUIRE(manifest.kind != PluginKind::kUnknown,
             "'kind' must be FRONTEND, PASS, BACKEND, OPERATOR or TRANSPORT");
  GT_REQUIRE(manifest.kind != PluginKind::kOperator || !manifest.operators.empty(),
             "the kind OPERATOR needs 'operators'");
  for (const std::string& name : manifest.operators) {
    const std::vector<std::string_view> parts = absl::StrSplit(name, '.');
    GT_REQUIRE(parts.size() > 1 && std::ranges::all_of(parts, IsIdentifier), "the operator '", name,
               "' must be named like 'mylib.scale'");
  }
  GT_REQUIRE(manifest.delegate != manifest.name, "a back end cannot be its own 'delegate'");
  GT_REQUIRE(manifest.abi_version > 0, "'abi_version' is missing");
  GT_REQUIRE(manifest.abi_version <= GT_ABI_VERSION, "the plugin needs ABI version ",
             manifest.abi_version, ", but this geartrain has version ", GT_ABI_VERSION);
  GT_REQUIRE(!manifest.library.empty() && manifest.library.find('/') == std::string::npos,
             "'library' must name a file in the manifest's folder");
  GT_REQUIRE(manifest.kind != PluginKind::kPass || !manifest.stages.empty(),
             "a pass needs 'stages'");
  GT_REQUIRE(std::ranges::all_of(manifest.stages, [](Stage stage) { return stage > 0; }),
             "'stages' has an entry that is no stage");
  return absl::OkStatus();
}

}  // namespace

absl::Status ParseManifest(std::string_view text, Manifest& manifest) {
  proto::Manifest message;
  absl::Status parsed = ParseProtoText(text, message);
  manifest = FromMessage(message);
  // A newer format explains whatever else is wrong.
  GT_REQUIRE(message.format_version() <= kFormatVersion, "format_version is ",
             message.format_version(), ", but this geartrain reads version ", kFormatVersion);
  if (!parsed.ok()) return parsed;
  GT_REQUIRE(message.format_version() > 0, "'format_version' is missing");
  for (const proto::Manifest::Option& option : message.options()) {
    GT_RETURN_IF_ERROR(Annotate(AddOption(option, manifest), "the option '" + option.name() + "'"));
  }
  return CheckFields(manifest);
}

absl::StatusOr<Settings> ResolveOptions(const Manifest& manifest, const Settings& given) {
  Settings settings;
  std::vector<std::string> names;
  for (const OptionDef& option : manifest.options) {
    settings[option.name] = option.defaults;
    names.push_back(option.name);
  }
  for (const auto& [name, value] : given) {
    const auto option = std::ranges::find(manifest.options, name, &OptionDef::name);
    GT_REQUIRE(option != manifest.options.end(), "unknown option '", name, "'",
               SuggestNearest(name, names));
    absl::StatusOr<Setting> setting = Conform(*option, value);
    GT_REQUIRE(setting.ok(), "'", name, "' ", setting.status().message());
    settings[name] = *std::move(setting);
  }
  return settings;
}

std::string_view OptionTypeName(OptionType type) {
  constexpr std::string_view kNames[] = {"", "bool", "int", "float", "string"};
  return kNames[static_cast<int>(type)];
}

std::string_view KindName(PluginKind kind) {
  constexpr std::string_view kNames[] = {"unknown", "frontend", "pass",
                                         "backend", "operator", "transport"};
  return kNames[static_cast<int>(kind)];
}

std::string StageName(Stage stage) {
  return proto::Manifest::Stage_IsValid(stage) ? proto::Manifest::Stage_Name(stage)
                                               : absl::StrCat(stage);
}

}  // namespace geartrain
