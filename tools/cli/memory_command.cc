// The command that reports a model's memory.
#include <algorithm>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/files.h"
#include "tools/cli/overwrites.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

using Profile = std::unique_ptr<gt_memory_profile, decltype(&gt_memory_free)>;

absl::StatusOr<Profile> GetProfile(const Flags& flags) {
  gt_memory_profile* profile = nullptr;
  const bool recorded = flags.model.ends_with(".pb");
  if (recorded && !flags.shapes.empty())
    return absl::InvalidArgumentError("--shape needs a model, not a profile");
  if (recorded && !flags.program.empty())
    return absl::InvalidArgumentError("--program needs a model, not a profile");
  const std::string shapes =
      Json(flags.shapes).dump(-1, ' ', false, Json::error_handler_t::replace);
  GT_RETURN_IF_ERROR(CallWithOptions(flags, [&](const gt_options* options) {
    return recorded ? gt_memory_read(flags.model.c_str(), &profile)
                    : gt_memory_plan(flags.model.c_str(), options, shapes.c_str(), &profile);
  }));
  return Profile(profile, &gt_memory_free);
}

absl::StatusOr<std::string> Format(const Profile& profile, gt_memory_format format) {
  char* bytes = nullptr;
  size_t size = 0;
  GT_RETURN_IF_ERROR(TakeStatus(gt_memory_write(profile.get(), format, &bytes, &size)));
  const absl::Cleanup deleter = [bytes] { gt_text_free(bytes); };
  return std::string(bytes, size);
}

absl::Status Save(const Profile& profile, gt_memory_format format, const std::string& path) {
  GT_ASSIGN_OR_RETURN(const std::string bytes, Format(profile, format));
  return Annotate(WriteFile(path, {bytes}), path);
}

std::string Size(const Json& bytes) { return bytes.is_null() ? "-" : FormatBytes(bytes); }

void PrintPeak(const Json& plan, size_t top) {
  const Json& peak = plan.at("peak");
  const Json& step = plan.at("steps").at(peak.at("step").get<size_t>());
  PrintLine(absl::StrCat("\nPeak of ", Field(plan, "label"), ": ", Field(peak, "bytes"),
                         " bytes at step ", Field(peak, "step"), " of ", plan.at("steps").size(),
                         ", ", Field(step, "op"), " ", Field(step, "name"),
                         Field(step, "module").empty() ? "" : " in ", Field(step, "module")));
  std::vector<Row> rows;
  for (const auto& [category, bytes] : peak.at("categories").items())
    rows.push_back({Size(bytes), category});
  PrintTable("By category", "rl", rows);
  rows.clear();
  for (const Json& place : peak.at("tensors")) {
    if (top > 0 && rows.size() == top) break;
    const Json& tensor = plan.at("tensors").at(place.get<size_t>());
    rows.push_back({Size(tensor.at("bytes")), Field(tensor, "category"), Field(tensor, "shape"),
                    Field(tensor, "name"), Field(tensor, "module")});
  }
  PrintTable("Largest live tensors", "rllll", rows);
}

void PrintMemory(const Flags& flags, const Json& report) {
  const std::string device = Field(report, "device");
  const Json& capacity = report.at("capacity_bytes");
  PrintLine(absl::StrCat(
      flags.model, device.empty() ? "" : " on ", device,
      report.at("rank_count") > 1
          ? absl::StrCat(", rank ", Field(report, "rank"), " of ", Field(report, "rank_count"))
          : "",
      capacity > 0 ? ", capacity " + Size(capacity) : ""));
  const Json& plans = report.at("plans");
  std::vector<Row> rows = {{"weights", "arena", "lower bound", "results", "total", "plan"}};
  for (const Json& plan : plans) {
    Row& row = rows.emplace_back();
    for (const char* key :
         {"weights_bytes", "arena_bytes", "lower_bound_bytes", "results_bytes", "total_bytes"})
      row.push_back(Size(plan.at(key)));
    row.push_back(Field(plan, "label"));
    if (capacity > 0 && plan.at("total_bytes") > capacity) row.back() += " (does not fit)";
    if (plan.at("uncounted_tensors") > 0)
      absl::StrAppend(&row.back(), " (", Field(plan, "uncounted_tensors"),
                      " tensors have no valid lifetime)");
  }
  PrintTable("Plans", "rrrrrl", rows);
  rows.clear();
  for (const Json& plan : plans) {
    for (const auto& [op, bytes] : plan.at("bytes_sent").items())
      rows.push_back({Size(bytes), op, Field(plan, "label")});
  }
  PrintTable("Sent in each call", "rll", rows);
  PrintPeak(*std::max_element(plans.begin(), plans.end(),
                              [](const Json& a, const Json& b) {
                                return a.at("total_bytes") < b.at("total_bytes");
                              }),
            flags.top);
}

}  // namespace

absl::Status Memory(const Flags& flags) {
  if (flags.search) return Search(flags);
  GT_ASSIGN_OR_RETURN(const Profile profile, GetProfile(flags));
  GT_ASSIGN_OR_RETURN(const std::string text, Format(profile, GT_MEMORY_JSON));
  const Json report = Json::parse(text);
  const std::string profile_file =
      absl::StrCat(flags.profile_folder, "/memory_usage_", Field(report, "rank"), ".pb");
  if (!flags.profile_folder.empty()) GT_RETURN_IF_ERROR(RefuseOverwrites(flags, {profile_file}));
  if (!flags.html_file.empty()) GT_RETURN_IF_ERROR(Save(profile, GT_MEMORY_HTML, flags.html_file));
  if (!flags.profile_folder.empty()) {
    std::error_code ignored;  // Writing the file reports it.
    std::filesystem::create_directories(flags.profile_folder, ignored);
    GT_RETURN_IF_ERROR(Save(profile, GT_MEMORY_MINDSPORE, profile_file));
  }
  flags.json ? PrintJson(report) : PrintMemory(flags, report);
  return absl::OkStatus();
}

}  // namespace geartrain::cli
