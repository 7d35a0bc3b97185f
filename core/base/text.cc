#include "core/base/text.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <numeric>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

absl::Status LastSystemError() {
  const int error = errno;
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          std::generic_category().message(error)};
}

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

absl::StatusOr<std::string> ReadRegularFile(const std::string& path, size_t limit) {
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0) return LastSystemError();
  GT_REQUIRE(!S_ISDIR(info.st_mode), "is a directory, not a file");
  GT_REQUIRE(S_ISREG(info.st_mode), "is not a regular file; save it to one first");
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return LastSystemError();
  const absl::Cleanup closer = [file] { close(file); };

  std::string text(std::min<size_t>(info.st_size, limit), '\0');
  size_t filled = 0;
  while (filled < text.size()) {
    const ssize_t count = read(file, text.data() + filled, text.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return LastSystemError();
    filled += std::max<ssize_t>(count, 0);
  }
  text.resize(filled);
  return text;
}

std::string_view StripByteOrderMark(std::string_view text) {
  return absl::StripPrefix(text, "\xEF\xBB\xBF");
}

bool IsIdentifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) &&
         std::ranges::all_of(text, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::string SuggestNearest(std::string_view name, const std::vector<std::string>& candidates) {
  if (candidates.empty()) return "";
  const std::string lowered = absl::AsciiStrToLower(name);
  const auto distance = [&](const std::string& candidate) {
    return EditDistance(lowered, absl::AsciiStrToLower(candidate));
  };
  const std::string& nearest = *std::ranges::min_element(candidates, {}, distance);
  if (2 * distance(nearest) <= std::max(name.size(), nearest.size()))
    return absl::StrCat("; did you mean '", nearest, "'?");
  constexpr size_t kMostListed = 20;
  if (candidates.size() > kMostListed) return "";
  return absl::StrCat("; expected one of ", absl::StrJoin(candidates, ", "));
}

}  // namespace geartrain
