#include "geartrain/kit/elements.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

namespace geartrain {
namespace {

// A 16-bit float, by how many of its bits are the fraction.
struct NarrowFloat {
  int fraction_bits;

  int bias() const { return (1 << (14 - fraction_bits)) - 1; }
  int infinity() const { return (2 * bias() + 1) << fraction_bits; }

  double Decode(uint16_t bits) const {
    const int magnitude = bits & 0x7fff;
    const int exponent = std::max(magnitude >> fraction_bits, 1);
    const int significand = magnitude - ((exponent - 1) << fraction_bits);
    double number = std::ldexp(significand, exponent - bias() - fraction_bits);
    if (magnitude >= infinity()) number = magnitude == infinity() ? INFINITY : NAN;
    return magnitude != bits ? -number : number;
  }

  uint16_t Encode(double number) const {
    const int sign = std::signbit(number) ? 0x8000 : 0;
    if (std::isnan(number)) return sign | infinity() | (1 << (fraction_bits - 1));
    const int exponent = std::max(std::ilogb(number), 1 - bias());
    if (exponent > bias()) return sign | infinity();
    // A significand that rounds up carries into the exponent, as far as infinity.
    const double significand =
        std::nearbyint(std::ldexp(std::abs(number), fraction_bits - exponent));
    return sign | (((exponent + bias() - 1) << fraction_bits) + static_cast<int>(significand));
  }
};

constexpr NarrowFloat kFloat16 = {10};
constexpr NarrowFloat kBFloat16 = {7};

template <typename T>
T Load(const void* element) {
  T value;
  std::memcpy(&value, element, sizeof(value));
  return value;
}

template <typename T>
void Store(T value, void* element) {
  std::memcpy(element, &value, sizeof(value));
}

}  // namespace

double LoadAsDouble(gt_dtype dtype, const void* element) {
  switch (dtype) {
    case GT_BOOL:
    case GT_U8:
      return Load<uint8_t>(element);
    case GT_I8:
      return Load<int8_t>(element);
    case GT_I16:
      return Load<int16_t>(element);
    case GT_I32:
      return Load<int32_t>(element);
    case GT_I64:
      return static_cast<double>(Load<int64_t>(element));
    case GT_F16:
      return kFloat16.Decode(Load<uint16_t>(element));
    case GT_BF16:
      return kBFloat16.Decode(Load<uint16_t>(element));
    case GT_F32:
      return Load<float>(element);
    default:
      return Load<double>(element);
  }
}

void StoreFromDouble(gt_dtype dtype, double number, void* element) {
  switch (dtype) {
    case GT_BOOL:
      return Store(number != 0, element);
    case GT_U8:
      return Store(static_cast<uint8_t>(number), element);
    case GT_I8:
      return Store(static_cast<int8_t>(number), element);
    case GT_I16:
      return Store(static_cast<int16_t>(number), element);
    case GT_I32:
      return Store(static_cast<int32_t>(number), element);
    case GT_I64:
      return Store(static_cast<int64_t>(number), element);
    case GT_F16:
      return Store(kFloat16.Encode(number), element);
    case GT_BF16:
      return Store(kBFloat16.Encode(number), element);
    case GT_F32:
      return Store(static_cast<float>(number), element);
    default:
      return Store(number, element);
  }
}

}  // namespace geartrain
