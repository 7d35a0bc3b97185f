#include "api/ranks/cut.h"

#include <cstring>
#include <numeric>
#include <vector>

#include "gmock/gmock.h"

namespace geartrain {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// A rank's piece of the bytes 1, 2, 3 and so on.
std::vector<uint8_t> Piece(const Cuts& cuts, int32_t rank) {
  const Block block = AllocateBlock(cuts[0].whole.bytes()).value();
  auto* numbers = reinterpret_cast<uint8_t*>(block.data());
  std::iota(numbers, numbers + block.size, 1);
  const BufferRef piece = PieceOf(Buffer::Own(block), cuts, rank);
  const auto* bytes = reinterpret_cast<const uint8_t*>(piece->Read().value());
  return {bytes, bytes + piece->size()};
}

TEST(Cut, PadsFlatPiecesWithZeros) {
  const Cut cut = {{GT_U8, {5}}, {4, 1}};
  EXPECT_THAT(Piece({cut}, 0), ElementsAre(1, 2));
  EXPECT_THAT(Piece({cut}, 2), ElementsAre(5, 0));
  EXPECT_THAT(Piece({cut}, 3), ElementsAre(0, 0));
}

TEST(Cut, SharesOutEachSegmentOfEachRow) {
  const Cut cut = {{GT_U8, {2, 5}}, {2, 1}, 1, {2, 3}};
  EXPECT_THAT(Piece({cut}, 0), ElementsAre(1, 3, 4, 6, 8, 9));
  EXPECT_THAT(Piece({cut}, 1), ElementsAre(2, 5, 7, 10));
  EXPECT_THAT(Piece({{{GT_U8, {1, 2}}, {2, 1}, 0, {1}}}, 1), IsEmpty());
}

TEST(Cut, CutsAPieceAgain) {
  const Cut columns = {{GT_U8, {3, 2}}, {2, 1}, 1, {2}};
  const Cut shards = {columns.PieceOf(1), {2, 2}};
  EXPECT_THAT(Piece({columns, shards}, 1), ElementsAre(2, 4));
  EXPECT_THAT(Piece({columns, shards}, 3), ElementsAre(6, 0));
}

TEST(Cut, ReadsNoMoreThanThePiece) {
  size_t read = 0;
  const BufferRef whole = Buffer::Lazy(64, [&](size_t, size_t bytes, std::byte* to) {
    read += bytes;
    std::memset(to, 0, bytes);
    return absl::OkStatus();
  });
  const Cut columns = {{GT_U8, {8, 8}}, {2, 1}, 1, {8}};
  const BufferRef piece = PieceOf(whole, {columns, {columns.PieceOf(0), {4, 2}}}, 2);
  EXPECT_EQ(read, 0);
  ASSERT_TRUE(piece->Read().ok());
  EXPECT_EQ(read, 8);
}

TEST(Cut, RefusesWhatDoesNotFit) {
  const Type type = {GT_F32, {4, 6}};
  EXPECT_TRUE((Cut{type, {2, 2}, 1, {2, 4}}).Check(4).ok());
  EXPECT_FALSE((Cut{type, {2, 2}, 1, {2, 4}}).Check(6).ok());
  EXPECT_FALSE((Cut{type, {2, 1}, 1, {2, 3}}).Check(4).ok());
  EXPECT_FALSE((Cut{type, {2, 1}, 1, {8, -2}}).Check(4).ok());
  EXPECT_FALSE((Cut{type, {2, 1}, 2, {6}}).Check(4).ok());
  EXPECT_FALSE((Cut{type, {0, 1}}).Check(4).ok());
}

}  // namespace
}  // namespace geartrain
