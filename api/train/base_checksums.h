// A checkpoint of the trained weights alone is right only with the *base*: the weights that no step
// changes. It has a checksum of each of those, as one more tensor. All ranks call these together.
#ifndef API_TRAIN_BASE_CHECKSUMS_H_
#define API_TRAIN_BASE_CHECKSUMS_H_

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "api/train/striped_file.h"

namespace geartrain {

void AddBaseChecksums(const TensorSource& base, TensorSource& rest);
// Empty for a checkpoint that has all the weights.
std::optional<StoredTensor> TakeBaseChecksums(std::vector<StoredTensor>& rest);
absl::Status CheckBase(const TensorSource& base, const StoredTensor& checksums);

}  // namespace geartrain

#endif  // API_TRAIN_BASE_CHECKSUMS_H_
