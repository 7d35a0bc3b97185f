// Runs a model once.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "geartrain/kit/elements.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/dtype.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/inputs.h"
#include "tools/cli/overwrites.h"
#include "tools/cli/tensor_files.h"
#include "tools/cli/text.h"
#include "tools/cli/verification.h"

namespace geartrain::cli {
namespace {

constexpr size_t kShownValues = 12;

Json ElementJson(const Tensor& tensor, size_t index) {
  const char* element = ElementAt(tensor, index);
  if (tensor.dtype == GT_BOOL) return LoadUnsigned(tensor.dtype, element) != 0;
  if (sdk::IsSigned(tensor.dtype)) return LoadSigned(tensor.dtype, element);
  if (sdk::IsUnsigned(tensor.dtype)) return LoadUnsigned(tensor.dtype, element);
  const double value = NumberAt(tensor, index);
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

std::string ElementText(const Tensor& tensor, size_t index) {
  if (sdk::IsFloat(tensor.dtype)) return absl::StrFormat("%.5g", NumberAt(tensor, index));
  return Plain(ElementJson(tensor, index));
}

std::string Statistics(const Tensor& tensor) {
  const size_t count = tensor.ElementCount();
  size_t lowest = 0, highest = 0, nans = 0;
  double sum = 0;
  for (size_t i = 0; i < count; ++i) {
    const double value = NumberAt(tensor, i);
    if (std::isnan(value)) {
      ++nans;
      continue;
    }
    // Written so that a NaN in the first place loses.
    if (!IsAtMost(tensor, lowest, i)) lowest = i;
    if (!IsAtMost(tensor, i, highest)) highest = i;
    sum += value;
  }
  return absl::StrFormat("min %s, mean %.5g, max %s at index %d%s", ElementText(tensor, lowest),
                         sum / static_cast<double>(count - nans), ElementText(tensor, highest),
                         highest, nans > 0 ? absl::StrCat(", ", nans, " NaN") : "");
}

void PrintSummary(const std::string& name, const Tensor& tensor) {
  const size_t count = tensor.ElementCount();
  std::vector<std::string> values;
  for (size_t i = 0; i < std::min(count, kShownValues); ++i) {
    values.push_back(ElementText(tensor, i));
  }
  if (count > kShownValues) values.emplace_back("...");
  PrintLine(absl::StrCat(name, ": ", TypeText(Describe(tensor))));
  PrintLine(absl::StrCat("  [", absl::StrJoin(values, ", "), "]"));
  if (count > kShownValues) PrintLine("  " + Statistics(tensor));
}

Json OutputsReport(const Tensors& outputs, bool with_values) {
  Json list = Json::array();
  for (const Tensor& tensor : outputs) {
    Json& entry = list.emplace_back(Describe(tensor));
    if (!with_values) continue;
    Json& values = entry["values"] = Json::array();
    for (size_t i = 0, count = tensor.ElementCount(); i < count; ++i) {
      values.push_back(ElementJson(tensor, i));
    }
  }
  return list;
}

// The new values of the inputs that the run has changed, under names that no output has.
Tensors ChangedInputs(const Json& signature, const Tensors& inputs, const Tensors& outputs) {
  Tensors changed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!signature.at("inputs").at(i).at("mutated").get<bool>()) continue;
    Tensor value = inputs[i];
    const auto has_name = [&](const Tensor& other) { return other.name == value.name; };
    while (std::ranges::any_of(outputs, has_name) || std::ranges::any_of(changed, has_name))
      value.name = "input_" + value.name;
    changed.push_back(std::move(value));
  }
  return changed;
}

absl::Status WriteResults(const Flags& flags, Tensors outputs, const Tensors& changed) {
  std::string_view stem = flags.output_file;
  if (changed.empty() || outputs.size() != 1 || !absl::ConsumeSuffix(&stem, ".npy")) {
    outputs.insert(outputs.end(), changed.begin(), changed.end());
    return WriteTensors(flags.output_file, outputs);
  }
  // That format holds one tensor, so each changed input gets a file beside the output's.
  std::vector<std::string> paths;
  for (const Tensor& input : changed)
    paths.push_back(absl::StrCat(stem, ".", absl::StrReplaceAll(input.name, {{"/", "_"}}), ".npy"));
  GT_RETURN_IF_ERROR(RefuseOverwrites(flags, paths));
  for (size_t i = 0; i < changed.size(); ++i)
    GT_RETURN_IF_ERROR(WriteTensors(paths[i], {changed[i]}));
  return WriteTensors(flags.output_file, outputs);
}

}  // namespace

absl::Status Run(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(const Model model, Model::Load(flags));
  GT_ASSIGN_OR_RETURN(const Tensors inputs, GatherInputs(flags, model));
  const InputViews views(inputs);
  Json report = Json::object();
  if (flags.verify) {
    GT_ASSIGN_OR_RETURN(report["verification"], Verify(flags, views));
    if (absl::Status wrong = DivergenceError(report["verification"]); !wrong.ok()) {
      if (flags.json) PrintJson(report);
      return wrong;
    }
  }
  GT_ASSIGN_OR_RETURN(const Tensors outputs, model.Run(views));
  GT_ASSIGN_OR_RETURN(const Json signature, model.Report(gt_model_signature));
  const Json& declared = signature.at("outputs");
  const Tensors changed = ChangedInputs(signature, inputs, outputs);
  const bool to_file = !flags.output_file.empty();
  if (to_file) GT_RETURN_IF_ERROR(WriteResults(flags, outputs, changed));
  if (!Reports()) return absl::OkStatus();
  if (flags.json) {
    report["outputs"] = OutputsReport(outputs, /*with_values=*/!to_file);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (declared.at(i).contains("label"))
        report["outputs"][i]["label"] = declared.at(i).at("label");
    }
    if (!changed.empty()) report["changed_inputs"] = OutputsReport(changed, !to_file);
    PrintJson(report);
  } else if (!to_file) {
    for (size_t i = 0; i < outputs.size(); ++i) PrintSummary(NameText(declared.at(i)), outputs[i]);
    for (const Tensor& input : changed) PrintSummary(input.name, input);
    if (flags.verify) PrintLine(AgreementText(report["verification"]));
  }
  return absl::OkStatus();
}

}  // namespace geartrain::cli
