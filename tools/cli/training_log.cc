#include "tools/cli/training_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <memory>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "geartrain/kit/status_macros.h"
#include "nlohmann/json.hpp"

namespace geartrain::cli {
namespace {

constexpr std::string_view kLineStart = R"({"batch":)";

// Empty for a line that someone else wrote.
std::optional<int64_t> BatchOfLine(std::string_view line) {
  int64_t batch = 0;
  if (absl::ConsumePrefix(&line, kLineStart) &&
      absl::SimpleAtoi(line.substr(0, line.find(R"(,"epoch":)")), &batch)) {
    return batch;
  }
  return std::nullopt;
}

bool IsTornLine(std::string_view line) {
  return !line.ends_with('\n') && !line.ends_with('}') &&
         (line.starts_with(kLineStart) || kLineStart.starts_with(line));
}

// The log keeps this many bytes, and then gets this text.
struct Rewind {
  size_t bytes;
  std::string others;
};

Rewind RewindTo(std::string_view log, int64_t last_batch) {
  size_t kept = log.size();
  std::vector<std::string_view> others;
  size_t others_after_cut = 0;
  for (std::string_view rest = log; !rest.empty();) {
    const std::string_view line = rest.substr(rest.substr(0, rest.size() - 1).rfind('\n') + 1);
    rest.remove_suffix(line.size());
    const bool torn = IsTornLine(line);
    const std::optional<int64_t> batch = torn ? std::nullopt : BatchOfLine(line);
    if (batch && *batch <= last_batch) break;
    if (!batch && !torn) {
      others.push_back(line);
      continue;
    }
    kept = rest.size();
    others_after_cut = others.size();
    if (batch == 1) break;  // What precedes is another run's.
  }
  Rewind rewind = {kept};
  while (others_after_cut > 0) rewind.others += others[--others_after_cut];
  return rewind;
}

}  // namespace

absl::StatusOr<TrainingLog> TrainingLog::Open(const std::string& path,
                                              std::optional<int64_t> resumed_after) {
  absl::StatusOr<OpenFile> file = OpenFile::Open(path, O_WRONLY | O_CREAT | O_APPEND);
  GT_RETURN_IF_ERROR(Annotate(file.status(), path));
  TrainingLog log(path, *std::move(file));
  GT_RETURN_IF_ERROR(Annotate(log.Tidy(resumed_after), path));
  return log;
}

absl::Status TrainingLog::Tidy(std::optional<int64_t> resumed_after) {
  if (!S_ISREG(file_.info().st_mode) || file_.info().st_size == 0) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const std::shared_ptr<MappedFile> mapped, MappedFile::Open(path_));
  const std::string_view text = mapped->bytes();
  Rewind rewind = resumed_after ? RewindTo(text, *resumed_after) : Rewind{text.size()};
  const std::string_view end = rewind.others.empty() ? text.substr(0, rewind.bytes) : rewind.others;
  if (!end.empty() && !end.ends_with('\n')) rewind.others += '\n';
  // Someone else may write to a log, which matters only to a cut.
  if (rewind.bytes < text.size()) {
    GT_RETURN_IF_ERROR(mapped->CheckUnchanged());
    if (ftruncate(file_.descriptor(), static_cast<off_t>(rewind.bytes)) != 0) return WriteError();
  }
  return WritePieces(file_.descriptor(), {rewind.others});
}

absl::Status TrainingLog::Add(int64_t batch, int64_t epoch, const gt_training_step& step,
                              double samples_per_second, std::optional<double> validation_loss) {
  nlohmann::ordered_json line = {{"batch", batch},
                                 {"epoch", epoch},
                                 {"loss", step.loss},
                                 {"gradient_norm", step.gradient_norm},
                                 {"lr", step.learning_rate},
                                 {"updates", step.updates},
                                 {"skipped", step.outcome == GT_STEP_SKIPPED},
                                 {"samples_per_second", samples_per_second}};
  if (validation_loss) line["validation_loss"] = *validation_loss;
  return Annotate(WritePieces(file_.descriptor(), {line.dump() + "\n"}), path_);
}

// A pipe cannot be synced, and a log that fails is no reason not to save.
void TrainingLog::Sync() { fdatasync(file_.descriptor()); }

}  // namespace geartrain::cli
