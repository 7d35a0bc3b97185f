// Shows on standard error how far a long job has come.
#ifndef TOOLS_CLI_PROGRESS_BAR_H_
#define TOOLS_CLI_PROGRESS_BAR_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

namespace geartrain::cli {

// A terminal gets one line, which is redrawn.
class ProgressBar {
 public:
  // What a file or pipe gets.
  enum class Elsewhere : uint8_t { kNothing, kOccasionalLines };

  // The label goes ahead of the bar, and must outlive it.
  ProgressBar(std::string_view label, Elsewhere elsewhere);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  // Ends the line of a job that stopped early.
  ~ProgressBar();

  // The note follows the count. Calls in quick succession are skipped, except the last.
  void Show(int64_t done, int64_t total, std::string_view note = "");

 private:
  using Clock = std::chrono::steady_clock;

  std::string_view label_;
  Elsewhere elsewhere_;
  bool on_terminal_;
  bool line_is_open_ = false;
  std::optional<Clock::time_point> last_shown_;
};

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_PROGRESS_BAR_H_
