// Reads and writes MindSpore's memory profile, whose schema is api/memory/memory_profile.proto.
#ifndef API_MEMORY_MINDSPORE_H_
#define API_MEMORY_MINDSPORE_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/memory/profile.h"

namespace geartrain {

absl::StatusOr<std::string> WriteMindSporeProfile(const MemoryProfile& profile);
absl::StatusOr<MemoryProfile> ReadMindSporeProfile(std::string_view bytes);

}  // namespace geartrain

#endif  // API_MEMORY_MINDSPORE_H_
