#include "core/manifest/manifest.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/manifest/manifest.pb.h"
#include "core/manifest/proto_text.h"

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
          .enters_bodies = message.enters_bodies(),
          .symbolic_sizes = message.symbolic_sizes(),
          .passes = {message.passes().begin(), message.passes().end()},
          .priority = message.priority(),
          .fallback = message.fallback(),
          .delegate = message.delegate(),
          .untested_on_hardware = message.untested_on_hardware(),
          .opt_in = message.opt_in(),
          .needs_key = message.needs_key(),
          .operators = {message.operators().begin(), message.operators().end()}};
}

std::optional<SettingElement> ParseElement(KeyType type, const std::string& text) {
  bool flag = false;
  int64_t integer = 0;
  double real = 0;
  if (type == KeyType::kBool && absl::SimpleAtob(text, &flag)) return flag;
  if (type == KeyType::kInt && absl::SimpleAtoi(text, &integer)) return integer;
  if (type == KeyType::kFloat && absl::SimpleAtod(text, &real)) return real;
  if (type == KeyType::kString) return text;
  return std::nullopt;
}

using Declaration = proto::Manifest::Option;
using Declarations = google::protobuf::RepeatedPtrField<Declaration>;

enum class Place : uint8_t { kOptions, kTopLevel, kInObject };

absl::StatusOr<std::vector<KeyDef>> ReadKeys(const Declarations& messages, Place place);

absl::Status CheckPlace(const KeyDef& key, Place place) {
  const bool is_object = key.type == KeyType::kObject;
  GT_REQUIRE(is_object || (key.keys.empty() && !key.inherits), "only an OBJECT has 'keys'");
  GT_REQUIRE(place == Place::kInObject || (key.for_types.empty() && !key.inherits && !key.required),
             "'for_types', 'inherits' and 'required' are for the keys of an OBJECT");
  GT_REQUIRE(place == Place::kTopLevel || key.needs.empty(), "'needs' is for top-level keys");
  if (place != Place::kOptions) return absl::OkStatus();
  GT_REQUIRE(!is_object, "'type' must be BOOL, INT, FLOAT or STRING");
  GT_REQUIRE(key.repeated || key.defaults.size() == 1, "it needs one 'default'");
  return absl::OkStatus();
}

absl::StatusOr<KeyDef> ReadKey(const Declaration& message, Place place) {
  GT_REQUIRE(IsIdentifier(message.name()), "its name must be an identifier");
  GT_REQUIRE(message.type() > 0 && Declaration::Type_IsValid(message.type()),
             "'type' must be BOOL, INT, FLOAT or STRING",
             place == Place::kOptions ? "" : ", or OBJECT");
  GT_REQUIRE(message.repeated() || message.default__size() <= 1, "it needs one 'default'");
  KeyDef key = {.name = message.name(),
                .type = static_cast<KeyType>(message.type()),
                .repeated = message.repeated(),
                .description = message.description(),
                .required = message.required(),
                .choices = {message.choices().begin(), message.choices().end()},
                .needs = message.needs(),
                .for_types = {message.for_types().begin(), message.for_types().end()},
                .inherits = message.inherits()};
  if (message.has_min()) key.min = message.min();
  if (message.has_max()) key.max = message.max();
  if (message.has_above()) key.above = message.above();
  if (message.has_below()) key.below = message.below();
  for (const std::string& text : message.default_()) {
    std::optional<SettingElement> element = ParseElement(key.type, text);
    GT_REQUIRE(element, "the default '", text, "' is no ", KeyTypeName(key.type));
    GT_RETURN_IF_ERROR(key.Check(*element));
    key.defaults.push_back(*std::move(element));
  }
  GT_ASSIGN_OR_RETURN(key.keys, ReadKeys(message.keys(), Place::kInObject));
  GT_RETURN_IF_ERROR(CheckPlace(key, place));
  return key;
}

// Two declarations of one name are for different types of their object, and agree on its form.
bool MayCoexist(const KeyDef& a, const KeyDef& b) {
  return a.name != b.name ||
         (!a.for_types.empty() && !b.for_types.empty() &&
          std::ranges::find_first_of(a.for_types, b.for_types) == a.for_types.end() &&
          a.type == b.type && a.type != KeyType::kObject && a.repeated == b.repeated);
}

absl::StatusOr<std::vector<KeyDef>> ReadKeys(const Declarations& messages, Place place) {
  std::vector<KeyDef> keys;
  for (const Declaration& message : messages) {
    const std::string subject =
        absl::StrCat(place == Place::kOptions ? "the option '" : "the key '", message.name(), "'");
    absl::StatusOr<KeyDef> key = ReadKey(message, place);
    GT_RETURN_IF_ERROR(Annotate(key.status(), subject));
    for (const KeyDef& earlier : keys)
      GT_REQUIRE(MayCoexist(earlier, *key), subject, ": it is declared twice");
    keys.push_back(*std::move(key));
  }
  return keys;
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
  GT_ASSIGN_OR_RETURN(manifest.options, ReadKeys(message.options(), Place::kOptions));
  GT_ASSIGN_OR_RETURN(manifest.keys, ReadKeys(message.keys(), Place::kTopLevel));
  return CheckFields(manifest);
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
