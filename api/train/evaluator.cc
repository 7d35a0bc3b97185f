#include "api/train/evaluator.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "api/train/gathers.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

class TrainerLender : public Lender {
 public:
  TrainerLender(std::shared_ptr<Model> trainer, std::string prefix)
      : trainer_(std::move(trainer)),
        training_(*trainer_->training()),
        prefix_(std::move(prefix)) {}

  absl::Status Claim(const Config& config, Graph& graph) override {
    for (const char* key : {"weights", "quantize", "tp_size"}) {
      const bool is_inherited = key == std::string_view("quantize") && !training_.absorbed.empty();
      GT_REQUIRE(!config.IsSet(key) || is_inherited,
                 "an evaluator reads the trainer's weights, so it takes no ", key);
    }
    GT_ASSIGN_OR_RETURN(StateDict dict, StateDict::Of(graph));
    GT_RETURN_IF_ERROR(KeepAbsorbed(graph, dict));
    for (const StateDict::Entry& entry : dict.entries) {
      GT_ASSIGN_OR_RETURN(const size_t place, PlaceOf(entry));
      GT_REQUIRE(places_.emplace(entry.node, place).first->second == place, "it ties '", entry.key,
                 "' to '", entry.node, "', and the trainer does not");
    }
    GT_RETURN_IF_ERROR(TurnWeightsIntoState(graph, dict));
    for (Node* state : StatesOf(graph)) {
      const auto place = places_.find(state->String("name"));
      if (place == places_.end()) continue;
      for (const Use use : state->results[0]->uses) {
        GT_REQUIRE(use.node->role() != OpRole::kUpdate || use.node->operands[0]->node != state,
                   "it would change the trainer's '", state->String("name"),
                   "'; export it after eval()");
      }
      GT_RETURN_IF_ERROR(DropData(*state));
    }
    return GatherAheadOfUse(
        graph, trainer_->team() != nullptr ? trainer_->team()->world().rank() : 0,
        [&](const Node& state) {
          const auto place = places_.find(state.String("name"));
          return place != places_.end() ? &training_.specs[place->second] : nullptr;
        });
  }

  absl::StatusOr<std::vector<bool>> Settle(const Graph& graph) override {
    std::vector<bool> is_lent;
    for (const Node* state : StatesOf(graph)) {
      const auto place = places_.find(state->String("name"));
      is_lent.push_back(place != places_.end());
      if (!is_lent.back()) continue;
      const StateSpec& spec = training_.specs[place->second];
      GT_REQUIRE(spec.type == state->result_type(), "a pass changed the weight '", spec.name, "'");
      loans_.push_back({place->second, is_lent.size() - 1});
    }
    return is_lent;
  }

  absl::Status Lend(std::vector<Block>& blocks,
                    absl::FunctionRef<absl::Status()> work) const override {
    State& state = trainer_->state();
    GT_RETURN_IF_ERROR(state.mutex.Take());
    const std::scoped_lock lock(std::adopt_lock, state.mutex);
    state.Mend();
    GT_RETURN_IF_ERROR(training_.CheckLoadedWhole());
    for (const auto [from, to] : loans_) blocks[to] = state.blocks[from];
    return work();
  }

 private:
  // Places in the trainer's state and in the evaluator's.
  struct Loan {
    size_t from;
    size_t to;
  };

  absl::StatusOr<size_t> PlaceOf(const StateDict::Entry& wanted) const {
    const std::string key = prefix_ + wanted.key;
    const std::vector<StateDict::Entry>& entries = training_.state_dict.entries;
    const auto found = std::ranges::find(entries, key, &StateDict::Entry::key);
    if (found == entries.end()) return Lacking(wanted.key);
    GT_REQUIRE(found->type == wanted.type, "'", wanted.key, "' is ", wanted.type.text(),
               ", where the trainer has ", found->type.text());
    return std::ranges::find(training_.specs, found->node, &StateSpec::name) -
           training_.specs.begin();
  }

  absl::Status Lacking(const std::string& key) const {
    const std::string lead = absl::StrCat("the trainer has no weight '", prefix_, key, "'");
    std::vector<std::string> keys;
    for (const StateDict::Entry& entry : training_.state_dict.entries) {
      keys.push_back(entry.key);
      if (!entry.key.ends_with("." + key)) continue;
      return absl::NotFoundError(absl::StrCat(lead, "; did you mean the prefix '",
                                              entry.key.substr(0, entry.key.size() - key.size()),
                                              "'?"));
    }
    return absl::NotFoundError(lead + SuggestNearest(prefix_ + key, keys));
  }

  // The trainer no longer has these as they were, so they stay constants and leave the dict.
  absl::Status KeepAbsorbed(const Graph& graph, StateDict& dict) const {
    std::map<std::string, absl::crc32c_t> kept;
    const std::vector<StateDict::Entry>& base = training_.base.entries;
    for (const StateDict::Entry& entry : dict.entries) {
      const auto found = std::ranges::find(base, prefix_ + entry.key, &StateDict::Entry::key);
      if (found != base.end() && training_.absorbed.contains(found->node))
        kept[entry.node] = training_.absorbed.at(found->node);
    }
    for (const Node& node : graph) {
      if (!node.Has(GT_TRAIT_STORED) || !kept.contains(node.String("name"))) continue;
      GT_ASSIGN_OR_RETURN(const absl::crc32c_t checksum, ChecksumOf(node.data()));
      GT_REQUIRE(checksum == kept[node.String("name")], "its '", node.String("name"),
                 "' is not the weight that the trainer has quantized");
    }
    std::erase_if(dict.entries,
                  [&](const StateDict::Entry& entry) { return kept.contains(entry.node); });
    return absl::OkStatus();
  }

  const std::shared_ptr<Model> trainer_;
  const TrainingState& training_;
  const std::string prefix_;
  std::map<std::string, size_t> places_;  // In the trainer's state, by the evaluator's names.
  std::vector<Loan> loans_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> LoadEvaluator(const std::shared_ptr<Model>& trainer,
                                                     const std::string& path, std::string prefix,
                                                     std::string config) {
  const TrainingState& training = *trainer->training();
  const bool gathers = !std::ranges::all_of(training.specs, &StateSpec::is_whole_everywhere);
  nlohmann::json inherited = nlohmann::json::object();
  if (gathers) inherited["enable_mpi"] = true;
  // No globs are needed, since only the same weights are constants.
  if (!training.absorbed.empty() && trainer->config().IsSet("quantize")) {
    inherited["quantize"]["weights"] = trainer->config().String("quantize.weights");
    if (const auto size = trainer->config().Optional<int64_t>("quantize.group_size"))
      inherited["quantize"]["group_size"] = *size;
  }
  const Options options = {.device = trainer->device().name(),
                           .threads = trainer->options().threads,
                           .config = std::move(config),
                           .config_overrides = inherited.dump(),
                           .plugin_dirs = trainer->options().plugin_dirs,
                           .training = false,
                           .borrows_weights = true,
                           .gathers_weights = gathers,
                           .lender_stages = trainer->config().pp_size()};
  return Model::Load(path, options, std::make_shared<TrainerLender>(trainer, std::move(prefix)));
}

}  // namespace geartrain
