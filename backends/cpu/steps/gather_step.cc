// Gathers by one index tensor, as embeddings do.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/panels.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// A tied embedding is read from the panels of its product, so that it is held once.
bool IsAlsoMultiplied(sdk::Node gather, const Access& table) {
  const sdk::Value weight = gather.operand(0);
  if (!weight.node().Is("constant") || weight.rank() != 2) return false;
  return std::ranges::any_of(weight.users(), [&](sdk::Node user) {
    const std::optional<Region> region = Region::Of(user);
    if (!region || !region->anchor().Is("matmul") || !region->anchor().GetFlag("transpose_b"))
      return false;
    const std::optional<Access> right = region->RightMatrix();
    return right && right->packable && user.operand(right->operand) == weight &&
           right->view.sizes == table.view.sizes && right->view.IsContiguous();
  });
}

// The table is [outer, size, row], and the result [outer, indices, row].
class GatherStep : public Step {
 public:
  GatherStep(sdk::Node node, const Access& table, const Access& indices, const Device& device)
      : table_(table), indices_(indices), wrap_(node.GetFlag("wrap")) {
    const int64_t axis = node.GetInt("axis");
    element_bytes_ = static_cast<int64_t>(gt_dtype_size(table.dtype));
    outer_ = table.view.Axes(0, axis).element_count();
    size_ = table.view.sizes[axis];
    row_bytes_ = table.view.Axes(axis + 1, table.view.rank()).element_count() * element_bytes_;
    count_ = indices.view.element_count();
    threads_ = device.ThreadsForElements(node.result().element_count());
    if (axis != 0 || !IsAlsoMultiplied(node, table)) return;
    Access columns = table;
    columns.view = table.view.Transposed({1, 0});
    panels_.emplace(columns, std::vector<int64_t>{0}, device);
  }

  absl::Status Prepare(sdk::Context context) override {
    return panels_ ? panels_->Prepare(context) : absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* /*workspace*/) const override {
    const int64_t* indices =
        static_cast<const int64_t*>(operands[indices_.operand]) + indices_.view.offset;
    for (int64_t i = 0; i < count_; ++i) {
      if (indices[i] >= size_ || indices[i] < (wrap_ ? -size_ : 0)) {
        return {GT_OUT_OF_RANGE,
                absl::StrCat("index ", indices[i], " is out of range for an axis of size ", size_)};
      }
    }
    if (panels_) {
      const auto gather = element_bytes_ == 4 ? &GatherStep::GatherColumns<float>
                                              : &GatherStep::GatherColumns<uint16_t>;
      (this->*gather)(panels_->Get(operands, nullptr), indices, results[0]);
      return {};
    }
    const std::byte* table = static_cast<const std::byte*>(operands[table_.operand]) +
                             table_.view.offset * element_bytes_;
    auto* out = static_cast<std::byte*>(results[0]);
    ParallelRanges(threads_, outer_ * count_, [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row) {
        const int64_t index = indices[row % count_];
        const int64_t source = row / count_ * size_ + (index < 0 ? index + size_ : index);
        std::memcpy(out + row * row_bytes_, table + source * row_bytes_, row_bytes_);
      }
    });
    return {};
  }
  const char* kernel() const override { return "gather"; }

 private:
  template <typename T>
  void GatherColumns(const void* panels, const int64_t* indices, void* result) const {
    const PanelLayout& layout = panels_->layout();
    const auto* packed = static_cast<const T*>(panels);
    auto* out = static_cast<T*>(result);
    ParallelRanges(threads_, count_, [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row) {
        const int64_t col = indices[row] < 0 ? indices[row] + size_ : indices[row];
        const int64_t panel = layout.PanelOf(col);
        const int64_t width = layout.width(panel);
        const T* from = packed + layout.offset(panel) + col - layout.first_col(panel);
        for (int64_t k = 0; k < layout.depth(); ++k)
          out[row * layout.depth() + k] = from[k * width];
      }
    });
  }

  Access table_;
  Access indices_;
  bool wrap_;
  int64_t element_bytes_;
  int64_t outer_;
  int64_t size_;
  int64_t row_bytes_;
  int64_t count_;
  int threads_;
  std::optional<Panels> panels_;
};

}  // namespace

std::unique_ptr<Step> PlanGather(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = region.PlainAnchorOperands();
  if (!operands || operands->size() != 2) return nullptr;
  return std::make_unique<GatherStep>(region.anchor(), (*operands)[0], (*operands)[1], device);
}

}  // namespace geartrain::cpu
