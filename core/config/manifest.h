// A plugin's manifest. Its schema is core/proto/manifest.proto.
#ifndef CORE_CONFIG_MANIFEST_H_
#define CORE_CONFIG_MANIFEST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/config/setting.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

enum class PluginKind : uint8_t { kUnknown, kFrontend, kPass, kBackend, kOperator, kTransport };

// Stages run in ascending order.
using Stage = gt_stage;

enum class OptionType : uint8_t { kBool = 1, kInt = 2, kFloat = 3, kString = 4 };

struct OptionDef {
  std::string name;
  OptionType type = OptionType::kString;
  bool repeated = false;
  Setting defaults;
  std::string description;
};

struct Manifest {
  std::string name;
  std::string version;
  std::string description;
  PluginKind kind = PluginKind::kUnknown;
  uint32_t abi_version = 0;
  std::string library;
  std::vector<Stage> stages;
  std::vector<std::string> before;
  std::vector<std::string> after;
  std::vector<std::string> backends;
  int32_t priority = 0;
  bool fallback = false;
  std::string delegate;
  bool untested_on_hardware = false;
  bool opt_in = false;
  std::string needs_key;
  std::vector<std::string> operators;
  std::vector<OptionDef> options;
};

// On failure `manifest` holds what could be read, so that the plugin can still be named.
absl::Status ParseManifest(std::string_view text, Manifest& manifest);

// Every option of the manifest, with the user's value where `given` has one.
absl::StatusOr<Settings> ResolveOptions(const Manifest& manifest, const Settings& given);

std::string_view OptionTypeName(OptionType type);
std::string_view KindName(PluginKind kind);
std::string StageName(Stage stage);

}  // namespace geartrain

#endif  // CORE_CONFIG_MANIFEST_H_
