// Reads the JSON documents of a .pt2 archive.
#ifndef PLUGINS_PT2_FILE_PROGRAM_READER_H_
#define PLUGINS_PT2_FILE_PROGRAM_READER_H_

#include <string>

#include "absl/status/statusor.h"
#include "plugins/pt2/file/archive.h"
#include "plugins/pt2/file/program.h"

namespace geartrain::pt2 {

absl::StatusOr<Program> ReadProgram(const Archive& archive, const std::string& name);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_PROGRAM_READER_H_
