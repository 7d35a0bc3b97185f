#include "tools/cli/verification.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

std::string Culprit(const Json& divergence) {
  if (const std::string pass = Field(divergence, "pass"); !pass.empty()) {
    return absl::StrCat("the pass '", pass, "'; --disable-pass leaves it out");
  }
  if (const std::string backend = Field(divergence, "backend"); !backend.empty()) {
    return absl::StrCat("the kernel '", Field(divergence, "kernel"), "' of the back end '", backend,
                        "'");
  }
  return "no one pass or kernel; rounding errors may add up, or break a tie";
}

}  // namespace

absl::StatusOr<Json> Verify(const Flags& flags, const InputViews& inputs) {
  return FetchReport(flags, [&](const gt_options* options, char** text) {
    return gt_verify(flags.model.c_str(), options, inputs.data(), inputs.size(), flags.tolerance,
                     text);
  });
}

absl::Status DivergenceError(const Json& report) {
  const Json& divergence = report.at("divergence");
  if (divergence.is_null()) return absl::OkStatus();
  std::string message = absl::StrCat("the model differs from the reference by more than ",
                                     report.at("tolerance").get<double>());
  const auto append = [&](std::string_view label, const std::string& text) {
    if (!text.empty()) absl::StrAppend(&message, "\n  ", label, text);
  };
  append("result  ", Field(divergence, "symptom"));
  append("cause   ", Culprit(divergence));
  append("fault   ", Field(divergence, "detail"));
  append("op      ", Field(divergence, "op"));
  append("node    ", Field(divergence, "name"));
  append("module  ", Field(divergence, "module"));
  append("source  ", Field(divergence, "line"));
  return absl::InternalError(message);
}

std::string AgreementText(const Json& report) {
  return absl::StrCat("The reference agrees to within ", report.at("tolerance").get<double>(), ".");
}

}  // namespace geartrain::cli
