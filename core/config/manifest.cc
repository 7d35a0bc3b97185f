#include "core/config/manifest.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/base/status.h"
#include "core/config/proto_text.h"
#include "core/proto/manifest.pb.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {
namespace {

constexpr uint32_t kFormatVersion = 1;

static_assert(kSpecializeStage == proto::Manifest::SPECIALIZE);
static_assert(static_cast<int>(PluginKind::kFrontend) == proto::Manifest::FRONTEND &&
              static_cast<int>(PluginKind::kPass) == proto::Manifest::PASS &&
              static_cast<int>(PluginKind::kBackend) == proto::Manifest::BACKEND);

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
          .fallback = message.fallback()};
}

absl::Status CheckFields(const Manifest& manifest) {
  const auto is_plain = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; };
  GT_REQUIRE(!manifest.name.empty() && std::ranges::all_of(manifest.name, is_plain),
             "'name' must be made of letters, digits, '_' and '-'");
  GT_REQUIRE(manifest.kind != PluginKind::kUnknown, "'kind' must be FRONTEND, PASS or BACKEND");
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
  return CheckFields(manifest);
}

std::string_view KindName(PluginKind kind) {
  constexpr std::string_view kNames[] = {"unknown", "frontend", "pass", "backend"};
  return kNames[static_cast<int>(kind)];
}

std::string StageName(Stage stage) {
  return proto::Manifest::Stage_IsValid(stage) ? proto::Manifest::Stage_Name(stage)
                                               : absl::StrCat(stage);
}

}  // namespace geartrain
