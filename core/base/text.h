// Small helpers for the text files and names that users write.
#ifndef CORE_BASE_TEXT_H_
#define CORE_BASE_TEXT_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace geartrain {

// Reads up to `limit` bytes. Anything but a regular file is an error, so this never blocks.
absl::StatusOr<std::string> ReadRegularFile(const std::string& path, size_t limit);

std::string_view StripByteOrderMark(std::string_view text);

bool IsIdentifier(std::string_view text);

// "; did you mean 'x'?" for the nearest candidate, or "" if there are none.
std::string SuggestNearest(std::string_view name, const std::vector<std::string>& candidates);

}  // namespace geartrain

#endif  // CORE_BASE_TEXT_H_
