// Python's and sympy's arithmetic on sizes.
#ifndef PLUGINS_PT2_TRACE_SIZE_ARITHMETIC_H_
#define PLUGINS_PT2_TRACE_SIZE_ARITHMETIC_H_

#include <string_view>
#include <vector>

#include "geartrain/sdk/dim.h"

namespace geartrain::pt2 {

// An integer, a truth value (0 or 1), or a float that is a ratio of sizes.
struct Fraction {
  sdk::Dim numerator;
  sdk::Dim denominator = 1;  // Positive.
  // Python has rounded this ratio to a float. It still compares and rounds to an integer as the
  // ratio does, but further arithmetic might not.
  bool rounded = false;

  // Refuses a ratio.
  sdk::Dim Whole() const;
};

// Refuses a float that is not a small multiple of a power of two.
Fraction ExactFraction(double number);

// `function` is named as in Python's operator module, in math, in torch or in sympy.
Fraction ApplySizeFunction(std::string_view function, const std::vector<Fraction>& operands);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_TRACE_SIZE_ARITHMETIC_H_
