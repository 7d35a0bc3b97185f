// A safetensors file that the ranks of a team write, or check, a stripe each. The functions are
// part of the team's work, and take null for one rank.
#ifndef API_TRAIN_STRIPED_FILE_H_
#define API_TRAIN_STRIPED_FILE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/ranks/team.h"
#include "core/base/memory.h"
#include "geartrain/kit/files.h"
#include "sdk/formats/safetensors.h"

namespace geartrain {

// Tensors that come one at a time, since they may not fit in memory together.
struct TensorSource {
  std::vector<StoredTensor> tensors;  // Without their bytes.
  // All ranks call it for each tensor in turn.
  std::function<absl::StatusOr<Block>(size_t index)> fetch;
};

struct Fingerprint {
  uint64_t bytes = 0;
  uint32_t crc32c = 0;

  friend bool operator==(const Fingerprint&, const Fingerprint&) = default;
};

uint64_t FileBytes(const TensorSource& source);
// The file is there, and empty.
absl::StatusOr<OpenFile> OpenForStripe(const std::string& path);
// On success the system has every stripe, though the disk may not.
absl::StatusOr<Fingerprint> WriteStriped(Team* team, const OpenFile& opened,
                                         const TensorSource& source);

// `mapped` is a file's mapping, which each rank has.
absl::StatusOr<Fingerprint> FingerprintOf(Team* team, std::string_view mapped);

}  // namespace geartrain

#endif  // API_TRAIN_STRIPED_FILE_H_
