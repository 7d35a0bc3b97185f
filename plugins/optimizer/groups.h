// Which settings each weight is trained with.
#ifndef PLUGINS_OPTIMIZER_GROUPS_H_
#define PLUGINS_OPTIMIZER_GROUPS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "geartrain/sdk/config.h"

namespace geartrain::optimizer {

// The settings of the optimizer itself, or of one of its groups.
class Group {
 public:
  Group(sdk::Config config, std::string prefix) : config_(config), prefix_(std::move(prefix)) {}

  template <typename T = double>
  T Get(const char* key) const {
    return config_.Get<T>((prefix_ + key).c_str());
  }

 private:
  sdk::Config config_;
  std::string prefix_;
};

// The optimizer's own settings come first.
std::vector<Group> ReadGroups(sdk::Config config);

// For each weight, the place of its group. `state_dict` is the note of that name, which has the
// other names of tied weights. Refuses a glob that matches none of the weights.
std::vector<size_t> AssignGroups(const std::vector<Group>& groups,
                                 const std::vector<std::string>& weights,
                                 std::string_view state_dict);

}  // namespace geartrain::optimizer

#endif  // PLUGINS_OPTIMIZER_GROUPS_H_
