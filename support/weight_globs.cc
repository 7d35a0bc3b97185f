#include "support/weight_globs.h"

#include <fnmatch.h>

#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace geartrain {

std::string MatchedPrefix(std::string_view path, const std::string& glob) {
  for (size_t end = 1; end <= path.size(); ++end) {
    if (end < path.size() && path[end] != '.') continue;
    std::string prefix(path.substr(0, end));
    if (fnmatch(glob.c_str(), prefix.c_str(), 0) == 0) return prefix;
  }
  return "";
}

absl::StatusOr<std::set<std::string, std::less<>>> ChooseWeights(sdk::Graph graph,
                                                                 sdk::Context context,
                                                                 const char* key) {
  std::vector<std::pair<std::string, std::string>> names;  // A name, and that of its node.
  for (const sdk::Node node : graph.nodes()) {
    if ((node.Is("constant") || node.Is("state")) && !node.GetString("name").empty())
      names.emplace_back(node.GetString("name"), node.GetString("name"));
  }
  for (const std::string_view line :
       absl::StrSplit(context.Note("state_dict"), '\n', absl::SkipEmpty()))
    names.push_back(absl::StrSplit(line, '\t'));
  std::set<std::string, std::less<>> chosen;
  for (const std::string& glob : context.config().Get<std::vector<std::string>>(key)) {
    bool matched = false;
    for (const auto& [name, node] : names) {
      if (MatchedPrefix(name, glob).empty()) continue;
      chosen.insert(node);
      matched = true;
    }
    if (matched) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        key, ": '", glob, "' matches no weight",
        names.empty() ? "" : absl::StrCat("; they have names like '", names.back().first, "'")));
  }
  return chosen;
}

}  // namespace geartrain
