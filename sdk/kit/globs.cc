#include "geartrain/kit/globs.h"

#include <fnmatch.h>

namespace geartrain {

std::string MatchedPrefix(std::string_view path, const std::string& glob) {
  for (size_t end = 1; end <= path.size(); ++end) {
    if (end < path.size() && path[end] != '.') continue;
    std::string prefix(path.substr(0, end));
    if (fnmatch(glob.c_str(), prefix.c_str(), 0) == 0) return prefix;
  }
  return "";
}

WeightGlobs::WeightGlobs(sdk::Graph graph, sdk::Context context)
    : config_(context.config()), names_(context.Read<sdk::record::WeightKey>()) {
  WeightNames added;
  for (const auto& [state, weight] : context.Read<sdk::record::AddedState>()) added.insert(state);
  // A constant that only a branch or a loop uses stands in its body.
  std::vector<sdk::Graph> graphs = {graph};
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const sdk::Node node : graphs[i].nodes()) {
      const std::string name(node.Has(GT_TRAIT_STORED) ? node.GetString("name") : "");
      if (!name.empty() && !added.contains(name)) names_.push_back({name, name});
      for (const auto& [attribute, body] : node.bodies()) graphs.push_back(body);
    }
  }
}

sdk::Status WeightGlobs::Choose(const std::string& key, const std::vector<std::string>& globs,
                                WeightNames* chosen) const {
  for (const std::string& glob : globs) {
    bool matched = false;
    for (const auto& [name, node] : names_) {
      if (MatchedPrefix(name, glob).empty()) continue;
      chosen->insert(node);
      matched = true;
    }
    if (matched) continue;
    std::string message = key;
    message.append(": '").append(glob).append("' matches no weight");
    if (!names_.empty()) message.append("; they have names like '").append(names_[0].key) += "'";
    return {GT_INVALID_ARGUMENT, message};
  }
  return {};
}

}  // namespace geartrain
