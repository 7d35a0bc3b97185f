#include "geartrain/kit/elements.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <stdexcept>

#include "Eigen/Core"
#include "geartrain/sdk/dtype.h"

namespace geartrain {
namespace {

static_assert(std::endian::native == std::endian::little);

template <typename T>
T Load(const void* element) {
  T value;
  std::memcpy(static_cast<void*>(&value), element, sizeof(value));
  return value;
}

template <typename T>
void Store(T value, void* element) {
  std::memcpy(element, &value, sizeof(value));
}

[[noreturn]] void ThrowWrongDtype(gt_dtype dtype) {
  throw std::invalid_argument(std::string("an element cannot have the dtype ") +
                              gt_dtype_name(dtype) + " here");
}

bool IsIntegerOrBool(gt_dtype dtype) { return sdk::IsInteger(dtype) || dtype == GT_BOOL; }

uint64_t LoadBits(gt_dtype dtype, const void* element) {
  uint64_t bits = 0;
  std::memcpy(&bits, element, gt_dtype_size(dtype));
  return bits;
}

// Eigen makes its half types from a float. Rounding to that float could create a tie which the
// double was not, unless an inexact result is given an odd last bit.
float RoundToOdd(double number) {
  const auto nearest = static_cast<float>(number);
  if (nearest == number || std::isnan(number)) return nearest;
  const float truncated =
      std::abs(nearest) > std::abs(number) ? std::nextafter(nearest, 0.0f) : nearest;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(truncated) | 1U);
}

}  // namespace

gt_dtype DtypeNamed(std::string_view name) {
  const gt_dtype_info* row = gt_dtypes();
  while (row->dtype != 0 && row->name != name) ++row;
  return row->dtype;
}

double LoadAsDouble(gt_dtype dtype, const void* element) {
  switch (dtype) {
    case GT_F16:
      return static_cast<float>(Load<Eigen::half>(element));
    case GT_BF16:
      return static_cast<float>(Load<Eigen::bfloat16>(element));
    case GT_F32:
      return Load<float>(element);
    case GT_F64:
      return Load<double>(element);
    default:
      return sdk::IsSigned(dtype) ? static_cast<double>(LoadSigned(dtype, element))
                                  : static_cast<double>(LoadUnsigned(dtype, element));
  }
}

void StoreFromDouble(gt_dtype dtype, double number, void* element) {
  switch (dtype) {
    case GT_BOOL:
      return Store(number != 0, element);
    case GT_F16:
      return Store(Eigen::half(RoundToOdd(number)), element);
    case GT_BF16:
      return Store(Eigen::bfloat16(RoundToOdd(number)), element);
    case GT_F32:
      return Store(static_cast<float>(number), element);
    case GT_F64:
      return Store(number, element);
    default:
      return StoreInteger(dtype,
                          number < 0 ? static_cast<uint64_t>(static_cast<int64_t>(number))
                                     : static_cast<uint64_t>(number),
                          element);
  }
}

int64_t LoadSigned(gt_dtype dtype, const void* element) {
  if (!sdk::IsSigned(dtype)) ThrowWrongDtype(dtype);
  const uint64_t sign_bit = sdk::HighestInteger(dtype) + 1;
  return static_cast<int64_t>((LoadBits(dtype, element) ^ sign_bit) - sign_bit);
}

uint64_t LoadUnsigned(gt_dtype dtype, const void* element) {
  if (!IsIntegerOrBool(dtype) || sdk::IsSigned(dtype)) ThrowWrongDtype(dtype);
  return LoadBits(dtype, element);
}

void StoreInteger(gt_dtype dtype, uint64_t bits, void* element) {
  if (!IsIntegerOrBool(dtype)) ThrowWrongDtype(dtype);
  std::memcpy(element, &bits, gt_dtype_size(dtype));
}

std::string IntegerText(gt_dtype dtype, const void* element) {
  return sdk::IsSigned(dtype) ? std::to_string(LoadSigned(dtype, element))
                              : std::to_string(LoadUnsigned(dtype, element));
}

}  // namespace geartrain
