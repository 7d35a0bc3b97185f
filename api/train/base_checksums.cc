#include "api/train/base_checksums.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/crc/crc32c.h"
#include "api/compile/state_dict.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr char kName[] = "training/base_crc32c";

// Of each weight's name and then its bytes, as uint32.
absl::StatusOr<Block> ChecksumsOf(const TensorSource& base) {
  GT_ASSIGN_OR_RETURN(Block checksums, AllocateBlock(base.tensors.size() * sizeof(uint32_t)));
  for (size_t i = 0; i < base.tensors.size(); ++i) {
    GT_ASSIGN_OR_RETURN(const Block weight, base.fetch(i));
    reinterpret_cast<uint32_t*>(checksums.data())[i] = static_cast<uint32_t>(
        absl::ExtendCrc32c(absl::ComputeCrc32c(base.tensors[i].name),
                           {reinterpret_cast<const char*>(weight.data()), weight.size}));
  }
  return checksums;
}

}  // namespace

void AddBaseChecksums(const TensorSource& base, TensorSource& rest) {
  rest.fetch = [base, others = rest.fetch, place = rest.tensors.size()](size_t index) {
    return index == place ? ChecksumsOf(base) : others(index);
  };
  rest.tensors.push_back({kName, GT_U32, {std::ssize(base.tensors)}});
}

std::optional<StoredTensor> TakeBaseChecksums(std::vector<StoredTensor>& rest) {
  const auto found = std::ranges::find(rest, kName, &StoredTensor::name);
  if (found == rest.end()) return std::nullopt;
  StoredTensor checksums = std::move(*found);
  rest.erase(found);
  return checksums;
}

absl::Status CheckBase(const TensorSource& base, const StoredTensor& checksums) {
  constexpr char kLead[] = "it holds the trained weights alone, and was saved with another base: ";
  GT_REQUIRE(CheckStored(checksums, {GT_U32, {std::ssize(base.tensors)}}).ok(), kLead,
             "the number of frozen weights differs");
  GT_ASSIGN_OR_RETURN(const Block own, ChecksumsOf(base));
  for (size_t at = 0; at < own.size; at += sizeof(uint32_t)) {
    GT_REQUIRE(std::memcmp(own.data() + at, &checksums.bytes[at], sizeof(uint32_t)) == 0, kLead,
               "'", base.tensors[at / sizeof(uint32_t)].name, "' differs");
  }
  return absl::OkStatus();
}

}  // namespace geartrain
