// The model's configuration, and the options of the plugin that is being called.
#ifndef GEARTRAIN_SDK_CONFIG_H_
#define GEARTRAIN_SDK_CONFIG_H_

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "geartrain/sdk/status.h"

namespace geartrain::sdk {

// T is bool, int64_t, double, std::string or a std::vector of one of them. Asking for a key that
// does not exist or has another type is a bug, and throws std::out_of_range.
class Config {
 public:
  explicit Config(const gt_context* raw) : raw_(raw) {}

  bool enable_overlap() const { return GetOr("enable_overlap", false); }
  bool fsdp_enabled() const { return Get<bool>("fsdp_enabled"); }
  int64_t fsdp_degree() const { return Get<int64_t>("fsdp_degree"); }
  int64_t tp_size() const { return Get<int64_t>("tp_size"); }

  // A key of the configuration, as in "seed" or "optimizer.lr".
  template <typename T>
  T Get(const char* key) const {
    return Read<T>(Host().context_config, key);
  }
  // The same for a key that another plugin owns, which may not be installed.
  template <typename T>
  T GetOr(const char* key, T otherwise) const {
    size_t count = 0;
    return Host().context_config(raw_, key, &count) != nullptr ? Get<T>(key) : otherwise;
  }
  // An option that the plugin's manifest declares.
  template <typename T>
  T Option(const char* name) const {
    return Read<T>(Host().context_option, name);
  }
  // For keys with a structure of their own. Empty if there is no such key.
  std::string Json(const char* key) const {
    const char* json = Host().context_config_json(raw_, key);
    return json != nullptr ? json : "";
  }

 private:
  using Lookup = const gt_attr* (*)(const gt_context*, const char*, size_t*);

  template <typename T>
  T Read(Lookup lookup, const char* key) const {
    size_t count = 0;
    const gt_attr* elements = lookup(raw_, key, &count);
    if (elements == nullptr) throw std::out_of_range(std::string("there is no setting ") + key);
    if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
      if (count != 1) throw std::out_of_range(std::string(key) + " is a list");
      return Element<T>(elements[0]);
    } else {
      T list;
      for (size_t i = 0; i < count; ++i)
        list.push_back(Element<typename T::value_type>(elements[i]));
      return list;
    }
  }

  template <typename T>
  static T Element(const gt_attr& attr) {
    if constexpr (std::is_integral_v<T>) {
      if (attr.kind == GT_ATTR_INTS) return static_cast<T>(*static_cast<const int64_t*>(attr.data));
    } else if constexpr (std::is_floating_point_v<T>) {
      if (attr.kind == GT_ATTR_FLOAT) return static_cast<T>(*static_cast<const double*>(attr.data));
    } else {
      if (attr.kind == GT_ATTR_STRING) return T(static_cast<const char*>(attr.data), attr.count);
    }
    throw std::out_of_range(std::string(attr.name) + " has another type");
  }

  const gt_context* raw_;
};

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_CONFIG_H_
