// Reads and writes MindSpore's memory profile, whose schema is core/proto/memory_profile.proto.
#ifndef CORE_MEMORY_MINDSPORE_H_
#define CORE_MEMORY_MINDSPORE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/memory/profile.h"

namespace geartrain {

absl::StatusOr<std::string> WriteMindSporeProfile(const MemoryProfile& profile);
absl::StatusOr<MemoryProfile> ReadMindSporeProfile(std::string_view bytes);

}  // namespace geartrain

#endif  // CORE_MEMORY_MINDSPORE_H_
