// The loss of a trainer's weights on data that it does not train on.
#ifndef TOOLS_CLI_VALIDATION_H_
#define TOOLS_CLI_VALIDATION_H_

#include <utility>

#include "absl/status/statusor.h"
#include "tools/cli/api.h"
#include "tools/cli/batches.h"
#include "tools/cli/commands.h"

namespace geartrain::cli {

class Validation {
 public:
  static absl::StatusOr<Validation> Create(const Flags& flags, const Model& trainer);

  // The mean of the batches' losses, each weighed by its samples. Every rank takes all of them.
  absl::StatusOr<double> Loss();

 private:
  Validation(Model model, Batches batches)
      : model_(std::move(model)), batches_(std::move(batches)) {}

  Model model_;
  Batches batches_;
};

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_VALIDATION_H_
