#include "core/runtime/overlap.h"

#include <array>
#include <cstdint>
#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace geartrain {
namespace {

// No element is ever read, so addresses need no memory behind them.
struct Matrix {
  gt_tensor View() const {
    return {.data = reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
            .shape = shape.data(),
            .strides = strides.data(),
            .dtype = dtype,
            .rank = 2};
  }

  std::vector<int64_t> Bytes() const {
    const auto size = static_cast<int64_t>(gt_dtype_size(dtype));
    std::vector<int64_t> bytes;
    for (int64_t i = 0; i < shape[0] * shape[1] * size; ++i) {
      const int64_t element = i / size / shape[1] * strides[0] + i / size % shape[1] * strides[1];
      bytes.push_back(address + element * size + i % size);
    }
    return bytes;
  }

  int64_t address;
  std::array<int64_t, 2> shape;
  std::array<int64_t, 2> strides;
  gt_dtype dtype = GT_F32;
  bool written = true;
};

std::optional<SharedMemory> Search(const std::vector<Matrix>& matrices) {
  std::vector<gt_tensor> views;
  views.reserve(matrices.size());
  for (const Matrix& matrix : matrices) views.push_back(matrix.View());
  return FindSharedMemory(views, [&](size_t i) { return matrices[i].written; });
}

std::set<std::pair<size_t, size_t>> PairsThatShare(const std::vector<Matrix>& matrices) {
  std::map<int64_t, std::vector<size_t>> owners;
  std::set<std::pair<size_t, size_t>> pairs;
  for (size_t i = 0; i < matrices.size(); ++i) {
    for (const int64_t byte : matrices[i].Bytes()) {
      for (const size_t other : owners[byte]) {
        if (matrices[i].written) pairs.emplace(i, other);
        if (matrices[other].written) pairs.emplace(other, i);
      }
      owners[byte].push_back(i);
    }
  }
  return pairs;
}

TEST(Overlap, AgreesWithALookAtEveryByte) {
  std::mt19937 random(1);
  const auto pick = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  int shared = 0;
  for (int round = 0; round < 4000; ++round) {
    std::vector<Matrix> matrices(pick(1, 5));
    for (Matrix& matrix : matrices) {
      matrix = {10000 + pick(0, 300),
                {pick(0, 4), pick(1, 20)},
                {pick(-40, 40), pick(-3, 3)},
                pick(0, 1) != 0 ? GT_F32 : GT_U8,
                pick(0, 1) != 0};
    }
    const auto pairs = PairsThatShare(matrices);
    const std::optional<SharedMemory> found = Search(matrices);
    ASSERT_TRUE(found ? pairs.contains({found->written, found->other}) : pairs.empty()) << round;
    shared += found ? 1 : 0;
  }
  EXPECT_GT(shared, 1000);
  EXPECT_LT(shared, 3000);
}

// A look at each pair, or at each element of the broadcast one, would not end.
TEST(Overlap, TakesManyInterleavedTensorsAndHugeBroadcastOnes) {
  constexpr int64_t kColumns = 100000;
  std::vector<Matrix> matrices;
  for (int64_t i = 1; i < kColumns; ++i) matrices.push_back({4096 + 4 * i, {4, 1}, {kColumns, 1}});
  matrices.push_back({4096, {4, int64_t{1} << 40}, {kColumns, 0}, GT_F32, /*written=*/false});
  EXPECT_FALSE(Search(matrices));
  matrices.back().address += 28;
  EXPECT_EQ(Search(matrices).value_or(SharedMemory{}).written, 6);
}

}  // namespace
}  // namespace geartrain
