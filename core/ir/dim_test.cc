#include "core/ir/dim.h"

#include <array>
#include <random>
#include <thread>

#include "gtest/gtest.h"

namespace geartrain {
namespace {

struct DimTest : ::testing::Test {
  const Dim s = Dim::Symbol("s", 1);
  const Dim t = Dim::Symbol("t", 2, 64);
};

TEST_F(DimTest, EqualExpressionsAreOneHandle) {
  EXPECT_EQ((s + t) * (s - t), s * s - t * t);
  EXPECT_EQ(s + 1 - s, 1);
  EXPECT_EQ(Min(s, t), Min(t, s));
  EXPECT_EQ(Equal(s + 1, t + 3), Equal(t + 2, s));
  EXPECT_NE(s, Dim::Symbol("s", 2));
  EXPECT_EQ((3 - t * 2 + t * s).text(), "s * t - 2 * t + 3");
}

TEST_F(DimTest, DividesExactly) {
  EXPECT_EQ(FloorDiv(12 * s * t, s * t), 12);
  EXPECT_EQ(FloorDiv(4 * s + 3, 2), 2 * s + 1);
  EXPECT_EQ(FloorDiv(s * t + t, s + 1), t);
  EXPECT_EQ(FloorDiv(FloorDiv(s + 1, 2) + 1, 2), FloorDiv(s + 3, 4));
  EXPECT_EQ(FloorDiv(t, 65), 0);
  EXPECT_EQ(Mod(4 * s + 3, 2), 1);
  EXPECT_EQ(Mod(s * t, t), 0);
  EXPECT_EQ(FloorDiv(-7, 2), -4);
  EXPECT_EQ(Mod(7, -2), -1);
}

TEST_F(DimTest, BoundsDecideComparisons) {
  EXPECT_EQ(Min(t, 64), t);
  EXPECT_EQ(Min(s, INT64_MAX), s);
  EXPECT_EQ(Max(s - 1, 0), s - 1);
  EXPECT_EQ(Min(Min(s, 9), s), Min(s, 9));
  EXPECT_EQ(Less(s, s + 1), 1);
  EXPECT_EQ(Equal(t, 65), 0);
  EXPECT_FALSE(Equal(s, t).fixed());
  EXPECT_TRUE(MayEqual(s, t));
  EXPECT_FALSE(MayEqual(s, s + 1));
}

TEST_F(DimTest, FaultsAreInvalid) {
  for (const Dim dim :
       {Dim(INT64_MAX) + 1, Dim(INT64_MAX) * s * 2, FloorDiv(s, 0), Mod(1, 0),
        Dim(GT_DIM_INVALID) * 0, Dim(GT_DIM_SYMBOLIC + 1) - 1, Dim(GT_DIM_INVALID + 1),
        Dim::Symbol("a b", 0), Dim::Symbol("a", 2, 1), Dim::Apply(99, s, t)}) {
    EXPECT_FALSE(dim.valid());
  }
}

TEST_F(DimTest, GrowthIsBounded) {
  Dim wide = s + t;
  Dim deep = s;
  for (int i = 0; i < 1000; ++i) {
    wide = wide * (s + t + i);
    deep = Mod(deep + s, t + i);
  }
  EXPECT_FALSE(wide.valid());
  EXPECT_FALSE(deep.valid());
}

// The same ops on symbols and on their values must agree, and the bounds must hold the value.
TEST_F(DimTest, SimplificationKeepsValues) {
  std::mt19937 random(1);
  const auto pick = [&](int64_t min, int64_t max) {
    return std::uniform_int_distribution(min, max)(random);
  };
  const Dim u = Dim::Symbol("u", -5, 5);
  int compared = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const Bindings bindings = {
        {s.raw(), pick(1, 12)}, {t.raw(), pick(2, 64)}, {u.raw(), pick(-5, 5)}};
    std::vector<std::pair<Dim, Dim>> pool;
    for (const Dim leaf : {s, t, u, Dim(pick(-4, 8)), Dim(pick(2, 4))})
      pool.emplace_back(leaf, leaf.Substitute(bindings));
    for (int step = 0; step < 8; ++step) {
      const auto op = static_cast<gt_dim_op>(pick(GT_DIM_ADD, GT_DIM_LESS));
      const auto [a, a_value] = pool[random() % pool.size()];
      const auto [b, b_value] = pool[random() % pool.size()];
      const Dim value = Dim::Apply(op, a_value, b_value);
      if (!value.valid()) continue;
      const Dim result = Dim::Apply(op, a, b);
      ASSERT_EQ(result.Substitute(bindings), value)
          << "op " << op << " of " << a.text() << " and " << b.text();
      ASSERT_LE(result.bounds().min, value.raw()) << result.text();
      ASSERT_GE(result.bounds().max, value.raw()) << result.text();
      pool.emplace_back(result, value);
      ++compared;
    }
  }
  EXPECT_GT(compared, 20000);
}

TEST_F(DimTest, ThreadsAgree) {
  std::array<std::vector<Dim>, 4> made;
  {
    std::vector<std::jthread> threads;
    for (std::vector<Dim>& dims : made) {
      threads.emplace_back([&] {
        for (int i = 2; i < 500; ++i) dims.push_back(FloorDiv(s + t * Dim::Symbol("n", i), i));
      });
    }
  }
  for (const std::vector<Dim>& dims : made) EXPECT_EQ(dims, made[0]);
}

}  // namespace
}  // namespace geartrain
