// Reads and writes single elements of any dtype. For text and tests, not for kernels.
//
// The loads and stores throw std::invalid_argument for a dtype that they do not take.
#ifndef GEARTRAIN_KIT_ELEMENTS_H_
#define GEARTRAIN_KIT_ELEMENTS_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "geartrain/types.h"

namespace geartrain {

// Takes PyTorch's name, as in "float32". Gives 0 if no dtype has it.
gt_dtype DtypeNamed(std::string_view name);

// Rounds integers above 2^53.
double LoadAsDouble(gt_dtype dtype, const void* element);
// Floats round once, to nearest with ties to even. An integer type must be able to hold the number.
void StoreFromDouble(gt_dtype dtype, double number, void* element);

// The rest are exact. The first takes a signed dtype, and the second an unsigned one or bool.
int64_t LoadSigned(gt_dtype dtype, const void* element);
uint64_t LoadUnsigned(gt_dtype dtype, const void* element);
// These take all of those. Storing keeps as many low bits as fit.
void StoreInteger(gt_dtype dtype, uint64_t bits, void* element);
std::string IntegerText(gt_dtype dtype, const void* element);

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_ELEMENTS_H_
