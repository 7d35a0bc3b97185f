// Chooses weights by globs over their names and modules.
#ifndef SUPPORT_WEIGHT_GLOBS_H_
#define SUPPORT_WEIGHT_GLOBS_H_

#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "geartrain/sdk/context.h"

namespace geartrain {

// The shortest leading part of a dotted path that the glob matches; empty if there is none.
std::string MatchedPrefix(std::string_view path, const std::string& glob);

// The names of the constants and states that the globs of this configuration key match, under any
// name that they are tied to. A glob that matches nothing is an error.
absl::StatusOr<std::set<std::string, std::less<>>> ChooseWeights(sdk::Graph graph,
                                                                 sdk::Context context,
                                                                 const char* key);

}  // namespace geartrain

#endif  // SUPPORT_WEIGHT_GLOBS_H_
