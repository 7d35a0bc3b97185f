// `geartrain train`.
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "support/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/batches.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

using Clock = std::chrono::steady_clock;

volatile std::sig_atomic_t interrupted = 0;

// The first signal asks for a checkpoint, and a second one ends the process as usual.
void CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// A bar on a terminal, and a line now and then elsewhere.
class Progress {
 public:
  explicit Progress(int64_t total) : total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (on_terminal_ && shown_) std::cerr << '\n';
  }

  void Show(int64_t done, double loss, double samples_per_second) {
    constexpr int64_t kWidth = 30;
    if (shown_ && done < total_ && SecondsSince(*shown_) < (on_terminal_ ? 0.1 : 10)) return;
    shown_ = Clock::now();
    const auto filled =
        static_cast<int64_t>(kWidth * static_cast<double>(done) / static_cast<double>(total_));
    std::cerr << absl::StrFormat("%s[%-*s] %d/%d  loss %-8.4g  %.1f samples/s%s",
                                 on_terminal_ ? "\r" : "", kWidth, std::string(filled, '#'), done,
                                 total_, loss, samples_per_second, on_terminal_ ? "\033[K" : "\n");
  }

 private:
  int64_t total_;
  bool on_terminal_ = isatty(STDERR_FILENO) != 0;
  std::optional<Clock::time_point> shown_;
};

class Training {
 public:
  Training(const Flags& flags, Model model, Batches batches)
      : flags_(flags), model_(std::move(model)), batches_(std::move(batches)) {}

  absl::Status Run() {
    GT_RETURN_IF_ERROR(Resume());
    if (!flags_.log_file.empty() && Reports()) log_.open(flags_.log_file, std::ios::app);
    GT_RETURN_IF_ERROR(CheckLog());
    CatchInterrupts();
    const int64_t first = done_;
    const Clock::time_point start = Clock::now();
    absl::Status status = TakeSteps();
    const double seconds = SecondsSince(start);
    // A step that fails changes nothing, so the work before it is worth keeping.
    if (done_ > first && done_ != saved_) status.Update(Save());
    if (!status.ok()) return status;
    if (stopped_) {
      return absl::CancelledError(absl::StrCat(
          "interrupted after ", done_, " batches; --resume goes on from ", flags_.checkpoint));
    }
    if (!Reports()) return absl::OkStatus();
    GT_ASSIGN_OR_RETURN(const Json description, model_.DescribeTrainer());
    const Json report = {{"batches", done_},    {"updates", description.at("updates")},
                         {"skipped", skipped_}, {"loss", done_ > first ? Json(last_.loss) : Json()},
                         {"seconds", seconds},  {"checkpoint", flags_.checkpoint}};
    flags_.json ? PrintJson(report)
                : PrintLine(absl::StrCat(done_, " batches, ", Field(report, "updates"),
                                         " updates, ", skipped_, " skipped; the weights are in ",
                                         flags_.checkpoint, "/latest/model.safetensors"));
    return absl::OkStatus();
  }

 private:
  // What decides the samples of each batch.
  Json Order() const {
    return {{"samples", batches_.samples()},
            {"batch_size", batches_.size()},
            {"seed", flags_.in_order ? Json() : Json(flags_.training_seed.value_or(0))}};
  }

  absl::Status Resume() {
    std::error_code error;
    std::filesystem::create_directories(flags_.checkpoint, error);
    if (error || access(flags_.checkpoint.c_str(), W_OK) != 0)
      return absl::ErrnoToStatus(error ? error.value() : errno,
                                 flags_.checkpoint + ": cannot write");
    const std::filesystem::path folder = flags_.checkpoint;
    if (!std::filesystem::exists(std::filesystem::symlink_status(folder / "latest", error)) &&
        !std::filesystem::exists(folder / "checkpoint.json", error)) {
      return absl::OkStatus();
    }
    if (!flags_.resume) {
      return absl::FailedPreconditionError(
          flags_.checkpoint +
          " holds a checkpoint; go on from it with --resume, or name another folder");
    }
    GT_ASSIGN_OR_RETURN(Json position, FetchReport({}, [&](const gt_options*, char** text) {
                          return gt_trainer_load(model_.trainer(), flags_.checkpoint.c_str(), text);
                        }));
    if (!position.is_object() || position["order"] != Order() ||
        !position["batches"].is_number_unsigned() || position["batches"].get<int64_t>() < 0) {
      return absl::FailedPreconditionError(absl::StrCat(
          flags_.checkpoint, ": its place in the data is ", position.dump(),
          ", which does not fit ", Order().dump(), "; --weights starts anew from its weights"));
    }
    saved_ = done_ = position["batches"];
    return absl::OkStatus();
  }

  absl::Status Save() {
    saved_ = done_;
    const std::string position = Json{{"batches", done_}, {"order", Order()}}.dump();
    return TakeStatus(
        gt_trainer_save(model_.trainer(), flags_.checkpoint.c_str(), position.c_str()));
  }

  absl::Status CheckLog() const {
    return log_ ? absl::OkStatus() : absl::ErrnoToStatus(errno, flags_.log_file + ": cannot write");
  }

  absl::Status TakeSteps() {
    const int64_t total = flags_.steps > 0 ? flags_.steps : flags_.epochs * batches_.per_epoch();
    Progress progress(total);
    while (done_ < total) {
      // A signal reaches the ranks at different steps.
      GT_ASSIGN_OR_RETURN(stopped_, OnAnyRank(interrupted != 0));
      if (stopped_) break;
      const Clock::time_point start = Clock::now();
      const InputViews views(batches_.Get(done_));
      GT_RETURN_IF_ERROR(Annotate(
          TakeStatus(gt_trainer_step(model_.trainer(), views.data(), views.size(), &last_)),
          absl::StrCat("batch ", done_ + 1)));
      const double rate = static_cast<double>(batches_.size()) / SecondsSince(start);
      skipped_ += last_.outcome == GT_STEP_SKIPPED ? 1 : 0;
      ++done_;
      if (Reports()) progress.Show(done_, last_.loss, rate);
      GT_RETURN_IF_ERROR(Log(rate));
      if (flags_.save_every > 0 && done_ % flags_.save_every == 0) GT_RETURN_IF_ERROR(Save());
    }
    return absl::OkStatus();
  }

  absl::Status Log(double samples_per_second) {
    if (!log_.is_open()) return absl::OkStatus();
    const nlohmann::ordered_json line = {{"batch", done_},
                                         {"epoch", (done_ - 1) / batches_.per_epoch()},
                                         {"loss", last_.loss},
                                         {"gradient_norm", last_.gradient_norm},
                                         {"lr", last_.learning_rate},
                                         {"updates", last_.updates},
                                         {"skipped", last_.outcome == GT_STEP_SKIPPED},
                                         {"samples_per_second", samples_per_second}};
    log_ << line.dump() + "\n" << std::flush;
    return CheckLog();
  }

  const Flags& flags_;
  Model model_;
  Batches batches_;
  std::ofstream log_;
  bool stopped_ = false;
  int64_t done_ = 0;
  int64_t saved_ = 0;
  int64_t skipped_ = 0;
  gt_training_step last_ = {.struct_size = sizeof(gt_training_step)};
};

}  // namespace

absl::Status Train(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(Model model, Model::Load(flags));
  GT_ASSIGN_OR_RETURN(const Json signature, model.Report(gt_model_signature));
  const Json& inputs = signature.at("inputs");
  if (inputs.empty() || inputs[0].at("example").empty())
    return absl::InvalidArgumentError(flags.model + ": its first input has no axis for the batch");
  GT_ASSIGN_OR_RETURN(Tensors data, MapInputs(flags.input_files, signature));
  const int64_t size =
      flags.batch_size > 0 ? flags.batch_size : inputs[0]["example"][0].get<int64_t>();
  const std::optional<int64_t> seed =
      flags.in_order ? std::nullopt : std::optional(flags.training_seed.value_or(0));
  GT_ASSIGN_OR_RETURN(const Json description, model.DescribeTrainer());
  const Batches::Part part = {size, description.at("batch_index"), description.at("batch_count")};
  absl::StatusOr<Batches> batches = Batches::Create(std::move(data), part, seed);
  GT_RETURN_IF_ERROR(Annotate(batches.status(), flags.input_files[0]));
  return Training(flags, std::move(model), *std::move(batches)).Run();
}

}  // namespace geartrain::cli
