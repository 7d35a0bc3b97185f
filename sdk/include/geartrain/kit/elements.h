// Reads and writes single elements of any dtype. For text and tests, not for kernels.
#ifndef GEARTRAIN_KIT_ELEMENTS_H_
#define GEARTRAIN_KIT_ELEMENTS_H_

#include "geartrain/types.h"

namespace geartrain {

double LoadAsDouble(gt_dtype dtype, const void* element);

// Floats round to nearest, ties to even. An integer type must be able to hold the number.
void StoreFromDouble(gt_dtype dtype, double number, void* element);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ELEMENTS_H_
