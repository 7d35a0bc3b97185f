#include "geartrain/sdk/records.h"

#include <stdexcept>

#include "gtest/gtest.h"

namespace geartrain::sdk {
namespace {

// Plugins may read and write these notes as plain text.
TEST(Records, AreSpelledAsTheManualSays) {
  EXPECT_EQ(EncodeRecords<record::Gradient>({{"a.weight"}, {"b"}}), "a.weight\nb");
  EXPECT_EQ(EncodeRecords<record::InputBatchAxis>({{0}, {-1}}), "0,-1");
  EXPECT_EQ(EncodeRecords<record::Cut>({{"w", 2, 1, -1, 9, {3, 4}, {}}}), "w\t2\t1\t-1\t9\t3 4\t");
  EXPECT_EQ(DecodeRecords<record::Gradient>("a\nb\n").size(), 2);
  EXPECT_TRUE(DecodeRecords<record::GearVerdict>("exact").at(0).exact());
  EXPECT_TRUE(DecodeRecords<record::Cut>("").empty());
}

TEST(Records, KeepAnyName) {
  const std::string name = "a\tb\nc,d\x1b/e\\";
  const auto keys =
      DecodeRecords<record::WeightKey>(EncodeRecords<record::WeightKey>({{name, name}}));
  ASSERT_EQ(keys.size(), 1);
  EXPECT_EQ(keys[0].key, name);
  EXPECT_EQ(keys[0].node, name);
  EXPECT_EQ(
      DecodeRecords<record::GearedSymbol>(EncodeRecords<record::GearedSymbol>({{name}})).at(0).name,
      name);
}

TEST(Records, RefuseWhatDoesNotFitTheirFields) {
  for (const char* text : {"x\t1", "1\t2 y", "1\t2\t3", "\t1", "99999999999999999999\t1"})
    EXPECT_THROW(DecodeRecords<record::InputStrides>(text), std::invalid_argument) << text;
}

}  // namespace
}  // namespace geartrain::sdk
