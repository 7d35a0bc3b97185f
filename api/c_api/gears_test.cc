// Transform and recover through the C API.
#include <memory>
#include <numeric>
#include <vector>

#include "tests/support/ir_model.h"
#include "tests/support/outcome.h"

namespace geartrain::testing {
namespace {

using ::testing::ElementsAre;
using Sizes = std::vector<int64_t>;

// Five rows of three, which make groups of 4 x 4 and 2 x 4.
class PlainGears : public ::testing::Test {
 protected:
  void SetUp() override {
    std::iota(data_.begin(), data_.end(), 1);
    ASSERT_EQ(
        Outcome(TakeStatus(gt_gears_create("shape_handling {type: BATCHSIZE gears: [2, 4] value: "
                                           "-1} shape_handling {type: SEQLEN gears: 4 value: -1}",
                                           &gears_))),
        "OK");
  }
  void TearDown() override {
    gt_tensor_free(&output_);
    gt_groups_free(groups_);
    gt_gears_free(gears_);
  }

  std::string Transform(const gt_gear_hooks* hooks = nullptr) {
    const gt_tensor input = {data_.data(), shape_.data(), nullptr, GT_F32, 2};
    return Outcome(TakeStatus(gt_gears_transform(gears_, &input, 1, hooks, &groups_)));
  }
  gt_tensor Group(size_t index) const { return *gt_groups_inputs(groups_, index); }
  std::string Recover(const std::vector<gt_tensor>& results, const gt_result_axes* axes = nullptr) {
    gt_tensor_free(&output_);
    return Outcome(TakeStatus(gt_groups_recover(groups_, results.data(), 1, axes, &output_)));
  }
  static std::vector<float> Values(const gt_tensor& tensor) {
    const auto* first = static_cast<const float*>(tensor.data);
    return {first, first + tensor.shape[0] * tensor.shape[1]};
  }

  std::vector<float> data_ = std::vector<float>(15);
  Sizes shape_ = {5, 3};
  gt_gears* gears_ = nullptr;
  gt_groups* groups_ = nullptr;
  gt_tensor output_ = {};
};

TEST_F(PlainGears, PadSplitTrimAndJoin) {
  ASSERT_EQ(Transform(), "OK");
  ASSERT_EQ(gt_groups_count(groups_), 2);
  EXPECT_THAT(Values(Group(1)), ElementsAre(13, 14, 15, -1, -1, -1, -1, -1));
  EXPECT_EQ(gt_groups_inputs(groups_, 2), nullptr);
  ASSERT_EQ(Recover({Group(0), Group(1)}), "OK");
  EXPECT_THAT(Sizes(output_.shape, output_.shape + 2), ElementsAre(5, 4));
  const gt_result_axes axes = {0, 0b10};
  ASSERT_EQ(Recover({Group(0), Group(1)}, &axes), "OK");
  EXPECT_EQ(Values(output_), data_);
}

TEST_F(PlainGears, ResultsWithoutRowsMustAgree) {
  ASSERT_EQ(Transform(), "OK");
  const gt_tensor first = {data_.data(), nullptr, nullptr, GT_F32, 0};
  const gt_tensor second = {data_.data() + 1, nullptr, nullptr, GT_F32, 0};
  EXPECT_EQ(Recover({first, first}), "OK");
  EXPECT_THAT(Recover({first, second}), HasSubstr("differs from group to group"));
  const gt_result_axes axes = {1, 0};
  EXPECT_THAT(Recover({Group(0), Group(1)}, &axes), HasSubstr("does not have the groups' rows"));
}

TEST_F(PlainGears, WritesToPaddedCopiesGetBack) {
  ASSERT_EQ(Transform(), "OK");
  static_cast<float*>(Group(1).data)[2] = 99;
  data_[0] = 77;  // The first group's copy is unchanged, and must not undo this.
  ASSERT_EQ(Recover({Group(0), Group(1)}), "OK");
  EXPECT_EQ(data_[14], 99);
  EXPECT_EQ(data_[0], 77);
}

TEST_F(PlainGears, HooksSeeEachGroupAndCanFail) {
  int calls = 0;
  const gt_gear_hooks hooks = {
      sizeof(hooks), &calls,
      [](void* user, size_t, const gt_tensor*, size_t) {
        return ++*static_cast<int*>(user) > 0 ? 0 : 1;
      },
      [](void*, size_t group, gt_tensor*, size_t) { return static_cast<int32_t>(group); }};
  ASSERT_EQ(Transform(&hooks), "OK");
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(Recover({Group(0), Group(1)}), "the after hook failed on group 1");
}

}  // namespace
}  // namespace geartrain::testing
