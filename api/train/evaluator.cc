#include "api/train/evaluator.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "api/train/whole_state.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {
namespace {

class TrainerLender : public Lender {
 public:
  TrainerLender(std::shared_ptr<Model> trainer, std::string prefix)
      : trainer_(std::move(trainer)),
        training_(*trainer_->training()),
        prefix_(std::move(prefix)) {}

  absl::Status Claim(const Config& config, Graph& graph) override {
    for (const char* key : {"weights", "quantize", "tp_size"})
      GT_REQUIRE(!config.IsSet(key), "an evaluator reads the trainer's weights, so it takes no ",
                 key);
    GT_ASSIGN_OR_RETURN(const StateDict dict, StateDict::Of(graph));
    for (const StateDict::Entry& entry : dict.entries) {
      GT_ASSIGN_OR_RETURN(const size_t place, PlaceOf(entry));
      GT_REQUIRE(places_.emplace(entry.node, place).first->second == place, "it ties '", entry.key,
                 "' to '", entry.node, "', and the trainer does not");
    }
    GT_RETURN_IF_ERROR(TurnWeightsIntoState(graph));
    GT_ASSIGN_OR_RETURN(Block nothing, AllocateBlock(0));
    const BufferRef no_contents = Buffer::Own(std::move(nothing));
    for (Node* state : StatesOf(graph)) {
      if (!places_.contains(state->String("name"))) continue;
      for (const Use use : state->results[0]->uses) {
        GT_REQUIRE(use.node->role() != OpRole::kUpdate || use.node->operands[0]->node != state,
                   "it would change the trainer's '", state->String("name"),
                   "'; export it after eval()");
      }
      SetData(*state, no_contents);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<bool>> Settle(const Graph& graph) override {
    std::vector<bool> is_lent;
    for (const Node* state : StatesOf(graph)) {
      const auto place = places_.find(state->String("name"));
      is_lent.push_back(place != places_.end());
      if (!is_lent.back()) continue;
      const StateSpec& spec = training_.specs[place->second];
      GT_REQUIRE(spec.whole() == state->result_type(), "a pass changed the weight '", spec.name,
                 "'");
      (spec.cuts.empty() ? whole_ : sharded_).push_back({place->second, is_lent.size() - 1});
    }
    return is_lent;
  }

  absl::Status Lend(std::vector<Block>& blocks,
                    absl::FunctionRef<absl::Status()> work) const override {
    if (!sharded_.empty()) {
      NoteWorkIsShared();
      GT_RETURN_IF_ERROR(DoTogether(trainer_->team(), [&] { return Gather(blocks); }));
    }
    State& state = trainer_->state();
    GT_RETURN_IF_ERROR(state.mutex.Take());
    const std::scoped_lock lock(std::adopt_lock, state.mutex);
    state.Mend();
    GT_RETURN_IF_ERROR(training_.CheckLoadedWhole());
    for (const auto [from, to] : whole_) blocks[to] = state.blocks[from];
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

  // A weight of which this rank holds a piece is whole only for the length of the call.
  absl::Status Gather(std::vector<Block>& blocks) const {
    const std::scoped_lock lock(trainer_->state().mutex);
    GT_RETURN_IF_ERROR(Meet(trainer_->team(), "evaluating"));
    WeightAllocator allocator(trainer_->device().accelerator());
    for (const Loan loan : sharded_) {
      const StateSpec& spec = training_.specs[loan.from];
      GT_ASSIGN_OR_RETURN(blocks[loan.to], allocator.Allocate(spec.whole().bytes()));
      GT_RETURN_IF_ERROR(Overwrite(blocks[loan.to], [&](std::byte* whole) {
        return JoinPieces(trainer_->team(), spec, trainer_->state().blocks[loan.from], whole);
      }));
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<Model> trainer_;
  const TrainingState& training_;
  const std::string prefix_;
  std::map<std::string, size_t> places_;  // In the trainer's state, by the evaluator's names.
  std::vector<Loan> whole_;
  std::vector<Loan> sharded_;
};

}  // namespace

std::unique_ptr<Lender> LendWeightsOf(std::shared_ptr<Model> trainer, std::string prefix) {
  return std::make_unique<TrainerLender>(std::move(trainer), std::move(prefix));
}

}  // namespace geartrain
