// What libFuzzer calls. GEARTRAIN_FUZZ names the parser.
#include <cstddef>
#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/parsers.h"

namespace {

geartrain::testing::Parser parser = nullptr;

}  // namespace

// The front end is loaded here, because libFuzzer only follows the code that it sees at its start.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* name = std::getenv("GEARTRAIN_FUZZ");
  parser = geartrain::testing::FindParser(name != nullptr ? name : "");
  if (parser == nullptr) std::abort();
  geartrain::testing::FindParser("archive")("PK").IgnoreError();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  parser({reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}
