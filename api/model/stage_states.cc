#include "api/model/stage_states.h"

#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

using Json = nlohmann::json;

std::string Encode(const TrainingState& training) {
  Json states = Json::array();
  for (const StateSpec& spec : training.specs) {
    const Shape& shape = spec.whole().shape;
    states.push_back({{"name", spec.name},
                      {"dtype", spec.whole().dtype},
                      {"shape", std::vector(shape.begin(), shape.end())}});
  }
  std::string bytes;
  Json::to_cbor(
      {{"states", states}, {"gradients", training.gradients}, {"trained", training.trained}},
      bytes);
  return bytes;
}

}  // namespace

absl::Status LearnOfOtherStages(Team& everyone, Group stages, TrainingState& training) {
  World& world = everyone.world();
  const std::string mine = Encode(training);
  GT_RETURN_IF_ERROR(everyone.Meet("listing the stages' weights", world.CheckCanTransfer()));
  world.Open({stages});
  world.Open({stages, kTransfers});
  const std::vector<std::string> all = world.Exchange(stages, mine);

  const size_t held = training.specs.size();
  std::map<std::string, std::vector<int32_t>> holders;
  for (const StateSpec& spec : training.specs) holders[spec.name];
  std::set<std::string> gradients;
  training.gradients.clear();
  for (int32_t stage = 0; stage < stages.size; ++stage) {
    const Json theirs = Json::from_cbor(all[stage]);
    for (const Json& state : theirs.at("states")) {
      const auto [entry, is_new] = holders.try_emplace(state.at("name"));
      entry->second.push_back(stage);
      const Json& shape = state.at("shape");
      if (!is_new) continue;
      training.specs.push_back({entry->first, {state.at("dtype"), {}}});
      for (const int64_t size : shape) training.specs.back().type.shape.push_back(size);
    }
    for (const Json& name : theirs.at("gradients")) {
      if (gradients.insert(name.get<std::string>()).second) training.gradients.push_back(name);
    }
    for (const Json& name : theirs.at("trained")) training.trained.insert(name.get<std::string>());
  }
  for (size_t i = 0; i < training.specs.size(); ++i) {
    const std::vector<int32_t>& found = holders.at(training.specs[i].name);
    if (std::ssize(found) < stages.size) training.specs[i].holder = {stages, found[0], i < held};
  }
  return absl::OkStatus();
}

}  // namespace geartrain
