// Attention, a block of queries at a time, so that scores never leave the cache.
#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "backends/cpu/fused/tile_program.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/panels.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

constexpr int64_t kMaxBlockRows = 48;

// The offset of one head's row in a view of [batch, heads, rows, features].
int64_t RowPosition(const StridedView& view, int64_t batch, int64_t head, int64_t row) {
  return view.offset + batch * view.strides[0] + head * view.strides[1] + row * view.strides[2];
}

bool HasConsecutiveRows(const StridedView& view) {
  return view.sizes[3] == 1 || view.strides[3] == 1;
}

class AttentionStep : public Step {
 public:
  AttentionStep(sdk::Node node, const std::vector<Access>& operands, std::optional<Access> mask,
                StridedView out, const Device& device)
      : q_(operands[0]),
        k_(operands[1]),
        v_(operands[2]),
        mask_(std::move(mask)),
        out_(std::move(out)),
        scale_(static_cast<float>(node.GetFloat("scale"))),
        causal_(node.GetFlag("causal")),
        heads_(q_.view.sizes[1]),
        queries_(q_.view.sizes[2]),
        keys_(k_.view.sizes[2]),
        key_panels_(k_.view.sizes[3], keys_, 1, device.gemm),
        value_panels_(keys_, v_.view.sizes[3], 1, device.gemm),
        gemm_(device.gemm),
        rows_(device.rows),
        // An odd number of cache lines keeps the rows of a tile in different cache sets.
        score_stride_((CeilDiv(keys_, 16) | 1) * 16),
        threads_(device.ThreadsForFlops(2 * AttentionStep::flops())) {
    const int64_t fitting = device.l2_bytes / 4 / AlignedBytes(score_stride_);
    block_rows_ =
        std::clamp(fitting / gemm_.tile_rows * gemm_.tile_rows, gemm_.tile_rows, kMaxBlockRows);
    for (int64_t row = 0; row < std::min(block_rows_, queries_); ++row) {
      query_offsets_[row] = row * q_.view.strides[2];
      score_offsets_[row] = row * score_stride_;
    }
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    for (int thread = 0; thread < threads_; ++thread) *ScratchOf(workspace, thread).group = -1;
    const int64_t blocks = CeilDiv(queries_, block_rows_);
    ParallelFor(threads_, q_.view.sizes[0] * heads_ * blocks, [&](int64_t task, int thread) {
      const int64_t first = task % blocks * block_rows_;
      const Block block = {task / blocks / heads_, task / blocks % heads_, first,
                           std::min(block_rows_, queries_ - first)};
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
  struct Block {
    int64_t batch;
    int64_t head;
    int64_t first_query;
    int64_t rows;
  };
  struct Scratch {
    // Whose keys and values are packed here. A thread's next block usually needs the same.
    int64_t* group;
    float* keys;
    float* values;
    float* scores;
  };

  int64_t ScratchBytes() const {
    return AlignedBytes(2) + AlignedBytes(key_panels_.size()) + AlignedBytes(value_panels_.size()) +
           AlignedBytes(std::min(block_rows_, queries_) * score_stride_);
  }

  Scratch ScratchOf(void* workspace, int thread) const {
    std::byte* next = static_cast<std::byte*>(workspace) + thread * ScratchBytes();
    const auto take = [&](int64_t floats) {
      return std::exchange(next, next + AlignedBytes(floats));
    };
    return {reinterpret_cast<int64_t*>(take(2)), reinterpret_cast<float*>(take(key_panels_.size())),
            reinterpret_cast<float*>(take(value_panels_.size())), reinterpret_cast<float*>(next)};
  }

  void Pack(const PanelLayout& layout, Tile matrix, float* packed) const {
    auto* const corner = static_cast<float*>(matrix.data);
    for (int64_t panel = 0; panel < layout.panels(); ++panel) {
      matrix.data = corner + layout.first_col(panel) * matrix.col_stride;
      gemm_.pack_panel(matrix, layout.depth(), layout.cols(panel), packed + layout.offset(panel));
    }
  }

  void PackKeysAndValues(const Block& block, const void* const* operands,
                         const Scratch& scratch) const {
    const int64_t groups = k_.view.sizes[1];
    const int64_t group = block.head / (heads_ / groups);
    if (std::exchange(*scratch.group, block.batch * groups + group) == block.batch * groups + group)
      return;
    Tile keys = TileAt(k_, operands[k_.operand], RowPosition(k_.view, block.batch, group, 0));
    std::swap(keys.row_stride, keys.col_stride);
    Pack(key_panels_, keys, scratch.keys);
    Pack(value_panels_,
         TileAt(v_, operands[v_.operand], RowPosition(v_.view, block.batch, group, 0)),
         scratch.values);
  }

  // Multiplies by the panels that hold the first `cols` columns.
  void Multiply(GemmBlock product, const PanelLayout& layout, const float* packed,
                int64_t cols) const {
    static constexpr int64_t kOneRun = 0;
    product.run_offsets = &kOneRun;
    float* const corner = product.c;
    for (int64_t panel = 0; panel < layout.panels() && layout.first_col(panel) < cols; ++panel) {
      product.cols = layout.cols(panel);
      product.b = packed + layout.offset(panel);
      product.c = corner + layout.first_col(panel);
      gemm_.multiply(product);
    }
  }

  // Turns one row of scores into weights, and gives the factor that normalizes them.
  float Weigh(const Block& block, int64_t row, int64_t keys, const void* const* operands,
              float* scores) const {
    const int64_t query = block.first_query + row;
    const void* mask = nullptr;
    if (mask_) {
      mask = TileAt(*mask_, operands[mask_->operand],
                    RowPosition(mask_->view, block.batch, block.head, query))
                 .data;
    }
    const bool boolean = mask_ && mask_->dtype == GT_BOOL;
    const int64_t visible = causal_ ? std::min(keys, query + 1) : keys;
    std::fill(scores + visible, scores + keys, 0.0f);
    return rows_.attention_weights(scores, scale_,
                                   boolean ? nullptr : static_cast<const float*>(mask),
                                   boolean ? static_cast<const uint8_t*>(mask) : nullptr, visible);
  }

  void RunBlock(const Block& block, const void* const* operands, float* result,
                const Scratch& scratch) const {
    PackKeysAndValues(block, operands, scratch);
    const int64_t keys = causal_ ? std::min(keys_, block.first_query + block.rows) : keys_;

    GemmBlock product;
    product.rows = block.rows;
    product.a = static_cast<const float*>(operands[q_.operand]) +
                RowPosition(q_.view, block.batch, block.head, block.first_query);
    product.row_offsets = query_offsets_.data();
    product.run_length = key_panels_.depth();
    product.c = scratch.scores;
    product.c_stride = score_stride_;
    Multiply(product, key_panels_, scratch.keys, keys);

    std::array<float, kMaxBlockRows> factors;
    for (int64_t row = 0; row < block.rows; ++row) {
      factors[row] = Weigh(block, row, keys, operands, scratch.scores + score_offsets_[row]);
    }

    product.a = scratch.scores;
    product.row_offsets = score_offsets_.data();
    product.run_length = keys;
    product.c = result + RowPosition(out_, block.batch, block.head, block.first_query);
    product.c_stride = out_.strides[2];
    Multiply(product, value_panels_, scratch.values, value_panels_.cols());
    for (int64_t row = 0; row < block.rows; ++row) {
      float* out = product.c + row * product.c_stride;
      rows_.scale(out, factors[row], value_panels_.cols(), out);
    }
  }

  Access q_;
  Access k_;
  Access v_;
  std::optional<Access> mask_;
  StridedView out_;
  float scale_;
  bool causal_;
  int64_t heads_;
  int64_t queries_;
  int64_t keys_;
  PanelLayout key_panels_;
  PanelLayout value_panels_;
  GemmKernels gemm_;
  RowKernels rows_;
  int64_t score_stride_;
  int threads_;
  int64_t block_rows_;
  std::array<int64_t, kMaxBlockRows> query_offsets_ = {};
  std::array<int64_t, kMaxBlockRows> score_offsets_ = {};
};

// Where the anchor's result goes: the output itself, or the output before a final transpose.
std::optional<StridedView> OutputView(const Region& region) {
  const sdk::Node last = region.result().node();
  const StridedView packed = StridedView::Packed(last.result().sizes());
  if (last == region.anchor()) return packed;
  if (!last.Is("transpose") || last.operand(0).node() != region.anchor()) return std::nullopt;
  const sdk::Ints permutation = last.GetInts("permutation");
  sdk::Ints inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return packed.Transposed(inverse);
}

}  // namespace

std::unique_ptr<Step> PlanAttention(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<std::vector<Access>> operands = region.AnchorOperands();
  std::optional<StridedView> out = OutputView(region);
  if (!operands || !out || node.result().dtype() != GT_F32 || !HasConsecutiveRows(*out) ||
      !HasConsecutiveRows((*operands)[0].view)) {
    return nullptr;
  }
  std::optional<Access> mask;
  if (operands->size() == 4) {
    sdk::Ints scores = out->sizes;
    scores[3] = (*operands)[1].view.sizes[2];
    mask = (*operands)[3];
    mask->view = mask->view.BroadcastTo(scores);
    if (!HasConsecutiveRows(mask->view) || (mask->dtype != GT_BOOL && mask->dtype != GT_F32))
      return nullptr;
  }
  return std::make_unique<AttentionStep>(node, *operands, std::move(mask), *std::move(out), device);
}

}  // namespace geartrain::cpu
