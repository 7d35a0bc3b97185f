// A manifest is the text file beside a plugin's library. It says what the plugin is, when it runs
// and what users can set for it, so that no library is loaded until it is needed. Its schema is
// manifest.proto.
#ifndef CORE_MANIFEST_MANIFEST_H_
#define CORE_MANIFEST_MANIFEST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/manifest/key.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

enum class PluginKind : uint8_t { kUnknown, kFrontend, kPass, kBackend, kOperator, kTransport };

// Stages run in ascending order.
using Stage = gt_stage;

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
  bool enters_bodies = false;
  bool symbolic_sizes = false;
  std::vector<std::string> passes;
  int32_t priority = 0;
  bool fallback = false;
  std::string delegate;
  bool untested_on_hardware = false;
  bool opt_in = false;
  std::string needs_key;
  std::vector<std::string> operators;
  std::vector<KeyDef> options;
  std::vector<KeyDef> keys;
};

// On failure `manifest` holds what could be read, so that the plugin can still be named.
absl::Status ParseManifest(std::string_view text, Manifest& manifest);

std::string_view KindName(PluginKind kind);
std::string StageName(Stage stage);

}  // namespace geartrain

#endif  // CORE_MANIFEST_MANIFEST_H_
