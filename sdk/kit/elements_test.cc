#include "geartrain/kit/elements.h"

#include <cmath>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "geartrain/sdk/dtype.h"
#include "gtest/gtest.h"

namespace geartrain {
namespace {

double Rounded(gt_dtype dtype, double number) {
  uint64_t element = 0;
  StoreFromDouble(dtype, number, &element);
  return LoadAsDouble(dtype, &element);
}

TEST(Elements, IntegersKeepTheirLimits) {
  for (const gt_dtype dtype : sdk::AllDtypes()) {
    EXPECT_EQ(DtypeNamed(gt_dtype_name(dtype)), dtype);
    if (sdk::IsFloat(dtype)) continue;
    uint64_t element = 0;
    StoreInteger(dtype, sdk::HighestInteger(dtype), &element);
    EXPECT_EQ(IntegerText(dtype, &element), std::to_string(sdk::HighestInteger(dtype)));
    StoreFromDouble(dtype, static_cast<double>(sdk::LowestInteger(dtype)), &element);
    EXPECT_EQ(IntegerText(dtype, &element), std::to_string(sdk::LowestInteger(dtype)));
  }
}

// A double that is barely past a tie becomes the tie as a float.
TEST(Elements, HalfTypesRoundOnceAroundEveryTie) {
  for (const gt_dtype dtype : {GT_F16, GT_BF16}) {
    for (uint16_t bits = 0;; ++bits) {
      const uint16_t next = bits + 1;
      const double below = LoadAsDouble(dtype, &bits);
      const double above = LoadAsDouble(dtype, &next);
      if (std::isinf(above)) break;
      const double tie = (below + above) / 2;
      ASSERT_EQ(Rounded(dtype, tie), bits % 2 == 0 ? below : above);
      ASSERT_EQ(Rounded(dtype, std::nextafter(tie, 0)), below);
      ASSERT_EQ(Rounded(dtype, -std::nextafter(tie, above)), -above);
    }
    EXPECT_EQ(Rounded(dtype, 1e300), INFINITY);
    EXPECT_EQ(Rounded(dtype, 1e-300), 0);
    EXPECT_TRUE(std::isnan(Rounded(dtype, NAN)));
  }
}

TEST(Elements, AnUnknownDtypeIsAnError) {
  constexpr gt_dtype kUnknown = 63;
  uint64_t element = 0;
  EXPECT_THROW(LoadAsDouble(kUnknown, &element), std::invalid_argument);
  EXPECT_THROW(StoreFromDouble(kUnknown, 1, &element), std::invalid_argument);
  EXPECT_EQ(DtypeNamed("complex64"), 0);
}

}  // namespace
}  // namespace geartrain
