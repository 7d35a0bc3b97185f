// Feeds bytes to one of the parsers that read users' files.
#ifndef TESTS_FUZZ_PARSERS_H_
#define TESTS_FUZZ_PARSERS_H_

#include <string_view>

#include "absl/status/status.h"

namespace geartrain::testing {

using Parser = absl::Status (*)(std::string_view bytes);

// The names are those in tests/fuzz/run. Null for any other.
Parser FindParser(std::string_view name);

}  // namespace geartrain::testing

#endif  // TESTS_FUZZ_PARSERS_H_
