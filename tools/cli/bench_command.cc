// Times a model and its steps.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/files.h"
#include "tools/cli/inputs.h"
#include "tools/cli/overwrites.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

using Clock = std::chrono::steady_clock;

// Enough for a median, however slow the model is.
constexpr size_t kMinRuns = 5;
constexpr size_t kMaxProfileRepeats = 200;
constexpr int kTracedRuns = 3;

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

// The types that may have ceilings of their own. A kernel's name says which it multiplies in.
struct NarrowType {
  const char* name;
  const char* in_kernel_names;
  const char* ceiling;
};
constexpr NarrowType kNarrowTypes[] = {{"bfloat16", "bfloat16", "bfloat16_flops_per_second"},
                                       {"int8", "quantized", "int8_flops_per_second"}};

const char* ArithmeticCeiling(const Json& ceilings, const Json& step) {
  for (const NarrowType& type : kNarrowTypes) {
    if (absl::StrContains(Field(step, "kernel"), type.in_kernel_names) &&
        ceilings.at(type.ceiling) > 0) {
      return type.ceiling;
    }
  }
  return "flops_per_second";
}

// A step at its ceiling takes the longer of the times to compute and to move its bytes.
void AddLostTime(const Json& ceilings, Json& steps) {
  for (Json& step : steps) {
    double least = 0;
    for (const auto& [work, rate] :
         {std::pair("flops", ArithmeticCeiling(ceilings, step)), {"bytes", "bytes_per_second"}}) {
      if (ceilings.at(rate) > 0)
        least = std::max(least, step.at(work).get<double>() / ceilings.at(rate).get<double>());
    }
    step["lost_seconds"] = std::max(0.0, step.at("seconds").get<double>() - least);
  }
}

Json MostLostFirst(Json items) {
  std::ranges::stable_sort(items.get_ref<Json::array_t&>(), std::greater(),
                           [](const Json& item) { return item.at("lost_seconds").get<double>(); });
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
                       {"seconds", Total(group, "seconds")},
                       {"lost_seconds", Total(group, "lost_seconds")}});
  }
  return MostLostFirst(std::move(kernels));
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
          FormatSeconds(item.at("lost_seconds")),
          GigaPerSecond(item.at("flops"), seconds),
          GigaPerSecond(item.at("bytes"), seconds)};
}

void PrintCosts(const Json& report, size_t top) {
  const Json& steps = report.at("steps");
  const double seconds = Total(steps, "seconds");
  std::vector<Row> rows = {{"steps", "kernel", "time", "share", "lost", "GFLOP/s", "GB/s"}};
  for (const Json& kernel : report.at("kernels")) rows.push_back(CostRow(kernel, "steps", seconds));
  PrintTable("By kernel", "rlrrrrr", rows);

  const bool all = top == 0 || top >= steps.size();
  rows = {
      {"step", "kernel", "time", "share", "lost", "GFLOP/s", "GB/s", "result", "node", "module"}};
  for (const Json& step : all ? steps : MostLostFirst(steps)) {
    if (!all && rows.size() > top) break;
    Row& row = rows.emplace_back(CostRow(step, "index", seconds));
    row.insert(row.end(), {Field(step, "shape"), Field(step, "name"), Field(step, "module")});
  }
  PrintTable(all ? "Steps"
                 : absl::StrCat("Farthest from the ceiling: ", top, " of ", steps.size(), " steps"),
             "rlrrrrrlll", rows);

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

std::string CeilingsText(const Json& ceilings) {
  std::string text = GigaPerSecond(ceilings.at("flops_per_second"), 1) + " GFLOP/s in float32";
  for (const NarrowType& type : kNarrowTypes) {
    if (const double rate = ceilings.at(type.ceiling); rate > 0)
      absl::StrAppend(&text, ", ", GigaPerSecond(rate, 1), " in ", type.name);
  }
  return absl::StrCat(text, " and ", GigaPerSecond(ceilings.at("bytes_per_second"), 1), " GB/s");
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
  if (const Json& ceilings = report.at("ceilings"); ceilings.at("flops_per_second") > 0) {
    const double seconds = Total(report.at("steps"), "seconds");
    PrintLine(absl::StrCat("ceiling  ", CeilingsText(ceilings), ", of which the steps reach ",
                           Share(seconds - Total(report.at("steps"), "lost_seconds"), seconds)));
  }
  PrintCosts(report, flags.top);
}

// Each rank has its own, as in trace.rank1.json.
absl::Status WriteTrace(const Flags& flags, const std::string& trace) {
  std::filesystem::path path = flags.trace_file;
  if (!Reports()) {
    gt_placement place = {.struct_size = sizeof(place)};
    gt_ranks_placement(&place);
    path.replace_extension(absl::StrCat("rank", place.rank, path.extension().string()));
    GT_RETURN_IF_ERROR(RefuseOverwrites(flags, {path.string()}));
  }
  return Annotate(WriteFile(path, {trace}), path.string());
}

}  // namespace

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
  // Without them, all of a step's time counts as lost.
  Json unknown = {{"flops_per_second", 0}, {"bytes_per_second", 0}};
  for (const NarrowType& type : kNarrowTypes) unknown[type.ceiling] = 0;
  report["ceilings"] = model.Report(gt_model_ceilings).value_or(unknown);
  AddLostTime(report["ceilings"], report["steps"]);
  report["kernels"] = TotalsByKernel(report["steps"]);
  if (!flags.trace_file.empty()) {
    GT_ASSIGN_OR_RETURN(const std::string trace, model.Trace(views, kTracedRuns));
    GT_RETURN_IF_ERROR(WriteTrace(flags, trace));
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
