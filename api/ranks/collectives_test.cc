#include "api/ranks/collectives.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "core/text/text.h"
#include "gmock/gmock.h"

namespace geartrain {
namespace {

using ::testing::HasSubstr;

constexpr char kSum[] = "%a = all_reduce(%x) {ranks = 2, order = 1} ";
constexpr char kGather[] = "%b = all_gather(%x) {ranks = 2, order = 2} ";
constexpr char kLaterSum[] = "%b = all_reduce(%x) {ranks = 2, order = 2} ";
constexpr char kWait[] = "%c = wait(%b) ";

GraphRef Parse(const std::string& nodes) {
  return ParseGraph("geartrain-ir 1 %x = input : f32[6] " + nodes).value();
}

std::string Problem(const std::string& nodes) {
  return std::string(CheckCollectiveOrder(*Parse(nodes), 2).message());
}

TEST(CollectiveOrder, AStartMayPassThoseOfOtherChannels) {
  EXPECT_EQ(Problem(absl::StrCat(kSum, kGather)), "");
  EXPECT_EQ(Problem(absl::StrCat(kGather, kSum, kWait)), "");
  EXPECT_THAT(Problem(absl::StrCat(kLaterSum, kSum, kWait)), HasSubstr("reordered"));
}

TEST(CollectiveOrder, AWaitMayNot) {
  EXPECT_THAT(Problem(absl::StrCat(kGather, kSum)), HasSubstr("before an earlier"));
  EXPECT_THAT(Problem(absl::StrCat(kGather, kWait, kSum)), HasSubstr("before an earlier"));
}

TEST(CollectiveOrder, NoneComesOrGoes) {
  EXPECT_THAT(Problem(kSum), HasSubstr("removed"));
  EXPECT_THAT(Problem(absl::StrCat(kSum, kGather, "%d = all_gather(%x) {ranks = 2}")),
              HasSubstr("added"));
}

TEST(Collectives, NeedGroupsThatFit) {
  const GraphRef graph = Parse("%a = all_gather(%x) {ranks = 2, stride = 2}");
  EXPECT_EQ(NumberCollectives(*graph, 8).value(), 1);
  EXPECT_THAT(NumberCollectives(*graph, 6).status().message(), HasSubstr("does not fit 6 ranks"));
}

}  // namespace
}  // namespace geartrain
