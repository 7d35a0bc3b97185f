// The scalar functions behind the `special` op.
#ifndef GEARTRAIN_KIT_SPECIAL_H_
#define GEARTRAIN_KIT_SPECIAL_H_

#include <string_view>

#include "geartrain/types.h"

namespace geartrain {

// At most one of the two is set. A polynomial of too high a degree throws std::domain_error.
struct SpecialFunction {
  explicit operator bool() const { return unary != nullptr || binary != nullptr; }
  double operator()(double a, double b) const { return unary != nullptr ? unary(a) : binary(a, b); }

  double (*unary)(double) = nullptr;
  double (*binary)(double, double) = nullptr;
};

// Empty for an unknown kind. The arguments are numbers of `dtype`, widened.
SpecialFunction FindSpecial(std::string_view kind, gt_dtype dtype);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_SPECIAL_H_
