// A model's configuration: the keys that the user gave, as JSON or Protobuf text, and the defaults
// of the others. The library's keys are in config.proto, and each plugin's are in its manifest.
// Together they make the schema (schema.h) of one message, which is the only copy of the values.
#ifndef API_CONFIG_CONFIG_H_
#define API_CONFIG_CONFIG_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "api/config/gear_rule.h"
#include "core/manifest/key.h"
#include "core/plugin/catalog.h"

namespace google::protobuf {
class Message;
}  // namespace google::protobuf

namespace geartrain {

class Schema;

// Looking a key up takes a search, so what each call needs is best read once.
class Config : public Settings {
 public:
  // Either text may be empty. `overrides` adds to the lists of `text` and replaces its other keys.
  // If `training` is given, the key of that name must not contradict it.
  static absl::StatusOr<std::unique_ptr<Config>> Parse(const Catalog& catalog,
                                                       std::string_view text,
                                                       std::string_view overrides = "",
                                                       std::optional<bool> training = std::nullopt);
  ~Config() override;

  // Checks `plugin_options`, which must be done before a plugin reads them.
  absl::Status CheckOptions(const Catalog& catalog) const;

  // For the library's own keys. T is one of SettingElement's types.
  template <typename T>
  std::vector<T> List(std::string_view key) const {
    std::vector<T> list;
    for (const SettingElement& element : Find(key).value_or(Setting()))
      list.push_back(std::get<T>(element));
    return list;
  }
  template <typename T>
  std::optional<T> Optional(std::string_view key) const {
    const std::vector<T> list = List<T>(key);
    return list.empty() ? std::nullopt : std::optional<T>(list[0]);
  }
  bool Flag(std::string_view key) const { return List<bool>(key).at(0); }
  int64_t Int(std::string_view key) const { return List<int64_t>(key).at(0); }
  std::string String(std::string_view key) const { return List<std::string>(key).at(0); }

  bool training() const { return Flag("training"); }
  bool has_optimizer() const { return IsSet("optimizer"); }
  int32_t tp_size() const { return static_cast<int32_t>(Int("tp_size")); }
  int32_t pp_size() const { return static_cast<int32_t>(Int("pp_size")); }
  // Empty if gears are off. The BATCHSIZE rule comes last, as it is applied last.
  absl::StatusOr<std::vector<GearRule>> GearRules() const;

  // Every top-level key, in alphabetical order.
  std::vector<std::string> Keys() const;
  // Those that `plugin_options` names.
  std::vector<std::string> PluginsWithOptions() const;

  // For the keys that the library works out.
  void Set(std::string_view key, const SettingElement& value);

  std::optional<Setting> Find(std::string_view key) const override;
  std::optional<std::string> FindJson(std::string_view key) const override;
  std::optional<Setting> FindOption(std::string_view plugin, std::string_view name) const override;
  bool IsSet(std::string_view key) const override { return set_keys_.contains(key); }

 private:
  explicit Config(std::unique_ptr<Schema> schema);

  absl::Status Complete(std::optional<bool> training);
  absl::Status CheckLibraryKeys() const;

  const std::unique_ptr<Schema> schema_;
  const std::unique_ptr<google::protobuf::Message> message_;
  std::set<std::string, std::less<>> set_keys_;
};

}  // namespace geartrain

#endif  // API_CONFIG_CONFIG_H_
