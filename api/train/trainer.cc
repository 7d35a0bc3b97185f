#include "api/train/trainer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <mutex>
#include <set>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_format.h"
#include "api/train/whole_state.h"
#include "core/base/cancel.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/runtime/tensor.h"

// The outputs and the states that are named here are agreed with the passes; see docs/training.md.
namespace geartrain {
namespace {

enum Output : uint8_t { kLoss, kGradientNorm, kLearningRate, kUpdates, kOutcome, kOutputCount };

constexpr char kUpdatesState[] = "training/updates";
constexpr char kRateState[] = "training/lr";

// Version 1 of the checkpoint lacks these states, which load as zero.
bool IsNewInVersion2(std::string_view state) {
  return state.starts_with("training/counted") || state.starts_with("gradient_of_term_");
}

}  // namespace

absl::StatusOr<Trainer> Trainer::Create(std::shared_ptr<Model> loaded) {
  Trainer trainer(std::move(loaded));
  const Model& model = trainer.model();
  const std::vector<Type>& outputs = model.signature().outputs();
  GT_REQUIRE(model.config().has_optimizer()
                 ? outputs == std::vector(kOutputCount, Type{GT_F64, {}})
                 : outputs.size() == 1 + model.training()->gradients.size(),
             "the passes did not leave the outputs of a training step");
  std::set<std::string_view> weights;
  for (const StateDict::Entry& entry : model.training()->state_dict.entries)
    weights.insert(entry.node);
  for (const StateSpec& spec : model.training()->specs) {
    GT_REQUIRE(trainer.places_.emplace(spec.name, trainer.places_.size()).second,
               "two states are named '", spec.name, "'");
    if (!weights.contains(spec.name))
      trainer.rest_.entries.push_back({spec.name, spec.name, spec.whole()});
  }
  // All stages of a pipeline must list it alike.
  std::ranges::sort(trainer.rest_.entries, {}, &StateDict::Entry::key);
  for (const StateDict::Entry& entry : model.training()->state_dict.entries) {
    GT_REQUIRE(trainer.Find(entry.node, entry.type), "a pass changed the weight '", entry.key, "'");
  }
  for (size_t i = 0; i < model.training()->gradients.size() && !model.config().has_optimizer();
       ++i) {
    const std::string& name = model.training()->gradients[i];
    GT_REQUIRE(trainer.places_.contains(name) && trainer.SpecOf(name).type == outputs[i + 1],
               "the gradient of '", name, "' does not have the type of that weight");
  }
  return trainer;
}

const Block& Trainer::BlockOf(std::string_view name) const {
  static const auto* const kAbsent = new Block();
  return SpecOf(name).is_held_here() ? model_->state().blocks[places_.find(name)->second]
                                     : *kAbsent;
}

const Block* Trainer::Find(std::string_view name, const Type& type) const {
  const auto place = places_.find(name);
  const bool found =
      place != places_.end() && model_->training()->specs[place->second].whole() == type;
  return found ? &BlockOf(name) : nullptr;
}

absl::StatusOr<int64_t> Trainer::ReadUpdates() const {
  int64_t count = 0;
  if (const Block* block = Find(kUpdatesState, {GT_I64, {}}))
    GT_RETURN_IF_ERROR(CopyBlock(*block, Block::Lend(&count, sizeof(count))));
  return count;
}

absl::StatusOr<int64_t> Trainer::updates() const {
  const std::scoped_lock lock(model_->state().mutex);
  return ReadUpdates();
}

absl::StatusOr<gt_training_step> Trainer::Step(absl::Span<const gt_tensor> inputs) {
  GT_REQUIRE(model_->config().has_optimizer(),
             "a step needs an optimizer in the configuration; without one, ask for the gradients");
  GT_RETURN_IF_ERROR(CheckLoadedWhole());
  if (is_saving()) GT_RETURN_IF_ERROR(WithState([&] { return pending_.FinishIfReady(); }));
  std::array<gt_tensor, kOutputCount> outputs;
  GT_RETURN_IF_ERROR(model_->Run(model_->state(), inputs, absl::MakeSpan(outputs)));
  std::array<double, kOutputCount> numbers;
  for (size_t i = 0; i < outputs.size(); ++i) {
    numbers[i] = *static_cast<const double*>(outputs[i].data);
    FreeResult(outputs[i]);
  }
  const gt_training_step step = {.struct_size = sizeof(gt_training_step),
                                 .loss = numbers[kLoss],
                                 .gradient_norm = numbers[kGradientNorm],
                                 .learning_rate = numbers[kLearningRate],
                                 .updates = std::llround(numbers[kUpdates]),
                                 .outcome = static_cast<int32_t>(std::lround(numbers[kOutcome]))};
  if (step.outcome == GT_STEP_SKIPPED) {
    GT_LOG_RANK0(WARNING, "skipped update ", step.updates + 1,
                 ", since a loss or gradient is not finite (loss ", step.loss, ", gradient norm ",
                 step.gradient_norm, ")");
  }
  return step;
}

absl::Status Trainer::Gradients(absl::Span<const gt_tensor> inputs, absl::Span<gt_tensor> outputs) {
  GT_REQUIRE(!model_->config().has_optimizer(),
             "the optimizer consumes the gradients; leave it out of the configuration to get them");
  GT_RETURN_IF_ERROR(CheckLoadedWhole());
  GT_RETURN_IF_ERROR(model_->Run(model_->state(), inputs, outputs));
  const absl::Status status = WithState([&]() -> absl::Status {
    for (size_t i = 1; i < outputs.size(); ++i) {
      const StateSpec& spec = SpecOf(model_->training()->gradients[i - 1]);
      if (spec.cuts.empty()) continue;
      GT_ASSIGN_OR_RETURN(const gt_tensor whole,
                          Whole(spec, Block::Lend(outputs[i].data, spec.type.bytes())));
      FreeResult(outputs[i]);
      outputs[i] = whole;
    }
    return absl::OkStatus();
  });
  if (!status.ok()) std::ranges::for_each(outputs, FreeResult);
  return status;
}

absl::Status Trainer::WithState(absl::FunctionRef<absl::Status()> work) const {
  return DoTogether(model_->team(), [&] {
    const std::scoped_lock lock(model_->state().mutex);
    return work();
  });
}

absl::Status Trainer::MeetWithSame(std::string_view what, std::string_view bytes) const {
  Team* team = model_->team();
  if (team == nullptr) return absl::OkStatus();
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return team->Meet(absl::StrCat("setting the ", what), {}, {checksum, team->group().size, what});
}

absl::StatusOr<gt_tensor> Trainer::Whole(const StateSpec& spec, const Block& piece) const {
  gt_tensor whole = {};
  if (!AllocateResult(spec.whole(), whole)) return OutOfMemoryError(spec.whole().bytes());
  const absl::Status status =
      JoinPieces(model_->team(), spec, piece, static_cast<std::byte*>(whole.data));
  if (status.ok()) return whole;
  FreeResult(whole);
  return status;
}

absl::Status Trainer::SetLearningRate(std::optional<int32_t> group, double rate) {
  GT_REQUIRE(model_->config().has_optimizer(), "there is no optimizer in the configuration");
  GT_REQUIRE(!(rate < 0) && !std::isinf(rate),
             "a learning rate must be finite and not negative, but this one is ", rate);
  const Block* block =
      Find(group ? absl::StrCat(kRateState, "/", *group) : kRateState, {GT_F64, {}});
  GT_REQUIRE(block != nullptr, "the optimizer has no group ", group.value_or(-1));
  return WithState([&] {
    GT_RETURN_IF_ERROR(
        MeetWithSame("learning rate", absl::StrFormat("%d %a", group.value_or(-1), rate)));
    return CopyBlock(Block::Lend(&rate, sizeof(rate)), *block);
  });
}

absl::StatusOr<const StateDict::Entry*> Trainer::FindWeight(std::string_view key) const {
  const std::vector<StateDict::Entry>& entries = model_->training()->state_dict.entries;
  const auto found = std::ranges::find(entries, key, &StateDict::Entry::key);
  if (found != entries.end()) return &*found;
  std::vector<std::string> keys(entries.size());
  std::ranges::transform(entries, keys.begin(), &StateDict::Entry::key);
  return absl::NotFoundError(
      absl::StrCat("the model has no weight '", key, "'", SuggestNearest(key, keys)));
}

absl::StatusOr<gt_tensor> Trainer::GetWeight(std::string_view key) const {
  GT_ASSIGN_OR_RETURN(const StateDict::Entry* weight, FindWeight(key));
  GT_RETURN_IF_ERROR(CheckLoadedWhole());
  gt_tensor copy = {};
  GT_RETURN_IF_ERROR(WithState([&]() -> absl::Status {
    GT_ASSIGN_OR_RETURN(copy, Whole(SpecOf(weight->node), BlockOf(weight->node)));
    return absl::OkStatus();
  }));
  return copy;
}

absl::Status Trainer::SetWeight(std::string_view key, const gt_tensor& value) {
  GT_ASSIGN_OR_RETURN(const StateDict::Entry* weight, FindWeight(key));
  GT_RETURN_IF_ERROR(Annotate(CheckTensor(value), absl::StrCat("weight '", key, "'")));
  GT_REQUIRE(TypeOf(value) == weight->type, "weight '", key, "' is ", weight->type.text(), ", not ",
             TypeOf(value).text());
  GT_ASSIGN_OR_RETURN(const Block packed, AllocateBlock(weight->type.bytes()));
  if (!IsEmpty(value)) CopyToPacked(value, packed.data());
  const std::string_view bytes(reinterpret_cast<char*>(packed.data()), packed.size);
  return WithState([&] {
    GT_RETURN_IF_ERROR(MeetWithSame(absl::StrCat("values of '", key, "'"), bytes));
    return TakePiece(model_->team(), SpecOf(weight->node), bytes, BlockOf(weight->node));
  });
}

TensorSource Trainer::SourceOf(const StateDict& dict) const {
  TensorSource source;
  for (const auto& [key, node, type] : dict.entries)
    source.tensors.push_back({key, type.dtype, {type.shape.begin(), type.shape.end()}});
  source.fetch = [this, &dict](size_t index) -> absl::StatusOr<Block> {
    const std::string& name = dict.entries[index].node;
    const StateSpec& spec = SpecOf(name);
    if (spec.is_whole_everywhere()) return OnHost(BlockOf(name));
    GT_ASSIGN_OR_RETURN(const Block whole, AllocateBlock(spec.whole().bytes()));
    GT_RETURN_IF_ERROR(JoinPieces(model_->team(), spec, BlockOf(name), whole.data()));
    return whole;
  };
  return source;
}

absl::StatusOr<bool> Trainer::Claim(const std::string& folder) {
  bool has_checkpoint = false;
  const auto claim = [&]() -> absl::Status {
    GT_RETURN_IF_ERROR(pending_.Finish());
    const NewCheckpoint sample = {.weights = SourceOf(model_->training()->state_dict),
                                  .rest = SourceOf(rest_)};
    GT_ASSIGN_OR_RETURN(has_checkpoint, ClaimFolder(model_->team(), folder, sample, claims_));
    return absl::OkStatus();
  };
  GT_RETURN_IF_ERROR(Annotate(WithState(claim), folder));
  return has_checkpoint;
}

absl::Status Trainer::Save(const std::string& folder, std::string_view position,
                           uint32_t flags) const {
  const TrainingState& training = *model_->training();
  const bool trained_only = (flags & GT_SAVE_TRAINED_ONLY) != 0 || !training.absorbed.empty();
  const auto save = [&]() -> absl::Status {
    GT_RETURN_IF_ERROR(pending_.Finish());
    GT_RETURN_IF_ERROR(CheckLoadedWhole());
    GT_ASSIGN_OR_RETURN(const int64_t updates, ReadUpdates());
    const StateDict weights = trained_only ? TrainedWeights() : training.state_dict;
    NewCheckpoint checkpoint = {updates, position, SourceOf(weights), SourceOf(rest_)};
    if (trained_only) {
      GT_ASSIGN_OR_RETURN(const BaseChecksums base, ChecksumsOfBase());
      AddBaseChecksums(base, checkpoint.rest);
    }
    GT_ASSIGN_OR_RETURN(std::unique_ptr<Saving> saving,
                        Saving::Start(model_->team(), folder, checkpoint, claims_));
    if ((flags & GT_SAVE_IN_BACKGROUND) == 0) return saving->Finish();
    pending_.Add(std::move(saving), folder);
    return Meet(model_->team(), "going on beside a save");
  };
  return Annotate(WithState(save), folder);
}

bool Trainer::is_saving() const {
  const std::scoped_lock lock(model_->state().mutex);
  return !pending_.empty();
}

absl::Status Trainer::FinishSave() const {
  return is_saving() ? WithState([&] { return pending_.Finish(); }) : absl::OkStatus();
}

StateDict Trainer::TrainedWeights() const {
  StateDict dict = model_->training()->state_dict;
  std::erase_if(dict.entries, [&](const StateDict::Entry& entry) {
    return !model_->training()->trained.contains(entry.node);
  });
  return dict;
}

absl::StatusOr<BaseChecksums> Trainer::ChecksumsOfBase() const {
  const TrainingState& training = *model_->training();
  const TensorSource source = SourceOf(training.base);
  BaseChecksums checksums;
  for (size_t i = 0; i < source.tensors.size(); ++i) {
    const StateDict::Entry& entry = training.base.entries[i];
    if (const auto found = training.absorbed.find(entry.node); found != training.absorbed.end()) {
      checksums.Add(entry.key, found->second, entry.type.bytes());
      continue;
    }
    GT_ASSIGN_OR_RETURN(const Block block, source.fetch(i));
    checksums.Add(entry.key,
                  absl::ComputeCrc32c({reinterpret_cast<const char*>(block.data()), block.size}),
                  block.size);
  }
  return checksums;
}

// A copy of the whole state to fall back on would double the memory that training needs.
absl::Status Trainer::Restore(const Checkpoint& checkpoint) {
  StateDict stored;
  std::vector<std::string> cleared;
  for (const StateDict::Entry& entry : rest_.entries) {
    const bool lacking = checkpoint.version == 1 && IsNewInVersion2(entry.key) &&
                         std::ranges::count(checkpoint.rest, entry.key, &StoredTensor::name) == 0;
    lacking ? cleared.push_back(entry.node) : stored.entries.push_back(entry);
  }
  std::vector<StoredTensor> others = checkpoint.rest;
  const std::optional<StoredTensor> checksums = TakeBaseChecksums(others);
  auto weights =
      (checksums ? TrainedWeights() : model_->training()->state_dict).Match(checkpoint.weights);
  auto rest = stored.Match(others);
  GT_RETURN_IF_ERROR(checkpoint.CheckUnchanged());
  GT_RETURN_IF_ERROR(Annotate(weights.status(), "its weights are another model's"));
  GT_RETURN_IF_ERROR(Annotate(rest.status(),
                              "it comes from another kind of training, as with another optimizer "
                              "or with dropout turned on or off"));
  weights->merge(*rest);
  GT_RETURN_IF_ERROR(Meet(model_->team(), "loading a checkpoint"));
  if (checksums) {
    GT_ASSIGN_OR_RETURN(const BaseChecksums base, ChecksumsOfBase());
    GT_RETURN_IF_ERROR(CheckBase(base, *checksums));
  }
  absl::Status status;
  for (const std::string& name : cleared) status.Update(ClearBlock(BlockOf(name)));
  for (const auto& [name, tensor] : *weights) {
    const std::string_view bytes = tensor->bytes;
    status.Update(TakePiece(model_->team(), SpecOf(name), bytes, BlockOf(name)));
    EvictMappedPages(reinterpret_cast<const std::byte*>(bytes.data()), bytes.size());
  }
  status.Update(checkpoint.CheckUnchanged());
  status = Meet(model_->team(), "the end of loading a checkpoint", status);
  *model_->training()->half_loaded = !status.ok();
  return status;
}

absl::StatusOr<std::string> Trainer::Load(const std::string& folder) {
  std::string position;
  const auto load = [&]() -> absl::Status {
    GT_RETURN_IF_ERROR(pending_.Finish());
    GT_ASSIGN_OR_RETURN(const Checkpoint checkpoint, ReadCheckpoint(model_->team(), folder));
    position = checkpoint.position;
    return Restore(checkpoint);
  };
  const absl::Status status = Cancellable([&] {
    if (model_->team() != nullptr) NoteWorkIsShared();
    return WithState(load);
  });
  GT_RETURN_IF_ERROR(Annotate(status, folder));
  return position;
}

}  // namespace geartrain
