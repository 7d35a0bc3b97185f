// The parsers of what geartrain and its users store. Checksums are put right first, or the fuzzer
// would never get past them.
#ifndef TESTS_FUZZ_STORED_FILES_H_
#define TESTS_FUZZ_STORED_FILES_H_

#include <string_view>

#include "absl/status/status.h"

namespace geartrain::testing {

absl::Status ParsePacked(std::string_view bytes);
// Takes checkpoint.json up to its `files`, a NUL, and training.safetensors.
absl::Status ParseCheckpoint(std::string_view bytes);
absl::Status ParseManifest(std::string_view text);
// The index of a Hugging Face folder whose weights are in shards.
absl::Status ParseShardIndex(std::string_view json);
// A configuration, with the keys that plugins declare.
absl::Status ParseTrainingConfig(std::string_view text);

}  // namespace geartrain::testing

#endif  // TESTS_FUZZ_STORED_FILES_H_
