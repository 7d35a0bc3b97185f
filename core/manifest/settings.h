// What plugins and the pass manager may ask of a model's configuration.
#ifndef CORE_MANIFEST_SETTINGS_H_
#define CORE_MANIFEST_SETTINGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace geartrain {

using SettingElement = std::variant<bool, int64_t, double, std::string>;

// One element, unless the setting is a list or has no value.
using Setting = std::vector<SettingElement>;

// The host's context_config functions in plugin_abi.h describe the first three.
class Settings {
 public:
  virtual ~Settings() = default;

  virtual std::optional<Setting> Find(std::string_view key) const = 0;
  virtual std::optional<std::string> FindJson(std::string_view key) const = 0;
  virtual std::optional<Setting> FindOption(std::string_view plugin,
                                            std::string_view name) const = 0;
  // Whether the user gave this top-level key a value, other than false.
  virtual bool IsSet(std::string_view key) const = 0;
};

}  // namespace geartrain

#endif  // CORE_MANIFEST_SETTINGS_H_
