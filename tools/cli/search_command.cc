// `geartrain memory --search`, which lists the layouts of a training job.
#include <cmath>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

// Only the keys that differ from their defaults.
std::string ConfigText(const Json& layout) {
  std::vector<std::string> keys;
  for (const auto& [key, size] : layout.at("config").items()) {
    if (size != (key == "fsdp_degree" ? layout.at("data_ranks") : Json(1)))
      keys.push_back(absl::StrCat("\"", key, "\": ", size.dump()));
  }
  return absl::StrCat("{", absl::StrJoin(keys, ", "), "}");
}

void PrintLayouts(const std::string& title, const Json& layouts, size_t top) {
  std::vector<Row> rows = {
      {"step", "idle", "communication", "memory", "data ranks", "configuration"}};
  for (const Json& layout : layouts) {
    if (top > 0 && rows.size() > top) break;
    const double seconds = layout.at("estimated_seconds");
    const auto share = [&](const char* key) {
      return absl::StrFormat("%.0f%%", 100 * layout.at(key).get<double>() / seconds);
    };
    rows.push_back({absl::StrFormat("%.3g s", seconds), share("estimated_idle_seconds"),
                    share("estimated_communication_seconds"),
                    FormatBytes(layout.at("estimated_bytes")), Field(layout, "data_ranks"),
                    ConfigText(layout)});
  }
  PrintTable(title, "rrrrrl", rows);
}

}  // namespace

absl::Status Search(const Flags& flags) {
  Json cluster = Json::object();
  for (const auto& [key, number] : flags.cluster) {
    const bool is_count = number == std::trunc(number) && number < 1e18;
    cluster[key] = is_count ? Json(static_cast<uint64_t>(number)) : Json(number);
  }
  const std::string shapes =
      Json(flags.shapes).dump(-1, ' ', false, Json::error_handler_t::replace);
  char* text = nullptr;
  const absl::Cleanup deleter = [&] { gt_text_free(text); };
  GT_RETURN_IF_ERROR(CallWithOptions(flags, [&](const gt_options* options) {
    return gt_layouts_search(flags.model.c_str(), options, shapes.c_str(), cluster.dump().c_str(),
                             &text);
  }));
  const Json report = Json::parse(text);
  const Json& layouts = report.at("layouts");
  const Json& too_large = report.at("too_large");
  if (flags.json) {
    PrintJson(report);
  } else {
    PrintLine(absl::StrCat(flags.model, " on ", Field(report, "rank_count"),
                           " ranks with a batch of ", Field(report, "batch_size"), ": ",
                           layouts.size(), " of ", layouts.size() + too_large.size(),
                           " layouts fit"));
    for (const Json& obstacle : report.at("obstacles"))
      PrintLine("Left out: " + obstacle.get<std::string>());
    if (!layouts.empty()) PrintLayouts("Estimates, fastest first", layouts, flags.top);
    if (layouts.empty() && !too_large.empty())
      PrintLayouts("Estimates, smallest first", too_large, flags.top);
  }
  if (!layouts.empty()) return absl::OkStatus();
  return absl::ResourceExhaustedError(too_large.empty()
                                          ? "no layout divides this batch; see --batch-size"
                                          : "no layout fits; try recompute, or more ranks");
}

}  // namespace geartrain::cli
