// Attention, a block of queries at a time, so that scores never leave the cache.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/attention_blocks.h"
#include "backends/cpu/steps/attention_views.h"

namespace geartrain::cpu {
namespace {

class AttentionStep : public AttentionBlocks {
 public:
  AttentionStep(sdk::Node node, const std::vector<Access>& operands, StridedView out,
                const Device& device)
      : AttentionBlocks(node, operands, device),
        out_(std::move(out)),
        value_panels_(keys_, v_.view.sizes[3], 1, device.gemm),
        threads_(device.ThreadsForFlops(2 * AttentionStep::flops())) {}

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    for (int thread = 0; thread < threads_; ++thread) *ScratchOf(workspace, thread).packed = {};
    const int64_t blocks = CeilDiv(queries_, block_rows_);
    ParallelFor(threads_, q_.view.sizes[0] * heads_ * blocks, [&](int64_t task, int thread) {
      const int64_t first = task % blocks * block_rows_;
      Block block = {task / blocks / heads_, task / blocks % heads_, first,
                     std::min(block_rows_, queries_ - first)};
      if (mask_ && mask_->dtype == GT_BOOL) block.unmasked_keys = UnmaskedKeys(block, operands);
      RunBlock(block, operands, static_cast<float*>(results[0]), ScratchOf(workspace, thread));
    });
    return {};
  }
  const char* kernel() const override { return "attention"; }
  size_t workspace_bytes() const override { return threads_ * ScratchBytes(); }
  double flops() const override {
    return 2.0 * static_cast<double>(q_.view.element_count() + out_.element_count()) *
           static_cast<double>(keys_);
  }

 private:
  // Whose keys and values a thread has packed, and how many. Its next block usually needs the same.
  struct Packed {
    int64_t group = -1;
    int64_t keys = 0;
  };
  static constexpr int64_t kPackedFloats = sizeof(Packed) / sizeof(float);

  struct Scratch {
    Packed* packed;
    float* keys;
    float* values;
    float* weights;
  };

  int64_t ScratchBytes() const {
    return AlignedBytes(kPackedFloats) + AlignedBytes(key_panels_.size()) +
           AlignedBytes(value_panels_.size()) + AlignedBytes(block_rows_ * score_stride_);
  }

  Scratch ScratchOf(void* workspace, int thread) const {
    std::byte* next = static_cast<std::byte*>(workspace) + thread * ScratchBytes();
    return {reinterpret_cast<Packed*>(TakeFloats(next, kPackedFloats)),
            TakeFloats(next, key_panels_.size()), TakeFloats(next, value_panels_.size()),
            TakeFloats(next, 0)};
  }

  void PackMissing(const Block& block, const void* const* operands, const Scratch& scratch) const {
    const int64_t group = GroupOf(block.head);
    Packed& packed = *scratch.packed;
    if (const int64_t number = block.batch * heads_ + group; packed.group != number)
      packed = {number};
    while (packed.keys < KeysOf(block)) {
      const int64_t first = packed.keys;
      const int64_t key_panel = key_panels_.PanelOf(first);
      const int64_t count = key_panels_.cols(key_panel);
      gemm_.pack_panel(Transposed(RowsOf(k_, operands, block.batch, group, first)),
                       key_panels_.depth(), count, scratch.keys + key_panels_.offset(key_panel));
      Pack(value_panels_, RowsOf(v_, operands, block.batch, group, first), count, scratch.values,
           first);
      packed.keys += count;
    }
  }

  void RunBlock(const Block& block, const void* const* operands, float* result,
                const Scratch& scratch) const {
    PackMissing(block, operands, scratch);
    std::array<float, kMaxBlockRows> factors;
    Weigh(block, operands, scratch.keys, scratch.weights, factors.data());
    for (int64_t row = 0; row < block.rows; ++row)
      Drop(block, row, operands, scratch.weights + score_offsets_[row]);

    float* out = result + RowPosition(out_, block.batch, block.head, block.first_query);
    Multiply({.rows = block.rows,
              .a = scratch.weights,
              .row_offsets = score_offsets_.data(),
              .run_length = KeysOf(block),
              .c = out,
              .c_stride = out_.strides[2]},
             value_panels_, scratch.values, value_panels_.cols());
    for (int64_t row = 0; row < block.rows; ++row) {
      float* sums = out + row * out_.strides[2];
      rows_.scale(sums, factors[row], value_panels_.cols(), sums);
    }
  }

  StridedView out_;
  PanelLayout value_panels_;
  int threads_;
};

}  // namespace

std::unique_ptr<Step> PlanAttention(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = AttentionBlocks::ReadOperands(region);
  std::optional<StridedView> out = AttentionOutput(region);
  if (!operands || !out || !HasConsecutiveRows(*out)) return nullptr;
  return std::make_unique<AttentionStep>(region.anchor(), *operands, *std::move(out), device);
}

}  // namespace geartrain::cpu
