#include "core/train/trainer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <mutex>
#include <set>
#include <utility>

#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/runtime/tensor.h"
#include "core/train/checkpoint.h"

// The outputs and the states that are named here are agreed with the passes; see docs/training.md.
namespace geartrain {
namespace {

enum Output : uint8_t { kLoss, kGradientNorm, kLearningRate, kUpdates, kOutcome, kOutputCount };

constexpr char kUpdatesState[] = "training/updates";
constexpr char kRateState[] = "training/lr";

}  // namespace

absl::StatusOr<Trainer> Trainer::Create(std::shared_ptr<Model> loaded) {
  Trainer trainer(std::move(loaded));
  const Model& model = trainer.model();
  const std::vector<Type>& outputs = model.signature().outputs();
  GT_REQUIRE(model.config().has_optimizer ? outputs == std::vector(kOutputCount, Type{GT_F64, {}})
                                          : outputs.size() == 1 + model.gradients().size(),
             "the passes did not leave the outputs of a training step");
  std::set<std::string_view> weights;
  for (const StateDict::Entry& entry : model.state_dict().entries) weights.insert(entry.node);
  for (const StateSpec& spec : model.state_specs()) {
    GT_REQUIRE(trainer.places_.emplace(spec.name, trainer.places_.size()).second,
               "two states are named '", spec.name, "'");
    if (!weights.contains(spec.name))
      trainer.rest_.entries.push_back({spec.name, spec.name, spec.type});
  }
  for (const StateDict::Entry& entry : model.state_dict().entries) {
    GT_REQUIRE(trainer.Find(entry.node, entry.type), "a pass changed the weight '", entry.key, "'");
  }
  return trainer;
}

std::byte* Trainer::Find(std::string_view name, const Type& type) const {
  const auto place = places_.find(name);
  const bool found = place != places_.end() && model_->state_specs()[place->second].type == type;
  return found ? model_->state().blocks[place->second].data() : nullptr;
}

int64_t Trainer::ReadUpdates() const {
  int64_t count = 0;
  if (const std::byte* bytes = Find(kUpdatesState, {GT_I64, {}}))
    std::memcpy(&count, bytes, sizeof(count));
  return count;
}

int64_t Trainer::updates() const {
  const std::scoped_lock lock(model_->state().mutex);
  return ReadUpdates();
}

absl::StatusOr<gt_training_step> Trainer::Step(absl::Span<const gt_tensor> inputs) {
  GT_REQUIRE(model_->config().has_optimizer,
             "a step needs an optimizer in the configuration; without one, ask for the gradients");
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
    GT_LOG(WARNING, "skipped update ", step.updates + 1,
           ", since a loss or gradient is not finite (loss ", step.loss, ", gradient norm ",
           step.gradient_norm, ")");
  }
  return step;
}

absl::Status Trainer::Gradients(absl::Span<const gt_tensor> inputs, absl::Span<gt_tensor> outputs) {
  GT_REQUIRE(!model_->config().has_optimizer,
             "the optimizer consumes the gradients; leave it out of the configuration to get them");
  return model_->Run(model_->state(), inputs, outputs);
}

absl::Status Trainer::SetLearningRate(std::optional<int32_t> group, double rate) {
  GT_REQUIRE(model_->config().has_optimizer, "there is no optimizer in the configuration");
  GT_REQUIRE(!(rate < 0) && !std::isinf(rate),
             "a learning rate must be finite and not negative, but this one is ", rate);
  std::byte* bytes = Find(group ? absl::StrCat(kRateState, "/", *group) : kRateState, {GT_F64, {}});
  GT_REQUIRE(bytes != nullptr, "the optimizer has no group ", group.value_or(-1));
  const std::scoped_lock lock(model_->state().mutex);
  std::memcpy(bytes, &rate, sizeof(rate));
  return absl::OkStatus();
}

absl::StatusOr<const StateDict::Entry*> Trainer::FindWeight(std::string_view key) const {
  const std::vector<StateDict::Entry>& entries = model_->state_dict().entries;
  const auto found = std::ranges::find(entries, key, &StateDict::Entry::key);
  if (found != entries.end()) return &*found;
  std::vector<std::string> keys(entries.size());
  std::ranges::transform(entries, keys.begin(), &StateDict::Entry::key);
  return absl::NotFoundError(
      absl::StrCat("the model has no weight '", key, "'", SuggestNearest(key, keys)));
}

absl::StatusOr<gt_tensor> Trainer::GetWeight(std::string_view key) const {
  GT_ASSIGN_OR_RETURN(const StateDict::Entry* weight, FindWeight(key));
  gt_tensor copy = {};
  if (!AllocateResult(weight->type, copy)) return OutOfMemoryError(weight->type.bytes());
  const std::scoped_lock lock(model_->state().mutex);
  std::memcpy(copy.data, Find(weight->node, weight->type), weight->type.bytes());
  return copy;
}

absl::Status Trainer::SetWeight(std::string_view key, const gt_tensor& value) {
  GT_ASSIGN_OR_RETURN(const StateDict::Entry* weight, FindWeight(key));
  GT_RETURN_IF_ERROR(Annotate(CheckTensor(value), absl::StrCat("weight '", key, "'")));
  GT_REQUIRE(TypeOf(value) == weight->type, "weight '", key, "' is ", weight->type.text(), ", not ",
             TypeOf(value).text());
  const std::scoped_lock lock(model_->state().mutex);
  if (!IsEmpty(value)) CopyToPacked(value, Find(weight->node, weight->type));
  return absl::OkStatus();
}

std::vector<StoredTensor> Trainer::Views(const StateDict& dict) const {
  std::vector<StoredTensor> tensors;
  tensors.reserve(dict.entries.size());
  for (const auto& [key, node, type] : dict.entries) {
    tensors.push_back({key,
                       type.dtype,
                       {type.shape.begin(), type.shape.end()},
                       {reinterpret_cast<const char*>(Find(node, type)), type.bytes()}});
  }
  return tensors;
}

absl::Status Trainer::Save(const std::string& folder, std::string_view position) const {
  const std::scoped_lock lock(model_->state().mutex);
  const Checkpoint checkpoint = {.updates = ReadUpdates(),
                                 .position = std::string(position),
                                 .weights = Views(model_->state_dict()),
                                 .rest = Views(rest_)};
  return Annotate(WriteCheckpoint(folder, checkpoint), folder);
}

absl::StatusOr<std::string> Trainer::Load(const std::string& folder) {
  const absl::StatusOr<Checkpoint> checkpoint = ReadCheckpoint(folder);
  GT_RETURN_IF_ERROR(Annotate(checkpoint.status(), folder));
  auto weights = model_->state_dict().Match(checkpoint->weights);
  GT_RETURN_IF_ERROR(Annotate(weights.status(), folder + ": its weights are another model's"));
  auto rest = rest_.Match(checkpoint->rest);
  GT_RETURN_IF_ERROR(Annotate(rest.status(), folder + ": it comes from another kind of training"));
  weights->merge(*rest);
  const std::scoped_lock lock(model_->state().mutex);
  for (const auto& [name, tensor] : *weights) {
    auto* state = reinterpret_cast<char*>(model_->state().blocks[places_.at(name)].data());
    std::ranges::copy(tensor->bytes, state);
  }
  return checkpoint->position;
}

}  // namespace geartrain
