#include "core/text/elements.h"

#include <charconv>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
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
  absl::int128 number = text == "true" ? 1 : 0;
  if (text != "true" && text != "false" && !absl::SimpleAtoi(text, &number)) return false;
  if (number < sdk::LowestInteger(dtype) || number > sdk::HighestInteger(dtype)) return false;
  StoreInteger(dtype, absl::Int128Low64(number), element);
  return true;
}

}  // namespace

std::string FloatText(double number) { return ShortestText(number); }

std::string ElementText(gt_dtype dtype, const std::byte* element) {
  if (!IsFloat(dtype)) return IntegerText(dtype, element);
  const double number = LoadAsDouble(dtype, element);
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
