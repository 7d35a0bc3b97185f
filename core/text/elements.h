// The elements of constants, as text.
#ifndef CORE_TEXT_ELEMENTS_H_
#define CORE_TEXT_ELEMENTS_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "geartrain/types.h"

namespace geartrain {

// The shortest text that parses back to the same number.
std::string FloatText(double number);
std::string ElementText(gt_dtype dtype, const std::byte* element);

// False if the text is no value of the type.
bool ParseElement(gt_dtype dtype, std::string_view text, std::byte* element);

}  // namespace geartrain

#endif  // CORE_TEXT_ELEMENTS_H_
