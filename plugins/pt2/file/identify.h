// Tells a .pt2 archive from the files that are mistaken for one.
#ifndef PLUGINS_PT2_FILE_IDENTIFY_H_
#define PLUGINS_PT2_FILE_IDENTIFY_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "plugins/pt2/file/archive.h"

namespace geartrain::pt2 {

// For any other file, the error says what it is and what to do.
absl::StatusOr<Archive> OpenPt2(const std::string& path);

// An archive that OpenPt2 gave has at least one.
std::vector<std::string> ProgramNames(const Archive& archive);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_FILE_IDENTIFY_H_
