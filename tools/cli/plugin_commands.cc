// The commands for the authors of passes and back ends.
#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/files.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

constexpr size_t kShownFailures = 20;

void PrintIr(std::string_view title, const Json& ir) {
  PrintLine(absl::StrCat("// ", title, "\n", ir.get_ref<const std::string&>()));
}

void PrintOptimization(const Flags& flags, const Json& report) {
  if (flags.print == "both" || flags.print == "each") PrintIr("Before", report.at("before"));
  std::vector<Row> rows = {{"pass", "stage", "time", "nodes"}};
  for (const Json& pass : report.at("passes")) {
    if (pass.contains("ir")) PrintIr("After " + Field(pass, "name"), pass.at("ir"));
    rows.push_back({Field(pass, "name"), Field(pass, "stage"), FormatSeconds(pass.at("seconds")),
                    pass.at("changed").get<bool>()
                        ? Field(pass, "nodes_before") + " to " + Field(pass, "nodes_after")
                        : "unchanged"});
  }
  if (flags.print == "both" || flags.print == "after") PrintIr("After", report.at("after"));
  PrintTable("Passes", "llrl", rows);
}

void PrintSelftest(const Json& report) {
  std::vector<Row> rows = Columns(report.at("ops"), {"op", "passed", "failed", "declined"});
  rows.insert(rows.begin(), {"op", "passed", "failed", "declined"});
  PrintLine(absl::StrCat("geartrain ", gt_version(), " on ", Field(report, "description")));
  PrintTable("Cases on " + Field(report, "device"), "lrrr", rows);
  const Json& failures = report.at("failures");
  for (size_t i = 0; i < std::min(failures.size(), kShownFailures); ++i) {
    PrintLine(absl::StrCat("\n", Field(failures[i], "op"), ": ", Field(failures[i], "problem"),
                           "\n", Field(failures[i], "ir")));
  }
  if (failures.size() > kShownFailures) PrintLine("--json lists the other failures.");
  PrintLine(absl::StrCat("\n", Field(report, "passed"), " passed, ", Field(report, "failed"),
                         " failed, ", Field(report, "declined"), " declined"));
}

}  // namespace

absl::Status Optimize(const Flags& flags) {
  const auto fetch = [&](uint32_t wanted) {
    return FetchReport(flags, [&](auto* options, char** text) {
      return gt_optimize_report(flags.model.c_str(), options,
                                flags.passes ? flags.passes->c_str() : nullptr, wanted, text);
    });
  };
  const bool to_file = !flags.output_file.empty();
  GT_ASSIGN_OR_RETURN(Json report, fetch((flags.print == "each" ? GT_OPTIMIZE_EACH_PASS : 0) |
                                         (flags.dot_file.empty() ? 0 : GT_OPTIMIZE_DOT) |
                                         (to_file ? GT_OPTIMIZE_ALL_CONSTANTS : 0)));
  for (const auto& [path, key] : {std::pair(flags.dot_file, "dot"), {flags.output_file, "after"}}) {
    if (path.empty()) continue;
    GT_RETURN_IF_ERROR(
        Annotate(WriteFile(path, {report.at(key).get_ref<const std::string&>()}), path));
    report[key] = "// written to " + Printable(path) + "\n";
  }
  flags.json ? PrintJson(report) : PrintOptimization(flags, report);
  return absl::OkStatus();
}

absl::Status Selftest(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(const Json report, FetchReport(flags, [&](auto* options, char** text) {
                        return gt_selftest(options, (flags.ops + "," + flags.share).c_str(), text);
                      }));
  flags.json ? PrintJson(report) : PrintSelftest(report);
  if (!report.at("failures").empty()) return absl::InternalError("");  // The report is the message.
  return report.at("passed") > 0 ? absl::OkStatus()
                                 : absl::UnimplementedError("the device ran none of the cases");
}

}  // namespace geartrain::cli
