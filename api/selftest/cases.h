// The small graphs that every back end must get right.
#ifndef API_SELFTEST_CASES_H_
#define API_SELFTEST_CASES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "core/ir/type.h"

namespace geartrain::selftest {

enum class Values : uint8_t {
  kAny,
  kEdgeCases,  // With NaN, infinities and signed zeros, or an integer type's extremes.
  kPositive,
  kIndices,   // From 0 to 2.
  kWrapping,  // From -3 to 2.
  kBytes,     // From 0 to 255.
  // From 68 to 187: codes that every processor takes with 8-bit activations.
  kMiddleBytes,
  kSigns,     // -1, 0 or 1, which rounding by groups leaves as they are.
  kDefinite,  // Square matrices with a dominant positive diagonal.
};

struct Operand {
  Type type;
  Values values = Values::kAny;
  bool constant = false;
};

struct Case {
  std::string op;
  std::vector<Operand> operands;
  // IR that reads the operands as %0, %1, ... and has its outputs.
  std::string body;
};

// Every op with every dtype, of which the op may refuse some.
std::vector<Case> AllCases();

}  // namespace geartrain::selftest

#endif  // API_SELFTEST_CASES_H_
