// Globs over modules and weights, which mean the same under every key of the configuration. They
// are fnmatch patterns over dotted paths, and one that matches a module takes all that is in it.
#ifndef GEARTRAIN_KIT_GLOBS_H_
#define GEARTRAIN_KIT_GLOBS_H_

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "geartrain/sdk/context.h"
#include "geartrain/sdk/graph.h"

namespace geartrain {

// The shortest leading part of a dotted path that the glob matches; empty if there is none.
std::string MatchedPrefix(std::string_view path, const std::string& glob);

using WeightNames = std::set<std::string, std::less<>>;

// The model's weights, under every name that each is tied to.
class WeightGlobs {
 public:
  WeightGlobs(sdk::Graph graph, sdk::Context context);

  // Adds the names of the nodes that the globs match. One that matches nothing is an error, which
  // names the key that it came from.
  sdk::Status Choose(const std::string& key, const std::vector<std::string>& globs,
                     WeightNames* chosen) const;
  // The same for the globs under a key of the configuration.
  sdk::Status Choose(const char* key, WeightNames* chosen) const {
    return Choose(key, config_.Get<std::vector<std::string>>(key), chosen);
  }

 private:
  sdk::Config config_;
  std::vector<sdk::record::WeightKey> names_;
};

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_GLOBS_H_
