// `run --verify` and `check --inputs`: the API's reports, and their words for people.
#ifndef TOOLS_CLI_VERIFICATION_H_
#define TOOLS_CLI_VERIFICATION_H_

#include <string>

#include "absl/status/statusor.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"

namespace geartrain::cli {

absl::StatusOr<Json> Verify(const Flags& flags, const InputViews& inputs);

// OK if the report has no divergence.
absl::Status DivergenceError(const Json& report);
std::string AgreementText(const Json& report);

absl::StatusOr<Json> MeasureAccuracy(const Flags& flags);
void PrintAccuracy(const Json& report);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_VERIFICATION_H_
