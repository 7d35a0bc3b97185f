// A key or option that a manifest declares. The fields are those of Option in manifest.proto.
#ifndef CORE_MANIFEST_KEY_H_
#define CORE_MANIFEST_KEY_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/manifest/settings.h"

namespace geartrain {

// The first four are in the order of SettingElement's alternatives.
enum class KeyType : uint8_t { kBool = 1, kInt = 2, kFloat = 3, kString = 4, kObject = 5 };

struct KeyDef {
  // Refuses a value of the right type that is out of range, or none of the choices.
  absl::Status Check(const SettingElement& element) const;

  std::string name;
  KeyType type = KeyType::kString;
  bool repeated = false;
  Setting defaults;
  std::string description;
  bool required = false;
  std::optional<double> min;
  std::optional<double> max;
  std::optional<double> above;
  std::optional<double> below;
  std::vector<std::string> choices;
  std::string needs;
  std::vector<std::string> for_types;
  std::vector<KeyDef> keys;
  bool inherits = false;
};

std::string_view KeyTypeName(KeyType type);

}  // namespace geartrain

#endif  // CORE_MANIFEST_KEY_H_
