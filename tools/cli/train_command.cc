// `geartrain train`.
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "api/formats/checkpoint_names.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/batches.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/progress_bar.h"
#include "tools/cli/text.h"
#include "tools/cli/training_log.h"
#include "tools/cli/validation.h"

namespace geartrain::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr char kBestLoss[] = "best_validation_loss";

volatile std::sig_atomic_t interrupted = 0;

// Each of these signals asks for a checkpoint. A second Ctrl-C ends the process as usual, but the
// others often come twice unasked: once for the process, and once for its group.
void CatchInterrupts() {
  struct sigaction action{};
  const bool under_nohup = sigaction(SIGHUP, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
  action = {};
  action.sa_handler = [](int /*signal*/) { interrupted = 1; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  if (!under_nohup) sigaction(SIGHUP, &action, nullptr);
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  sigaction(SIGINT, &action, nullptr);
  // A write to a pipe that has closed, or to a log that is too long, fails rather than end the run.
  for (const int fatal : {SIGPIPE, SIGXFSZ}) std::signal(fatal, SIG_IGN);
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

absl::Status Both(const absl::Status& stop, const absl::Status& save) {
  if (stop.ok() || save.ok()) return stop.ok() ? save : stop;
  return {stop.code(), absl::StrCat(stop.message(), "; saving failed too: ", save.message())};
}

class Training {
 public:
  Training(const Flags& flags, Model model, Batches batches)
      : flags_(flags), model_(std::move(model)), batches_(std::move(batches)) {}

  absl::Status Run() {
    std::error_code ignored;
    const bool was_killed = std::filesystem::exists(
        std::filesystem::path(flags_.checkpoint) / checkpoint::kLock, ignored);
    GT_RETURN_IF_ERROR(batches_.UseRestIfPossible(model_));
    GT_RETURN_IF_ERROR(Resume());
    if (!flags_.validation_model.empty()) {
      GT_ASSIGN_OR_RETURN(validation_, Validation::Create(flags_, model_));
    }
    // The lines in the log are this run's if it has been here before, even without saving.
    const bool has_begun = flags_.resume && (done_ > 0 || was_killed);
    if (!flags_.log_file.empty() && Reports()) {
      GT_ASSIGN_OR_RETURN(log_, TrainingLog::Open(flags_.log_file,
                                                  has_begun ? std::optional(done_) : std::nullopt));
    }
    CatchInterrupts();
    const int64_t first = done_;
    const Clock::time_point start = Clock::now();
    absl::Status status = TakeSteps();
    const double seconds = SecondsSince(start);
    status = Both(status, TakeStatus(gt_trainer_finish_save(model_.trainer())));
    // A step that fails changes nothing, so the work before it is worth keeping. It may have failed
    // because an earlier save did.
    if (done_ != saved_ || (!status.ok() && done_ > first)) status = Both(status, Save());
    if (!status.ok()) return status;
    if (stopped_) {
      return absl::CancelledError(absl::StrCat(
          "interrupted after ", done_, " batches; --resume goes on from ", flags_.checkpoint));
    }
    if (!Reports()) return absl::OkStatus();
    GT_ASSIGN_OR_RETURN(const Json description, model_.DescribeTrainer());
    Json report = {{"batches", done_},    {"updates", description.at("updates")},
                   {"skipped", skipped_}, {"loss", done_ > first ? Json(last_.loss) : Json()},
                   {"seconds", seconds},  {"checkpoint", flags_.checkpoint}};
    if (validation_loss_) {
      report["validation_loss"] = *validation_loss_;
      report["best_validation_loss"] = best_loss_;
      if (!flags_.json)
        PrintLine(absl::StrFormat("validation loss %.6g, and %.6g at best", *validation_loss_,
                                  best_loss_));
    }
    flags_.json ? PrintJson(report)
                : PrintLine(absl::StrCat(done_, " batches, ", Field(report, "updates"),
                                         " updates, ", skipped_, " skipped; the weights are in ",
                                         flags_.checkpoint, "/latest/model.safetensors"));
    return absl::OkStatus();
  }

 private:
  // What decides the samples of each batch.
  Json Order() const {
    Json order = {{"samples", batches_.samples()},
                  {"batch_size", batches_.size()},
                  {"seed", flags_.in_order ? Json() : Json(flags_.training_seed.value_or(0))}};
    if (batches_.uses_rest()) order["short_batch"] = true;
    return order;
  }

  // Gives whether the folder has a checkpoint.
  absl::StatusOr<bool> Claim(const std::string& folder) const {
    int32_t has_checkpoint = 0;
    GT_RETURN_IF_ERROR(
        TakeStatus(gt_trainer_claim(model_.trainer(), folder.c_str(), &has_checkpoint)));
    if (has_checkpoint == 0 || flags_.resume) return has_checkpoint != 0;
    return absl::FailedPreconditionError(
        folder + " holds a checkpoint; go on from it with --resume, or name another folder");
  }

  // The loss to beat is that of the checkpoint which would be replaced.
  absl::Status ClaimBest() {
    const std::filesystem::path folder = flags_.best_checkpoint;
    GT_ASSIGN_OR_RETURN(const bool has_checkpoint, Claim(folder));
    if (!has_checkpoint) return absl::OkStatus();
    const Json description =
        Json::parse(std::ifstream(folder / checkpoint::kLatest / checkpoint::kDescription), nullptr,
                    /*allow_exceptions=*/false);
    const Json::json_pointer loss(absl::StrCat("/position/", kBestLoss));
    if (!description.contains(loss) || !description.at(loss).is_number()) {
      return absl::FailedPreconditionError(
          flags_.best_checkpoint +
          " holds a checkpoint whose validation loss is not known; name another folder for --best");
    }
    best_loss_ = description.at(loss);
    return absl::OkStatus();
  }

  absl::Status Resume() {
    GT_ASSIGN_OR_RETURN(const bool has_checkpoint, Claim(flags_.checkpoint));
    if (!flags_.best_checkpoint.empty()) GT_RETURN_IF_ERROR(ClaimBest());
    if (!has_checkpoint) return absl::OkStatus();
    GT_ASSIGN_OR_RETURN(Json position, FetchReport({}, [&](const gt_options*, char** text) {
                          return gt_trainer_load(model_.trainer(), flags_.checkpoint.c_str(), text);
                        }));
    // A run goes on with the epochs that it began with.
    if (position.is_object() && !position["order"].contains("short_batch")) batches_.LeaveOutRest();
    if (!position.is_object() || position["order"] != Order() ||
        !position["batches"].is_number_unsigned() || position["batches"].get<int64_t>() < 0) {
      return absl::FailedPreconditionError(absl::StrCat(
          flags_.checkpoint, ": its place in the data is ", position.dump(),
          ", which does not fit ", Order().dump(), "; --weights starts anew from its weights"));
    }
    saved_ = done_ = position["batches"];
    if (flags_.best_checkpoint.empty() && position[kBestLoss].is_number())
      best_loss_ = position[kBestLoss];
    // A copy may have lost `latest`, which a save brings back even if no batch is left.
    std::error_code ignored;
    const std::filesystem::path latest =
        std::filesystem::path(flags_.checkpoint) / checkpoint::kLatest;
    GT_ASSIGN_OR_RETURN(const bool lost, OnAnyRank(!std::filesystem::exists(
                                             latest / checkpoint::kWeights, ignored)));
    if (lost) saved_ = -1;
    return absl::OkStatus();
  }

  absl::Status Save(uint32_t how = 0) {
    saved_ = done_;
    if (log_) log_->Sync();
    return SaveInto(flags_.checkpoint, how);
  }

  absl::Status SaveInto(const std::string& folder, uint32_t how) const {
    Json position = {{"batches", done_}, {"order", Order()}};
    if (std::isfinite(best_loss_)) position[kBestLoss] = best_loss_;
    if (flags_.trained_only) how |= GT_SAVE_TRAINED_ONLY;
    return TakeStatus(
        gt_trainer_save_with(model_.trainer(), folder.c_str(), position.dump().c_str(), how));
  }

  // Empty unless it is due.
  absl::StatusOr<std::optional<double>> Validate(int64_t total) {
    const int64_t every = flags_.validate_every > 0 ? flags_.validate_every : batches_.per_epoch();
    if (!validation_ || (done_ % every != 0 && done_ != total)) return std::nullopt;
    const absl::StatusOr<double> loss = validation_->Loss();
    GT_ASSIGN_OR_RETURN(const bool failed, OnAnyRank(!loss.ok()));
    if (failed)
      return Annotate(loss.ok() ? absl::AbortedError("it failed on another rank") : loss.status(),
                      "validation");
    return validation_loss_ = *loss;
  }

  absl::Status KeepIfBest(double loss) {
    GT_ASSIGN_OR_RETURN(const bool is_best, OnAnyRank(loss < best_loss_));
    if (!is_best) return absl::OkStatus();
    best_loss_ = loss;
    if (flags_.best_checkpoint.empty()) return absl::OkStatus();
    return SaveInto(flags_.best_checkpoint, GT_SAVE_IN_BACKGROUND);
  }

  absl::Status TakeSteps() {
    const int64_t total = flags_.steps > 0 ? flags_.steps : flags_.epochs * batches_.per_epoch();
    ProgressBar bar("", ProgressBar::Elsewhere::kOccasionalLines);
    absl::Status mishap;
    while (done_ < total) {
      if (mishap.ok()) mishap = batches_.Read(done_);
      // A signal or a mishap with a file reaches the ranks at different steps, and all must save.
      GT_ASSIGN_OR_RETURN(stopped_, OnAnyRank(interrupted != 0 || !mishap.ok()));
      if (stopped_) break;
      const Clock::time_point start = Clock::now();
      const InputViews views(batches_.batch());
      GT_RETURN_IF_ERROR(Annotate(
          TakeStatus(gt_trainer_step(model_.trainer(), views.data(), views.size(), &last_)),
          absl::StrCat("batch ", done_ + 1)));
      const double rate = static_cast<double>(batches_.SizeOf(done_)) / SecondsSince(start);
      skipped_ += last_.outcome == GT_STEP_SKIPPED ? 1 : 0;
      ++done_;
      if (Reports()) {
        bar.Show(done_, total, absl::StrFormat("  loss %-8.4g  %.1f samples/s", last_.loss, rate));
      }
      const absl::StatusOr<std::optional<double>> validated = Validate(total);
      const std::optional<double> loss = validated.value_or(std::nullopt);
      if (log_) mishap = log_->Add(done_, (done_ - 1) / batches_.per_epoch(), last_, rate, loss);
      if (!validated.ok()) return validated.status();
      if (loss) GT_RETURN_IF_ERROR(KeepIfBest(*loss));
      if (flags_.save_every > 0 && done_ % flags_.save_every == 0)
        GT_RETURN_IF_ERROR(Save(GT_SAVE_IN_BACKGROUND));
    }
    return mishap;
  }

  const Flags& flags_;
  Model model_;
  Batches batches_;
  std::optional<TrainingLog> log_;
  std::optional<Validation> validation_;
  std::optional<double> validation_loss_;
  double best_loss_ = INFINITY;
  bool stopped_ = false;
  int64_t done_ = 0;
  int64_t saved_ = 0;
  int64_t skipped_ = 0;
  gt_training_step last_ = {.struct_size = sizeof(gt_training_step)};
};

}  // namespace

absl::Status Train(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(Model model, Model::Load(flags));
  GT_ASSIGN_OR_RETURN(const Json description, model.DescribeTrainer());
  if (!description.at("has_optimizer").get<bool>()) {
    return absl::InvalidArgumentError(
        "training needs an optimizer: give --config a file such as "
        R"({"optimizer": {"type": "adamw", "lr": 0.001}})");
  }
  GT_ASSIGN_OR_RETURN(const Json signature, model.Report(gt_model_signature));
  const Json& inputs = signature.at("inputs");
  if (inputs.empty() || inputs[0].at("example").empty())
    return absl::InvalidArgumentError(flags.model + ": its first input has no axis for the batch");
  GT_ASSIGN_OR_RETURN(Tensors data, MapInputs(flags.input_files, signature));
  const int64_t size =
      flags.batch_size > 0 ? flags.batch_size : inputs[0]["example"][0].get<int64_t>();
  const std::optional<int64_t> seed =
      flags.in_order ? std::nullopt : std::optional(flags.training_seed.value_or(0));
  const Batches::Part part = {size, description.at("batch_index"), description.at("batch_count")};
  absl::StatusOr<Batches> batches = Batches::Create(std::move(data), part, seed);
  GT_RETURN_IF_ERROR(Annotate(batches.status(), flags.input_files[0]));
  return Training(flags, std::move(model), *std::move(batches)).Run();
}

}  // namespace geartrain::cli
