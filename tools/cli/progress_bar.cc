#include "tools/cli/progress_bar.h"

#include <unistd.h>

#include <iostream>
#include <string>

#include "absl/strings/str_format.h"

namespace geartrain::cli {

ProgressBar::ProgressBar(std::string_view label, Elsewhere elsewhere)
    : label_(label), elsewhere_(elsewhere), on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (line_is_open_) std::cerr << '\n';
}

void ProgressBar::Show(int64_t done, int64_t total, std::string_view note) {
  constexpr int kWidth = 30;
  if (!on_terminal_ && elsewhere_ == Elsewhere::kNothing) return;
  const bool finished = done >= total;
  const std::chrono::milliseconds interval(on_terminal_ ? 100 : 10'000);
  if (!finished && last_shown_ && Clock::now() - *last_shown_ < interval) return;
  last_shown_ = Clock::now();
  line_is_open_ = on_terminal_ && !finished;

  const double fraction = finished ? 1 : static_cast<double>(done) / static_cast<double>(total);
  const std::string filled(static_cast<size_t>(kWidth * fraction), '#');
  std::cerr << absl::StrFormat("%s%s[%-*s] %d/%d%s%s%s", on_terminal_ ? "\r" : "", label_, kWidth,
                               filled, done, total, note, on_terminal_ ? "\033[K" : "",
                               line_is_open_ ? "" : "\n");
}

}  // namespace geartrain::cli
