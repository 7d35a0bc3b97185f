// A model's configuration. Its schema is core/proto/config.proto.
#ifndef CORE_CONFIG_CONFIG_H_
#define CORE_CONFIG_CONFIG_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/config/gear_rule.h"
#include "core/config/setting.h"

namespace geartrain {

struct Config {
  std::vector<std::string> disabled_passes;
  std::vector<std::string> enabled_passes;
  uint32_t max_plans = 0;
  uint32_t max_nodes = 0;
  uint64_t max_loop_iterations = 0;
  std::vector<GearRule> gear_rules;  // Empty if gears are off.
  bool compile_gears_ahead = false;
  bool strict_gears = false;
  uint64_t memory_budget = 0;
  bool poison_memory = false;
  bool update_state_in_place = false;
  std::string weights;
  std::string weights_prefix;
  bool training = false;
  bool has_optimizer = false;
  std::optional<bool> enable_mpi;
  std::optional<double> mpi_timeout_seconds;
  int32_t tp_size = 1;
  int32_t fsdp_degree = 0;  // 0 until FitToRanks, unless it was given.

  // The keys that the user set. `training` counts when it holds, and `enable_mpi` when there are
  // several ranks.
  std::set<std::string, std::less<>> given_keys;
  // The JSON text of every key, and the value of each by its dotted path. Defaults are included.
  std::map<std::string, std::string, std::less<>> json;
  Settings settings;
  // By plugin, as the user gave them: every number is a double. ResolveOptions checks them.
  std::map<std::string, Settings, std::less<>> plugin_options;
};

// Each takes JSON or Protobuf text, and may be empty. `overrides` adds to the lists of `text` and
// replaces its other keys. If `training` is given, the key of that name must not contradict it.
absl::StatusOr<Config> ParseConfig(std::string_view text, std::string_view overrides = "",
                                   std::optional<bool> training = std::nullopt);

}  // namespace geartrain

#endif  // CORE_CONFIG_CONFIG_H_
