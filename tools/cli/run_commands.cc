// The commands that run a model.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "support/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/files.h"
#include "tools/cli/inputs.h"
#include "tools/cli/tensor_files.h"
#include "tools/cli/text.h"
#include "tools/cli/verification.h"

namespace geartrain::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kShownValues = 12;
// Enough for a median, however slow the model is.
constexpr size_t kMinRuns = 5;
constexpr size_t kMaxProfileRepeats = 200;
constexpr int kTracedRuns = 3;

Json Describe(const Tensor& tensor) {
  return {{"name", tensor.name}, {"dtype", gt_dtype_name(tensor.dtype)}, {"shape", tensor.shape}};
}

Json ElementJson(const Tensor& tensor, size_t index) {
  if (tensor.dtype == GT_BOOL) return IntegerAt(tensor, index) != 0;
  if (!IsFloating(tensor.dtype)) return IntegerAt(tensor, index);
  const double value = NumberAt(tensor, index);
  if (std::isfinite(value)) return value;
  return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
}

std::string ElementText(const Tensor& tensor, size_t index) {
  if (IsFloating(tensor.dtype)) return absl::StrFormat("%.5g", NumberAt(tensor, index));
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
    if (!(NumberAt(tensor, lowest) <= value)) lowest = i;
    if (!(NumberAt(tensor, highest) >= value)) highest = i;
    sum += value;
  }
  return absl::StrFormat("min %s, mean %.5g, max %s at index %d%s", ElementText(tensor, lowest),
                         sum / static_cast<double>(count - nans), ElementText(tensor, highest),
                         highest, nans > 0 ? absl::StrCat(", ", nans, " NaN") : "");
}

void PrintSummary(const Tensor& tensor) {
  const size_t count = tensor.ElementCount();
  std::vector<std::string> values;
  for (size_t i = 0; i < std::min(count, kShownValues); ++i) {
    values.push_back(ElementText(tensor, i));
  }
  if (count > kShownValues) values.emplace_back("...");
  PrintLine(absl::StrCat(tensor.name, ": ", TypeText(Describe(tensor))));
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

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

absl::StatusOr<Json> MeasureLatency(const Flags& flags, const Model& model,
                                    const InputViews& inputs) {
  for (int i = 0; i < flags.warmup; ++i) GT_RETURN_IF_ERROR(model.Run(inputs).status());
  std::vector<double> times;
  double total = 0;
  const size_t wanted = flags.runs > 0 ? flags.runs : kMinRuns;
  while (true) {
    GT_ASSIGN_OR_RETURN(const bool goes_on, OnAnyRank(times.size() < wanted ||
                                                      (flags.runs == 0 && total < flags.seconds)));
    if (!goes_on) break;
    const Clock::time_point start = Clock::now();
    GT_RETURN_IF_ERROR(model.Run(inputs).status());
    total += times.emplace_back(SecondsSince(start));
  }
  std::ranges::sort(times);
  // The nearest rank.
  const auto percentile = [&](size_t percent) {
    return times[(times.size() * percent + 99) / 100 - 1];
  };
  return Json{{"runs", times.size()},  {"mean", total / static_cast<double>(times.size())},
              {"min", times.front()},  {"p50", percentile(50)},
              {"p90", percentile(90)}, {"p99", percentile(99)},
              {"max", times.back()}};
}

double Total(const Json& items, const char* key) {
  double total = 0;
  for (const Json& item : items) total += item.at(key).get<double>();
  return total;
}

Json SlowestFirst(Json items) {
  std::ranges::stable_sort(items.get_ref<Json::array_t&>(), std::greater(),
                           [](const Json& item) { return item.at("seconds").get<double>(); });
  return items;
}

Json TotalsByKernel(const Json& steps) {
  std::map<std::pair<std::string, std::string>, Json> groups;
  for (const Json& step : steps) {
    groups[{Field(step, "backend"), Field(step, "kernel")}].push_back(step);
  }
  Json kernels = Json::array();
  for (const auto& [key, group] : groups) {
    kernels.push_back({{"backend", key.first},
                       {"kernel", key.second},
                       {"fallback", group[0].at("fallback")},
                       {"steps", group.size()},
                       {"flops", Total(group, "flops")},
                       {"bytes", Total(group, "bytes")},
                       {"seconds", Total(group, "seconds")}});
  }
  return SlowestFirst(std::move(kernels));
}

std::string GigaPerSecond(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? absl::StrFormat("%.1f", amount / seconds * 1e-9) : "-";
}

std::string Share(double part, double whole) {
  return absl::StrFormat("%.1f%%", whole > 0 ? 100 * part / whole : 0);
}

// The columns that steps and kernels have in common.
Row CostRow(const Json& item, const char* first_column, double all_seconds) {
  const double seconds = item.at("seconds");
  return {Field(item, first_column),
          Field(item, "kernel") + (item.at("fallback").get<bool>() ? " (fallback)" : ""),
          FormatSeconds(seconds),
          Share(seconds, all_seconds),
          GigaPerSecond(item.at("flops"), seconds),
          GigaPerSecond(item.at("bytes"), seconds)};
}

void PrintCosts(const Json& report, size_t top) {
  const Json& steps = report.at("steps");
  const double seconds = Total(steps, "seconds");
  std::vector<Row> rows = {{"steps", "kernel", "time", "share", "GFLOP/s", "GB/s"}};
  for (const Json& kernel : report.at("kernels")) rows.push_back(CostRow(kernel, "steps", seconds));
  PrintTable("By kernel", "rlrrrr", rows);

  const bool all = top == 0 || top >= steps.size();
  rows = {{"step", "kernel", "time", "share", "GFLOP/s", "GB/s", "result", "node", "module"}};
  for (const Json& step : all ? steps : SlowestFirst(steps)) {
    if (!all && rows.size() > top) break;
    Row& row = rows.emplace_back(CostRow(step, "index", seconds));
    row.insert(row.end(), {Field(step, "shape"), Field(step, "name"), Field(step, "module")});
  }
  PrintTable(all ? "Steps" : absl::StrCat("Slowest ", top, " of ", steps.size(), " steps"),
             "rlrrrrlll", rows);

  Json fallback = Json::array();
  for (const Json& step : steps) {
    if (step.at("fallback").get<bool>()) fallback.push_back(step);
  }
  if (fallback.empty()) return;
  PrintLine(absl::StrCat("\nNote: ", fallback.size(), " of ", steps.size(),
                         " steps run on the slow fallback back end '",
                         Field(fallback[0], "backend"), "', and take ",
                         Share(Total(fallback, "seconds"), seconds), " of the time."));
}

void PrintBench(const Flags& flags, const Json& report) {
  PrintLine(absl::StrCat(flags.model, " on ", Field(report, "device"),
                         flags.threads > 0 ? absl::StrCat(", threads: ", flags.threads) : ""));
  for (const Json& input : report.at("inputs")) {
    PrintLine(absl::StrCat("input    ", Field(input, "name"), ": ", TypeText(input)));
  }
  PrintLine("load     " + FormatSeconds(report.at("load_seconds")));
  const Json& memory = report.at("memory");
  PrintLine(absl::StrCat("memory   ", FormatBytes(memory.at("weights_bytes")), " of weights, ",
                         FormatBytes(memory.at("arena_bytes")), " of arena"));
  const Json& latency = report.at("latency");
  std::string line = "latency  ";
  for (const char* key : {"p50", "p90", "p99", "min", "max"}) {
    absl::StrAppend(&line, key, " ", FormatSeconds(latency.at(key)), ", ");
  }
  PrintLine(absl::StrCat(line, "over ", Field(latency, "runs"), " runs"));
  const double flops = Total(report.at("steps"), "flops");
  PrintLine(absl::StrFormat("work     %.3g GFLOP a run, %s GFLOP/s", flops * 1e-9,
                            GigaPerSecond(flops, latency.at("p50"))));
  PrintCosts(report, flags.top);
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
  const bool to_file = !flags.output_file.empty();
  if (to_file) GT_RETURN_IF_ERROR(WriteTensors(flags.output_file, outputs));
  if (!Reports()) return absl::OkStatus();
  if (flags.json) {
    report["outputs"] = OutputsReport(outputs, /*with_values=*/!to_file);
    PrintJson(report);
  } else if (!to_file) {
    std::ranges::for_each(outputs, PrintSummary);
    if (flags.verify) PrintLine(AgreementText(report["verification"]));
  }
  return absl::OkStatus();
}

absl::Status Bench(const Flags& flags) {
  const Clock::time_point start = Clock::now();
  GT_ASSIGN_OR_RETURN(const Model model, Model::Load(flags));
  Json report = {{"load_seconds", SecondsSince(start)}, {"inputs", Json::array()}};
  GT_ASSIGN_OR_RETURN(const Tensors inputs, GatherInputs(flags, model));
  for (const Tensor& input : inputs) report["inputs"].push_back(Describe(input));

  const InputViews views(inputs);
  GT_ASSIGN_OR_RETURN(report["latency"], MeasureLatency(flags, model, views));
  const size_t repeats = std::min(report["latency"]["runs"].get<size_t>(), kMaxProfileRepeats);
  GT_ASSIGN_OR_RETURN(const Json profile, model.Profile(views, static_cast<int>(repeats)));
  report["steps"] = profile.at("steps");
  report["kernels"] = TotalsByKernel(profile.at("steps"));
  if (!flags.trace_file.empty()) {
    GT_ASSIGN_OR_RETURN(const std::string trace, model.Trace(views, kTracedRuns));
    if (Reports())
      GT_RETURN_IF_ERROR(Annotate(WriteFile(flags.trace_file, {trace}), flags.trace_file));
  }
  if (!Reports()) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(report["memory"], model.Report(gt_model_memory));
  GT_ASSIGN_OR_RETURN(const Json stats, model.Report(gt_model_stats));
  report["device"] = stats.at("device");
  report["threads"] = stats.at("threads");

  flags.json ? PrintJson(report) : PrintBench(flags, report);
  return absl::OkStatus();
}

}  // namespace geartrain::cli
