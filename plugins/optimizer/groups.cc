#include "plugins/optimizer/groups.h"

#include <fnmatch.h>

#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "support/notation/refusal.h"

namespace geartrain::optimizer {

std::vector<Group> ReadGroups(sdk::Config config) {
  std::vector<Group> groups = {{config, "optimizer."}};
  for (int64_t i = 0; i < config.Get<int64_t>("optimizer.groups"); ++i) {
    groups.emplace_back(config, absl::StrCat("optimizer.groups.", i, "."));
  }
  return groups;
}

std::vector<size_t> AssignGroups(const std::vector<Group>& groups,
                                 const std::vector<std::string>& weights,
                                 std::string_view state_dict) {
  std::vector<std::pair<std::string, std::string>> names;  // A key, and the weight that has it.
  names.reserve(weights.size());
  for (const std::string& weight : weights) names.emplace_back(weight, weight);
  for (const std::string_view line : absl::StrSplit(state_dict, '\n', absl::SkipEmpty()))
    names.push_back(absl::StrSplit(line, '\t'));

  std::map<std::string, size_t> chosen;
  for (size_t group = 1; group < groups.size(); ++group) {
    for (const std::string& glob : groups[group].Get<std::vector<std::string>>("params")) {
      bool matched = false;
      for (const auto& [key, weight] : names) {
        if (fnmatch(glob.c_str(), key.c_str(), 0) != 0) continue;
        chosen.emplace(weight, group);
        matched = true;
      }
      if (matched) continue;
      Refuse(absl::StrCat("optimizer.groups[", group - 1, "]: '", glob,
                          "' matches no weight; they have names like '", weights.at(0), "'"));
    }
  }
  std::vector<size_t> places;
  places.reserve(weights.size());
  for (const std::string& weight : weights) places.push_back(chosen[weight]);
  return places;
}

}  // namespace geartrain::optimizer
