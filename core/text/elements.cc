#include "core/text/elements.h"

#include <charconv>
#include <cstdint>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/ir/type.h"
#include "geartrain/kit/elements.h"

namespace geartrain {
namespace {

template <typename T>
std::string ShortestText(T number) {
  char text[32];
  return {text, std::to_chars(text, text + sizeof(text), number).ptr};
}

bool ParseInteger(gt_dtype dtype, std::string_view text, std::byte* element) {
  int64_t number = text == "true" ? 1 : 0;
  if (text != "true" && text != "false" && !absl::SimpleAtoi(text, &number)) return false;
  if (dtype == GT_I64) {
    std::memcpy(element, &number, sizeof(number));
    return true;
  }
  const size_t bits = dtype == GT_BOOL ? 1 : 8 * gt_dtype_size(dtype);
  const int64_t lowest = dtype == GT_BOOL || dtype == GT_U8 ? 0 : -(int64_t{1} << (bits - 1));
  if (number < lowest || number >= lowest + (int64_t{1} << bits)) return false;
  StoreFromDouble(dtype, static_cast<double>(number), element);
  return true;
}

}  // namespace

std::string FloatText(double number) { return ShortestText(number); }

std::string ElementText(gt_dtype dtype, const std::byte* element) {
  if (dtype == GT_I64) {
    int64_t number = 0;
    std::memcpy(&number, element, sizeof(number));
    return absl::StrCat(number);
  }
  const double number = LoadAsDouble(dtype, element);
  if (!IsFloat(dtype)) return absl::StrCat(static_cast<int64_t>(number));
  return dtype == GT_F64 ? ShortestText(number) : ShortestText(static_cast<float>(number));
}

bool ParseElement(gt_dtype dtype, std::string_view text, std::byte* element) {
  if (!IsFloat(dtype)) return ParseInteger(dtype, text, element);
  // Going through a double would round a float32 twice.
  float single = 0;
  double number = 0;
  if (dtype == GT_F32 ? !absl::SimpleAtof(text, &single) : !absl::SimpleAtod(text, &number))
    return false;
  StoreFromDouble(dtype, dtype == GT_F32 ? single : number, element);
  return true;
}

}  // namespace geartrain
