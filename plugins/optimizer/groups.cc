#include "plugins/optimizer/groups.h"

#include <map>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/tensor.h"

namespace geartrain::optimizer {

std::vector<Group> ReadGroups(sdk::Config config) {
  std::vector<Group> groups = {{config, "optimizer.", "optimizer"}};
  for (int64_t i = 0; i < config.Get<int64_t>("optimizer.groups"); ++i) {
    groups.emplace_back(config, absl::StrCat("optimizer.groups.", i, "."),
                        absl::StrCat("optimizer.groups[", i, "]"));
  }
  return groups;
}

std::vector<size_t> AssignGroups(const std::vector<Group>& groups,
                                 const std::vector<std::string>& weights,
                                 const WeightGlobs& globs) {
  std::map<std::string, size_t> first_groups;
  for (size_t group = 1; group < groups.size(); ++group) {
    WeightNames chosen;
    RefuseFailure(globs.Choose(groups[group].label(),
                               groups[group].Get<std::vector<std::string>>("params"), &chosen));
    for (const std::string& weight : chosen) first_groups.emplace(weight, group);
  }
  std::vector<size_t> places;
  places.reserve(weights.size());
  for (const std::string& weight : weights) places.push_back(first_groups[weight]);
  return places;
}

}  // namespace geartrain::optimizer
