// A size that depends on data and has no bound is padded to a *room*. A call that needs more fails
// before it has changed anything, and starts again with plans for the next power of two.
#include <algorithm>
#include <atomic>
#include <bit>
#include <charconv>
#include <mutex>
#include <string_view>
#include <utility>

#include "api/model/dispatcher.h"
#include "api/records/records.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// The size that the error found this room too small for, or 0.
int64_t SizeThatOutgrew(Dim room, std::string_view error) {
  const std::string lead = room.text() + record::Room::kTooSmall;
  const size_t place = error.find(lead);
  int64_t size = 0;
  if (place != std::string_view::npos)
    std::from_chars(error.begin() + place + lead.size(), error.end(), size);
  return size;
}

class GrowingDispatcher : public Dispatcher {
 public:
  GrowingDispatcher(const Signature& signature, DispatcherMaker make, SharedCompiler& shared)
      : make_(std::move(make)), shared_(shared), current_(&Add(signature)) {}

  absl::Status CompileAtLoad() override { return current_.load()->dispatcher->CompileAtLoad(); }

  absl::StatusOr<Call> Prepare(Inputs inputs, bool count) override {
    return PrepareAt(*current_, inputs, count);
  }

  absl::StatusOr<Call> PrepareAgain(const Call& failed, absl::Status error,
                                    Inputs inputs) override {
    Signature larger = LevelOf(failed).signature;
    Bindings rooms = larger.rooms();
    for (auto& [symbol, room] : rooms) {
      const int64_t size = SizeThatOutgrew(symbol, error.message());
      if (size <= room) continue;
      const std::string subject = absl::StrCat("a size that depends on data is ", size);
      GT_REQUIRE(std::cmp_less_equal(size, kMaxBytes), subject, ", which no memory holds");
      room = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(size)));
      larger.set_rooms(rooms);
      GT_ASSIGN_OR_RETURN(const Level* level, FindOrAdd(larger));
      absl::StatusOr<Call> call = PrepareAt(*level, inputs, /*count=*/false);
      GT_RETURN_IF_ERROR(Annotate(call.status(), subject));
      return call;
    }
    return error;
  }

  CallNeed NeedOf(const Call& call, Inputs inputs) const override {
    return call.inner->NeedOf(call, inputs);
  }

  // Only rooms that have served a call are used for the next, so one that is too large for the
  // memory spoils no later call.
  absl::Status Run(const Call& call, Caller& caller, Inputs inputs, absl::Span<const Block> states,
                   absl::Span<gt_tensor> outputs) override {
    GT_RETURN_IF_ERROR(call.inner->Run(call, caller, inputs, states, outputs));
    current_ = &LevelOf(call);
    return absl::OkStatus();
  }

  absl::StatusOr<Inputs> FirstInputs(const Call& call, Caller& caller,
                                     Inputs inputs) const override {
    return call.inner->FirstInputs(call, caller, inputs);
  }

  std::vector<PlanCache::Entry> Plans() const override {
    const Level* current = current_;
    std::vector<PlanCache::Entry> plans = current->dispatcher->Plans();
    for (const Level* level = newest_; level != nullptr; level = level->older.get()) {
      if (level != current)
        std::ranges::move(level->dispatcher->Plans(), std::back_inserter(plans));
    }
    return plans;
  }

  bool DropPlan() override {
    return FindLevel([](const Level& level) { return level.dispatcher->DropPlan(); }) != nullptr;
  }
  std::optional<GearStats> Stats() const override { return current_.load()->dispatcher->Stats(); }

 private:
  // The list only grows, so calls read it without a lock.
  struct Level {
    Signature signature;
    std::unique_ptr<Dispatcher> dispatcher;
    std::unique_ptr<Level> older;
  };

  const Level* FindLevel(absl::FunctionRef<bool(const Level&)> matches) const {
    const Level* level = newest_;
    while (level != nullptr && !matches(*level)) level = level->older.get();
    return level;
  }

  const Level& LevelOf(const Call& call) const {
    return *FindLevel([&](const Level& level) { return level.dispatcher.get() == call.inner; });
  }

  const Level& Add(const Signature& signature) {
    auto level = std::make_unique<Level>(signature);
    level->dispatcher = make_(level->signature);
    level->older = std::move(levels_);
    levels_ = std::move(level);
    newest_ = levels_.get();
    return *levels_;
  }

  absl::StatusOr<const Level*> FindOrAdd(const Signature& signature) {
    GT_RETURN_IF_ERROR(shared_.turn.Take());
    const std::scoped_lock lock(std::adopt_lock, shared_.turn);
    const Level* found =
        FindLevel([&](const Level& level) { return level.signature.rooms() == signature.rooms(); });
    return found != nullptr ? found : &Add(signature);
  }

  static absl::StatusOr<Call> PrepareAt(const Level& level, Inputs inputs, bool count) {
    GT_ASSIGN_OR_RETURN(Call call, level.dispatcher->Prepare(inputs, count));
    call.inner = level.dispatcher.get();
    return call;
  }

  DispatcherMaker make_;
  SharedCompiler& shared_;
  std::unique_ptr<Level> levels_;
  std::atomic<const Level*> newest_ = nullptr;
  std::atomic<const Level*> current_;
};

}  // namespace

std::unique_ptr<Dispatcher> MakeGrowingDispatcher(const Signature& signature, DispatcherMaker make,
                                                  SharedCompiler& shared) {
  return std::make_unique<GrowingDispatcher>(signature, std::move(make), shared);
}

}  // namespace geartrain
