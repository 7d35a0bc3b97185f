// Writes a model as one file, after the passes that give the same result for every device.
#ifndef API_PACK_PACK_H_
#define API_PACK_PACK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/compiler.h"
#include "api/pack/packed_settings.h"

namespace geartrain {

struct Packed {
  uint64_t bytes = 0;
  PackedSettings settings;
};

// After a failure, whatever was at `output` is still there.
absl::StatusOr<Packed> PackModel(const std::string& path, const Options& options,
                                 const std::string& output);

// The files that a load with these options may read besides the model.
absl::StatusOr<std::vector<std::string>> InputFiles(const Options& options);

}  // namespace geartrain

#endif  // API_PACK_PACK_H_
