// Logging to stderr, filtered by GEARTRAIN_LOG. Abseil's logging is left to the host program.
#ifndef CORE_BASE_LOGGING_H_
#define CORE_BASE_LOGGING_H_

#include <chrono>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "geartrain/types.h"

#define GT_LOG_IF(enabled, level, ...)                                                          \
  do {                                                                                          \
    if (enabled(level)) ::geartrain::Log(level, __FILE__, __LINE__, absl::StrCat(__VA_ARGS__)); \
  } while (false)
#define GT_LOG(level, ...) GT_LOG_IF(::geartrain::LogEnabled, GT_LOG_##level, __VA_ARGS__)
// For what every rank would say alike.
#define GT_LOG_RANK0(level, ...) \
  GT_LOG_IF(::geartrain::Rank0LogEnabled, GT_LOG_##level, __VA_ARGS__)

namespace geartrain {

bool LogEnabled(gt_log_level level);
// Errors print on every rank.
bool Rank0LogEnabled(gt_log_level level);
void Log(gt_log_level level, std::string_view file, int line, std::string_view message);

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  double milliseconds() const { return seconds() * 1e3; }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

}  // namespace geartrain

#endif  // CORE_BASE_LOGGING_H_
