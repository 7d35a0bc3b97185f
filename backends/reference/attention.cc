// Scaled dot-product attention, for one head and a chunk of its queries at a time.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "backends/reference/gemm.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "backends/reference/softmax.h"

namespace geartrain::reference {
namespace {

class Attend {
 public:
  Attend(sdk::Node node, Kernel& kernel)
      : dtype_(node.result().dtype()),
        scale_(node.GetFloat("scale")),
        causal_(node.GetFlag("causal")),
        batch_(node.operand(0).dim(0).raw()),
        heads_(node.operand(0).dim(1).raw()),
        queries_(node.operand(0).dim(2).raw()),
        depth_(node.operand(0).dim(3).raw()),
        groups_(node.operand(2).dim(1).raw()),
        keys_(node.operand(2).dim(2).raw()),
        width_(node.operand(2).dim(3).raw()),
        scores_slot_(kernel.Reserve({std::min(kGemmTile, queries_), keys_})),
        mask_slot_(kernel.Reserve({keys_})),
        gemm_slot_(ReserveGemmScratch(kernel)) {
    if (node.operand_count() == 4) {
      mask_dtype_ = node.operand(3).dtype();
      mask_strides_ = Strides(node.operand(3).sizes());
    }
    kernel.flops = GemmSizes{batch_ * heads_ * queries_, keys_, depth_ + width_}.flops();
  }

  absl::Status operator()(const Call& call) const {
    for (int64_t batch = 0; batch < batch_; ++batch) {
      for (int64_t head = 0; head < heads_; ++head) {
        for (int64_t first = 0; first < queries_; first += kGemmTile) {
          RunChunk(call, batch, head, first, std::min(kGemmTile, queries_ - first));
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  void RunChunk(const Call& call, int64_t batch, int64_t head, int64_t first, int64_t count) const {
    const int64_t query_row = (batch * heads_ + head) * queries_ + first;
    const int64_t key_row = (batch * groups_ + head / (heads_ / groups_)) * keys_;
    auto* scores = call.Scratch<double>(scores_slot_);
    Gemm({count, keys_, depth_}, {dtype_, call.operands[0], query_row * depth_, depth_, 1},
         {dtype_, call.operands[1], key_row * depth_, depth_, 1}, {GT_F64, scores, 0, keys_, 1},
         call, gemm_slot_);
    for (int64_t i = 0; i < count; ++i) {
      const std::span<double> row(scores + i * keys_, keys_);
      for (double& score : row) score *= scale_;
      Mask(call, batch, head, first + i, row);
      if (std::ranges::all_of(row, [](double score) { return score == -kInfinity; })) {
        std::ranges::fill(row, 0);
      } else {
        SoftmaxInPlace(row, /*log=*/false);
      }
    }
    Gemm({count, width_, keys_}, {GT_F64, scores, 0, keys_, 1},
         {dtype_, call.operands[2], key_row * width_, 1, width_},
         {dtype_, call.results[0], query_row * width_, width_, 1}, call, gemm_slot_);
  }

  void Mask(const Call& call, int64_t batch, int64_t head, int64_t query,
            std::span<double> row) const {
    if (!mask_strides_.empty()) {
      auto* mask = call.Scratch<double>(mask_slot_);
      const int64_t offset =
          batch * mask_strides_[0] + head * mask_strides_[1] + query * mask_strides_[2];
      Load(mask_dtype_, call.operands[3], {offset, keys_, mask_strides_[3]}, mask);
      for (int64_t key = 0; key < keys_; ++key) {
        if (mask_dtype_ != GT_BOOL) {
          row[key] += mask[key];
        } else if (mask[key] == 0) {
          row[key] = -kInfinity;
        }
      }
    }
    if (causal_) {
      for (int64_t key = query + 1; key < keys_; ++key) row[key] = -kInfinity;
    }
  }

  gt_dtype dtype_;
  double scale_;
  bool causal_;
  int64_t batch_;
  int64_t heads_;
  int64_t queries_;
  int64_t depth_;
  int64_t groups_;
  int64_t keys_;
  int64_t width_;
  size_t scores_slot_;
  size_t mask_slot_;
  size_t gemm_slot_;
  gt_dtype mask_dtype_ = GT_BOOL;
  Ints mask_strides_;  // Empty where there is no mask.
};

}  // namespace

Kernel Attention(sdk::Node node) {
  Kernel kernel;
  kernel.run = Attend(node, kernel);
  return kernel;
}

}  // namespace geartrain::reference
