// The heart of non-maximum suppression. The front end sorts the boxes by their scores ahead of it,
// and lists those that stay after it.
#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "plugins/torchvision/steps.h"

namespace geartrain::torchvision {
namespace {

template <typename T>
class SuppressStep : public sdk::Step {
 public:
  explicit SuppressStep(sdk::Node node)
      : count_(node.result().element_count()), threshold_(node.GetFloat("iou_threshold")) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const auto* boxes = static_cast<const Box*>(operands[0]);
    auto* stays = static_cast<uint8_t*>(results[0]);
    Box* const kept = static_cast<Box*>(workspace);
    Box* end = kept;
    for (int64_t i = 0; i < count_; ++i) {
      // Padding is all zeros, and so overlaps nothing.
      const bool is_blank = boxes[i] == Box() && threshold_ >= 0;
      const auto hides = [&](const Box& better) { return Overlap(better, boxes[i]) > threshold_; };
      stays[i] = is_blank || std::none_of(kept, end, hides) ? 1 : 0;
      if (stays[i] != 0 && !is_blank) *end++ = boxes[i];
    }
    return {};
  }
  const char* kernel() const override { return "suppress"; }
  size_t workspace_bytes() const override { return count_ * sizeof(Box); }

 private:
  // Left, top, right and bottom.
  using Box = std::array<T, 4>;

  // The intersection over the union.
  static T Overlap(const Box& a, const Box& b) {
    const auto area = [](const Box& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
    const auto shared = [&](size_t axis) {
      return std::max(T{0}, std::min(a[axis + 2], b[axis + 2]) - std::max(a[axis], b[axis]));
    };
    const T intersection = shared(0) * shared(1);
    return intersection / (area(a) + area(b) - intersection);
  }

  int64_t count_;
  double threshold_;
};

// Whether each box overlaps no earlier one that stays by more than the threshold.
class Suppress : public sdk::Operator {
 public:
  static constexpr char kName[] = "torchvision.suppress";

  Definition Define() const override {
    return {1, 1, {sdk::Attr("iou_threshold", 0.0).Required()}};
  }

  sdk::Status Infer(sdk::Node node, std::vector<sdk::Type>* results) const override {
    const sdk::Value boxes = node.operand(0);
    if (!IsSingleOrDouble(boxes) || boxes.rank() != 2 || boxes.dim(1) != 4)
      return {GT_INVALID_ARGUMENT, "the boxes must be float32 or float64 [count, 4]"};
    *results = {{GT_BOOL, {boxes.dim(0)}}};
    return {};
  }

  // A box depends on the earlier ones only, so padding may follow them. They are never split, since
  // a sort comes first.
  std::string IndexMap(sdk::Node /*node*/) const override { return "a*->a"; }

  sdk::Status Prepare(sdk::Node node, sdk::Context /*context*/,
                      std::unique_ptr<sdk::Step>* step) const override {
    return PrepareStep<SuppressStep>(node, step);
  }
};

GEARTRAIN_REGISTER_OPERATOR(Suppress);

}  // namespace
}  // namespace geartrain::torchvision
