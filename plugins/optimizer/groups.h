// Which settings each weight is trained with.
#ifndef PLUGINS_OPTIMIZER_GROUPS_H_
#define PLUGINS_OPTIMIZER_GROUPS_H_

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "geartrain/kit/globs.h"
#include "geartrain/sdk/config.h"

namespace geartrain::optimizer {

// The settings of the optimizer itself, or of one of its groups.
class Group {
 public:
  Group(sdk::Config config, std::string prefix, std::string label)
      : config_(config), prefix_(std::move(prefix)), label_(std::move(label)) {}

  template <typename T = double>
  T Get(const char* key) const {
    return config_.Get<T>((prefix_ + key).c_str());
  }
  // As messages name it.
  const std::string& label() const { return label_; }

 private:
  sdk::Config config_;
  std::string prefix_;
  std::string label_;
};

// The optimizer's own settings come first.
std::vector<Group> ReadGroups(sdk::Config config);

// For each weight, the place of its group. Refuses a glob that matches no weight.
std::vector<size_t> AssignGroups(const std::vector<Group>& groups,
                                 const std::vector<std::string>& weights, const WeightGlobs& globs);

}  // namespace geartrain::optimizer

#endif  // PLUGINS_OPTIMIZER_GROUPS_H_
