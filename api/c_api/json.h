// The pieces that JSON reports share.
#ifndef API_C_API_JSON_H_
#define API_C_API_JSON_H_

#include <string>

#include "core/ir/source.h"
#include "core/ir/type.h"
#include "nlohmann/json.hpp"

namespace geartrain {

using Json = nlohmann::ordered_json;

// Names come from files, and need not be UTF-8.
inline std::string Dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline Json ShapeJson(const Shape& shape) {
  Json sizes = Json::array();
  for (const Dim size : shape) sizes.push_back(size.fixed() ? Json(size.raw()) : Json(size.text()));
  return sizes;
}

inline Json TensorJson(const std::string& name, const Type& type) {
  return {{"name", name}, {"dtype", gt_dtype_name(type.dtype)}, {"shape", ShapeJson(type.shape)}};
}

inline Json WithSource(Json object, const Source* source) {
  for (const char* key : {"name", "module", "line"}) object[key] = SourceValue(source, key);
  return object;
}

}  // namespace geartrain

#endif  // API_C_API_JSON_H_
