#include "api/train/base_checksums.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "api/compile/state_dict.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr char kName[] = "training/base_crc32c";

}  // namespace

void BaseChecksums::Add(const std::string& key, absl::crc32c_t of_bytes, size_t bytes) {
  keys.push_back(key);
  checksums.push_back(
      static_cast<uint32_t>(absl::ConcatCrc32c(absl::ComputeCrc32c(key), of_bytes, bytes)));
}

void AddBaseChecksums(const BaseChecksums& base, TensorSource& rest) {
  rest.fetch = [own = base.checksums, others = rest.fetch,
                place = rest.tensors.size()](size_t index) mutable -> absl::StatusOr<Block> {
    if (index != place) return others(index);
    return Block::Lend(own.data(), own.size() * sizeof(uint32_t));
  };
  rest.tensors.push_back({kName, GT_U32, {std::ssize(base.keys)}});
}

std::optional<StoredTensor> TakeBaseChecksums(std::vector<StoredTensor>& rest) {
  const auto found = std::ranges::find(rest, kName, &StoredTensor::name);
  if (found == rest.end()) return std::nullopt;
  StoredTensor checksums = std::move(*found);
  rest.erase(found);
  return checksums;
}

absl::Status CheckBase(const BaseChecksums& base, const StoredTensor& checksums) {
  constexpr char kLead[] = "it holds the trained weights alone, and was saved with another base: ";
  GT_REQUIRE(CheckStored(checksums, {GT_U32, {std::ssize(base.keys)}}).ok(), kLead,
             "the number of frozen weights differs");
  for (size_t i = 0; i < base.keys.size(); ++i) {
    constexpr size_t kSize = sizeof(uint32_t);
    GT_REQUIRE(std::memcmp(&base.checksums[i], &checksums.bytes[i * kSize], kSize) == 0, kLead, "'",
               base.keys[i], "' differs");
  }
  return absl::OkStatus();
}

}  // namespace geartrain
