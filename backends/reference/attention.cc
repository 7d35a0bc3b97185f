// Scaled dot-product attention and its gradient, for one head and a chunk of its queries at a time.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>

#include "absl/status/status.h"
#include "backends/reference/gemm.h"
#include "backends/reference/kernel.h"
#include "backends/reference/lanes.h"
#include "backends/reference/loop.h"
#include "backends/reference/softmax.h"
#include "geartrain/kit/attention.h"
#include "geartrain/kit/random.h"

namespace geartrain::reference {
namespace {

class Attend {
 public:
  Attend(sdk::Node node, Kernel& kernel)
      : dtype_(node.result().dtype()),
        scale_(node.GetFloat("scale")),
        is_plain_(node.Is("plain_attention")),
        fill_(is_plain_ ? node.GetFloat("fill") : -kInfinity),
        causal_(!is_plain_ && node.GetFlag("causal")),
        is_gradient_(node.Is("attention_gradient")),
        dropout_(DropoutOf(node)),
        mask_operand_(MaskOperand(node)),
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
    if (HasMask(node)) {
      mask_dtype_ = node.operand(mask_operand_).dtype();
      mask_strides_ = Strides(node.operand(mask_operand_).sizes());
    }
    if (dropout_ > 0) seed_strides_ = Strides(node.operand(kSeedsOperand).sizes(), 4);
    if (is_gradient_) {
      of_scores_slot_ = kernel.Reserve({std::min(kGemmTile, queries_), keys_});
      sums_slot_ = kernel.Reserve({2, keys_, depth_ + width_});
    }
    kernel.flops = GemmSizes{batch_ * heads_ * queries_, keys_, depth_ + width_}.flops();
  }

  absl::Status operator()(const Call& call) const {
    const int64_t summed = is_gradient_ ? keys_ * (depth_ + width_) : 0;
    auto* sums = call.Scratch<double>(sums_slot_);
    for (int64_t group = 0; group < batch_ * groups_; ++group) {
      std::fill_n(sums, summed, 0);
      const int64_t members = heads_ / groups_;
      for (int64_t head = group * members; head < (group + 1) * members; ++head) {
        for (int64_t first = 0; first < queries_; first += kGemmTile) {
          RunChunk(call, head / heads_, head % heads_, first,
                   std::min(kGemmTile, queries_ - first));
          for (int64_t i = 0; i < summed; ++i) sums[i] += sums[summed + i];
        }
      }
      if (!is_gradient_) continue;
      Store(dtype_, call.results[1], {group * keys_ * depth_, keys_ * depth_}, sums);
      Store(dtype_, call.results[2], {group * keys_ * width_, keys_ * width_},
            sums + keys_ * depth_);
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
      if (!is_plain_ &&
          std::ranges::all_of(row, [](double score) { return score == -kInfinity; })) {
        std::ranges::fill(row, 0);
      } else {
        SoftmaxInPlace(row, /*log=*/false);
      }
    }
    const auto drop = [&](double* rows) {
      for (int64_t i = 0; dropout_ > 0 && i < count; ++i)
        Drop(call, batch, head, first + i, rows + i * keys_);
    };
    if (!is_gradient_) {
      drop(scores);
      return Gemm({count, width_, keys_}, {GT_F64, scores, 0, keys_, 1},
                  {dtype_, call.operands[2], key_row * width_, 1, width_},
                  {dtype_, call.results[0], query_row * width_, width_, 1}, call, gemm_slot_);
    }
    const void* gradient = call.operands[kGradientOperand];
    auto* of_scores = call.Scratch<double>(of_scores_slot_);
    Gemm({count, keys_, width_}, {dtype_, gradient, query_row * width_, width_, 1},
         {dtype_, call.operands[2], key_row * width_, width_, 1}, {GT_F64, of_scores, 0, keys_, 1},
         call, gemm_slot_);
    drop(of_scores);
    for (int64_t i = 0; i < count; ++i) ThroughSoftmax(scores + i * keys_, of_scores + i * keys_);
    drop(scores);
    auto* chunk = call.Scratch<double>(sums_slot_) + keys_ * (depth_ + width_);
    Gemm({count, depth_, keys_}, {GT_F64, of_scores, 0, keys_, 1},
         {dtype_, call.operands[1], key_row * depth_, 1, depth_},
         {dtype_, call.results[0], query_row * depth_, depth_, 1}, call, gemm_slot_);
    Gemm({keys_, depth_, count}, {GT_F64, of_scores, 0, 1, keys_},
         {dtype_, call.operands[0], query_row * depth_, 1, depth_}, {GT_F64, chunk, 0, depth_, 1},
         call, gemm_slot_);
    Gemm({keys_, width_, count}, {GT_F64, scores, 0, 1, keys_},
         {dtype_, gradient, query_row * width_, 1, width_},
         {GT_F64, chunk, keys_ * depth_, width_, 1}, call, gemm_slot_);
  }

  // Turns the gradient of a row of weights into that of its products.
  void ThroughSoftmax(const double* weights, double* gradient) const {
    const double mean = std::inner_product(weights, weights + keys_, gradient, 0.0);
    for (int64_t key = 0; key < keys_; ++key)
      gradient[key] = (gradient[key] - mean) * weights[key] * scale_;
  }

  void Drop(const Call& call, int64_t batch, int64_t head, int64_t query, double* row) const {
    const int64_t seed = static_cast<const int64_t*>(
        call.operands[kSeedsOperand])[batch * seed_strides_[0] + head * seed_strides_[1] +
                                      query * seed_strides_[2]];
    for (int64_t key = 0; key < keys_; ++key)
      row[key] *= RandomFraction(seed, key) < static_cast<float>(dropout_) ? 0 : 1 / (1 - dropout_);
  }

  void Mask(const Call& call, int64_t batch, int64_t head, int64_t query,
            std::span<double> row) const {
    if (!mask_strides_.empty()) {
      auto* mask = call.Scratch<double>(mask_slot_);
      const int64_t offset =
          batch * mask_strides_[0] + head * mask_strides_[1] + query * mask_strides_[2];
      Load(mask_dtype_, call.operands[mask_operand_], {offset, keys_, mask_strides_[3]}, mask);
      for (int64_t key = 0; key < keys_; ++key) {
        if (mask_dtype_ != GT_BOOL) {
          row[key] += mask[key];
        } else if (mask[key] == 0) {
          row[key] = fill_;
        }
      }
    }
    if (causal_) {
      for (int64_t key = query + 1; key < keys_; ++key) row[key] = -kInfinity;
    }
  }

  gt_dtype dtype_;
  double scale_;
  bool is_plain_;
  double fill_;
  bool causal_;
  bool is_gradient_;
  double dropout_;
  size_t mask_operand_;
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
  size_t of_scores_slot_ = 0;
  size_t sums_slot_ = 0;  // The gradients of one group's keys and values so far, then of one chunk.
  Ints seed_strides_;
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
