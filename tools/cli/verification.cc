#include "tools/cli/verification.h"

#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "geartrain/kit/elements.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/dtype.h"
#include "tools/cli/inputs.h"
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

std::string ErrorText(const Json& result) {
  const bool is_float = sdk::IsFloat(DtypeNamed(Field(result, "dtype")));
  // JSON has no infinity.
  if (result.at("error").is_null()) return "unbounded: NaN, infinity or all zeros in only one";
  return absl::StrFormat("%.3g%% of its %s", 100 * result.at("error").get<double>(),
                         is_float ? "norm" : "elements");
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
  if (report.at("rounds").get<bool>()) {
    return "Each pass and kernel agrees with the reference, but for the rounding that the model "
           "asks for. `geartrain check --inputs` measures that.";
  }
  return absl::StrCat("The reference agrees to within ", report.at("tolerance").get<double>(), ".");
}

absl::StatusOr<Json> MeasureAccuracy(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(const Json signature, FetchReport(flags, [&](auto* options, char** text) {
                        return gt_inspect(flags.model.c_str(), options, text);
                      }));
  GT_ASSIGN_OR_RETURN(const Tensors tensors, GatherInputs(flags, signature));
  const InputViews inputs(tensors);
  return FetchReport(flags, [&](const gt_options* options, char** text) {
    return gt_accuracy(flags.model.c_str(), options, inputs.data(), inputs.size(), text);
  });
}

void PrintAccuracy(const Json& report) {
  if (report.at("passes").empty()) {
    PrintLine("\nThe configuration rounds nothing in this file, so there is no error to measure.");
    return;
  }
  std::vector<Row> results;
  for (const Json& result : report.at("results"))
    results.push_back({NameText(result), TypeText(result), ErrorText(result)});
  PrintTable("Error against the model without " + Joined(report.at("passes")), "lll", results);
  std::vector<Row> layers;
  for (const Json& layer : report.at("layers")) {
    layers.push_back({absl::StrFormat("%.0f%%", 100 * layer.at("share").get<double>()),
                      Field(layer, "module"), Field(layer, "name"), Field(layer, "line")});
  }
  PrintTable("Largest shares of the squared error", "rlll", layers);
}

}  // namespace geartrain::cli
