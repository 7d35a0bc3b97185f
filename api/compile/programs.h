// Reads one or all of the programs in a file.
#ifndef API_COMPILE_PROGRAMS_H_
#define API_COMPILE_PROGRAMS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/compiler.h"

namespace geartrain {

struct NamedProgram {
  std::string name;
  Program program;
};

// The one that the key `program` chooses, with the configuration's weights.
absl::StatusOr<Program> ImportChosenProgram(const Compiler& compiler,
                                            const Environment& environment,
                                            const std::string& path);

// All of them, with the configuration's weights and with no refusal. The compiler's device is open.
absl::StatusOr<std::vector<NamedProgram>> ImportAllPrograms(const Compiler& compiler,
                                                            const std::string& path);

// Names the program in an error, unless it is the file's only one.
absl::Status InProgram(const absl::Status& status, const std::string& name, size_t program_count);

}  // namespace geartrain

#endif  // API_COMPILE_PROGRAMS_H_
