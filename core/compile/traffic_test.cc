#include "core/compile/traffic.h"

#include "absl/strings/str_cat.h"
#include "core/text/text.h"
#include "gtest/gtest.h"

namespace geartrain {
namespace {

size_t BytesOfLastNode(std::string_view node) {
  const GraphRef graph =
      ParseGraph(absl::StrCat("geartrain-ir 1 %table = input : u8[1000, 10] %few = input : i64[3] "
                              "%many = input : i64[2000] %y = ",
                              node))
          .value();
  size_t bytes = 0;
  for (const Node& each : *graph) bytes = BytesMoved(each);
  return bytes;
}

TEST(Traffic, CountsOnlyWhatIsRead) {
  EXPECT_EQ(BytesOfLastNode("add(%table, %table)"), 30000);
  EXPECT_EQ(BytesOfLastNode("gather(%table, %few) {axis = 0}"), 30 + 24 + 30);
  EXPECT_EQ(BytesOfLastNode("gather(%table, %many) {axis = 0}"), 10000 + 16000 + 20000);
  EXPECT_EQ(BytesOfLastNode(R"(fusion(%table) {body = {
    %x = input : u8[1000, 10]
    %flat = reshape(%x) {shape = [10000]}
    %part = slice(%flat) {starts = [5], shape = [7], steps = [1]}
    %wide = broadcast(%part) {shape = [2, 7]}
    output(%wide)}})"),
            7 + 14);
}

TEST(Traffic, CountsWhatARingSends) {
  const auto sent = [](std::string_view node) {
    const GraphRef graph =
        ParseGraph(absl::StrCat("geartrain-ir 1 %x = input : f32[6] %a = ", node)).value();
    return BytesSent(*graph->first_node()->next);
  };
  EXPECT_EQ(sent("all_gather(%x) {ranks = 3}"), 48);
  EXPECT_EQ(sent("all_reduce(%x) {ranks = 3}"), 32);
  EXPECT_EQ(sent("reduce_scatter(%x) {ranks = 6}"), 20);
}

}  // namespace
}  // namespace geartrain
