#include "core/base/logging.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "absl/strings/match.h"
#include "core/base/placement.h"

namespace geartrain {
namespace {

constexpr std::string_view kLevelNames[] = {"debug", "info", "warning", "error"};

gt_log_level Threshold() {
  const char* setting = std::getenv("GEARTRAIN_LOG");
  if (setting == nullptr || *setting == '\0') return GT_LOG_WARNING;
  for (gt_log_level level = GT_LOG_DEBUG; level <= GT_LOG_ERROR; ++level) {
    if (absl::EqualsIgnoreCase(setting, kLevelNames[level])) return level;
  }
  static std::atomic_flag warned;
  if (!warned.test_and_set()) {
    Log(GT_LOG_WARNING, __FILE__, __LINE__,
        absl::StrCat("GEARTRAIN_LOG is '", setting, "'; use debug, info, warning or error"));
  }
  return GT_LOG_WARNING;
}

}  // namespace

bool LogEnabled(gt_log_level level) { return level >= Threshold(); }

bool Rank0LogEnabled(gt_log_level level) {
  return LogEnabled(level) && (level >= GT_LOG_ERROR || Placement().rank == 0);
}

void Log(gt_log_level level, std::string_view file, int line, std::string_view message) {
  level = std::clamp<gt_log_level>(level, GT_LOG_DEBUG, GT_LOG_ERROR);
  const gt_placement place = Placement();
  const std::string rank =
      place.rank > 0 || place.rank_count > 1 ? absl::StrCat(" rank ", place.rank) : "";
  // One write, so that lines from several threads do not mix.
  const std::string text = absl::StrCat("[geartrain ", kLevelNames[level], rank, " ", file, ":",
                                        line, "] ", message, "\n");
  std::fwrite(text.data(), 1, text.size(), stderr);
}

}  // namespace geartrain
