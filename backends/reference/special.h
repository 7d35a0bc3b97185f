// The scalar functions behind the `special` op.
#ifndef BACKENDS_REFERENCE_SPECIAL_H_
#define BACKENDS_REFERENCE_SPECIAL_H_

#include <string_view>

#include "geartrain/types.h"

namespace geartrain::reference {

// One of the two is set.
struct SpecialFunction {
  double (*unary)(double) = nullptr;
  double (*binary)(double, double) = nullptr;
};

SpecialFunction FindSpecial(std::string_view kind, gt_dtype dtype);

}  // namespace geartrain::reference

#endif  // BACKENDS_REFERENCE_SPECIAL_H_
