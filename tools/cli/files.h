// Whole-file input and output. Errors do not name the path; the caller adds it.
#ifndef TOOLS_CLI_FILES_H_
#define TOOLS_CLI_FILES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace geartrain::cli {

// Reads a file, or up to 1 GiB from a pipe or device.
absl::StatusOr<std::string> ReadFile(const std::string& path);

// Writes the pieces one after the other. A regular file is replaced whole or not at all, a link is
// followed, and a pipe, a device or this process's standard output is written to.
absl::Status WriteFile(const std::string& path, const std::vector<std::string_view>& pieces);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_FILES_H_
