// checkpoint.json, which makes a snapshot complete.
#ifndef API_TRAIN_DESCRIPTION_H_
#define API_TRAIN_DESCRIPTION_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "api/train/striped_file.h"

namespace geartrain::checkpoint {

inline constexpr int kFormatVersion = 2;

struct Description {
  // Errors name the file.
  static absl::StatusOr<Description> Read(const std::filesystem::path& snapshot);
  // The position has passed CheckPosition.
  std::string Text() const;
  friend bool operator==(const Description&, const Description&) = default;

  int version = kFormatVersion;
  int64_t updates = 0;
  std::string position;  // JSON.
  Fingerprint weights;
  Fingerprint rest;
};

absl::Status CheckPosition(std::string_view json);

}  // namespace geartrain::checkpoint

#endif  // API_TRAIN_DESCRIPTION_H_
