// The typed values that plugins read: keys of the configuration, and their own options.
#ifndef CORE_CONFIG_SETTING_H_
#define CORE_CONFIG_SETTING_H_

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace geartrain {

using SettingElement = std::variant<bool, int64_t, double, std::string>;

// One element, unless the setting is a list.
using Setting = std::vector<SettingElement>;
using Settings = std::map<std::string, Setting, std::less<>>;

}  // namespace geartrain

#endif  // CORE_CONFIG_SETTING_H_
