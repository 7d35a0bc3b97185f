// A plugin's manifest. Its schema is core/proto/manifest.proto.
#ifndef CORE_CONFIG_MANIFEST_H_
#define CORE_CONFIG_MANIFEST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace geartrain {

enum class PluginKind : uint8_t { kUnknown, kFrontend, kPass, kBackend };

// Stages run in ascending order.
using Stage = int32_t;
// The first stage that runs for every plan. Its passes fix the sizes.
inline constexpr Stage kSpecializeStage = 500;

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
};

// On failure `manifest` holds what could be read, so that the plugin can still be named.
absl::Status ParseManifest(std::string_view text, Manifest& manifest);

std::string_view KindName(PluginKind kind);
std::string StageName(Stage stage);

}  // namespace geartrain

#endif  // CORE_CONFIG_MANIFEST_H_
