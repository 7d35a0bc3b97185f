// Keeps a command from writing over what it reads.
#ifndef TOOLS_CLI_OVERWRITES_H_
#define TOOLS_CLI_OVERWRITES_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "tools/cli/commands.h"

namespace geartrain::cli {

// Fails if an output is, by any name, an input or another output. `further_outputs` are those that
// the flags alone do not tell.
absl::Status RefuseOverwrites(const Flags& flags,
                              const std::vector<std::string>& further_outputs = {});

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_OVERWRITES_H_
