// A packed file holds a graph as IR text, the bytes of its constants as they are, and *settings*:
// text that the library keeps beside the graph. Checksums cover every byte. layout.h has the
// format. Errors do not name the path.
#ifndef CORE_PACKED_PACKED_FILE_H_
#define CORE_PACKED_PACKED_FILE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/ir/graph.h"

namespace geartrain {

inline constexpr uint32_t kPackedVersion = 1;

// Whether a file that starts like this is a packed one, or what is left of one.
bool LooksPacked(std::string_view start);

// Reads and checks none of the constants.
absl::StatusOr<std::string> ReadPackedSettings(const std::string& path);

// The constants borrow from the file.
absl::StatusOr<GraphRef> ReadPackedGraph(const std::string& path, GraphSettings settings);

// Writes to an empty regular file, and gives its size.
absl::StatusOr<uint64_t> WritePacked(int file, const Graph& graph, std::string_view settings);

}  // namespace geartrain

#endif  // CORE_PACKED_PACKED_FILE_H_
