// A checkpoint of the trained weights alone is right only with the *base*: the weights that no step
// changes. It has a checksum of each of those, as one more tensor.
#ifndef API_TRAIN_BASE_CHECKSUMS_H_
#define API_TRAIN_BASE_CHECKSUMS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/crc/crc32c.h"
#include "absl/status/status.h"
#include "api/train/striped_file.h"

namespace geartrain {

struct BaseChecksums {
  // Takes the checksum and size of the weight's bytes.
  void Add(const std::string& key, absl::crc32c_t of_bytes, size_t bytes);

  std::vector<std::string> keys;
  std::vector<uint32_t> checksums;  // Of each key and then its bytes.
};

void AddBaseChecksums(const BaseChecksums& base, TensorSource& rest);
// Empty for a checkpoint that has all the weights.
std::optional<StoredTensor> TakeBaseChecksums(std::vector<StoredTensor>& rest);
absl::Status CheckBase(const BaseChecksums& base, const StoredTensor& checksums);

}  // namespace geartrain

#endif  // API_TRAIN_BASE_CHECKSUMS_H_
