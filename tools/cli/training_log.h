// The file of `train --log`, which has a line of JSON for each batch. Errors name the file.
#ifndef TOOLS_CLI_TRAINING_LOG_H_
#define TOOLS_CLI_TRAINING_LOG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "geartrain/geartrain.h"
#include "geartrain/kit/files.h"

namespace geartrain::cli {

class TrainingLog {
 public:
  // A run that resumes after a batch takes the later ones again, so their lines go.
  static absl::StatusOr<TrainingLog> Open(const std::string& path,
                                          std::optional<int64_t> resumed_after);

  absl::Status Add(int64_t batch, int64_t epoch, const gt_training_step& step,
                   double samples_per_second, std::optional<double> validation_loss);
  // Puts the lines on the disk, so that no checkpoint there is ahead of them.
  void Sync();

 private:
  TrainingLog(std::string path, OpenFile file) : path_(std::move(path)), file_(std::move(file)) {}

  absl::Status Tidy(std::optional<int64_t> resumed_after);

  std::string path_;
  OpenFile file_;
};

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_TRAINING_LOG_H_
