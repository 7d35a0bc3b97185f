// A model's configuration. Its schema is core/proto/config.proto.
#ifndef CORE_CONFIG_CONFIG_H_
#define CORE_CONFIG_CONFIG_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace geartrain {

struct Config {
  std::vector<std::string> disabled_passes;
  uint32_t max_plans = 0;
  uint32_t max_nodes = 0;
  // The JSON text of every key, defaults included.
  std::map<std::string, std::string, std::less<>> json;
};

// Takes JSON or Protobuf text, which may be empty.
absl::StatusOr<Config> ParseConfig(std::string_view text);

}  // namespace geartrain

#endif  // CORE_CONFIG_CONFIG_H_
