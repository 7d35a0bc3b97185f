// A configuration as the user gave it, without the defaults of the other keys.
#ifndef API_CONFIG_GIVEN_KEYS_H_
#define API_CONFIG_GIVEN_KEYS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/plugin/catalog.h"

namespace geartrain {

// Joins the two texts as Config::Parse does, into a JSON object that reads back as the same
// configuration. Only the keys' names and types are checked.
absl::StatusOr<std::string> GivenKeysAsJson(const Catalog& catalog, std::string_view text,
                                            std::string_view overrides);

}  // namespace geartrain

#endif  // API_CONFIG_GIVEN_KEYS_H_
