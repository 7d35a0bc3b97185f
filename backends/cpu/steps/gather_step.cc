// Reads the rows or elements that indices name, as embeddings do.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/host/thread_pool.h"
#include "backends/cpu/steps/gemm.h"
#include "backends/cpu/steps/panels.h"
#include "backends/cpu/steps/places.h"
#include "backends/cpu/steps/quantized_weights.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {
namespace {

// A tied embedding is read from the panels of its product, so that it is held once.
std::optional<Panels> TiedPanels(sdk::Node gather, const Access& table, const Device& device) {
  const sdk::Value weight = gather.operand(0);
  if (!weight.node().Is("constant") || weight.rank() != 2) return std::nullopt;
  for (const sdk::Node user : weight.users()) {
    std::optional<Region> region = Region::Of(user);
    if (!region || !region->anchor().Is("matmul") || !region->anchor().GetFlag("transpose_b"))
      continue;
    region->ReadThroughWidenings();
    const std::optional<std::vector<Access>> factors = region->AnchorOperands();
    if (!factors) continue;
    const Access& right = factors->back();
    if (!right.packable || user.operand(right.operand) != weight ||
        right.view.sizes != table.view.sizes || !right.view.IsContiguous())
      continue;
    Access columns = table;
    columns.view = table.view.Transposed({1, 0});
    return Panels(columns, {0}, device, PairedRun(factors->front(), table.view.sizes[1]));
  }
  return std::nullopt;
}

// The same for a quantized one.
std::optional<CodePanels> TiedCodes(sdk::Node gather, const Device& device) {
  const sdk::Value table = gather.operand(0);
  if (table.dtype() != GT_U8 || !table.node().Is("constant")) return std::nullopt;
  for (const sdk::Node user : table.users()) {
    const std::optional<Region> region = Region::Of(user);
    if (!region || !region->anchor().Is("quantized_matmul")) continue;
    const std::optional<CodePanels> codes = CodePanels::Of(*region, device);
    if (codes && user.operand(codes->operand()) == table &&
        codes->layout().cols() == table.dim(0).raw() && table.rank() == 2)
      return codes;
  }
  return std::nullopt;
}

class GatherStep : public Step {
 public:
  GatherStep(sdk::Node node, const std::vector<Access>& operands, const Device& device)
      : table_(operands[0]),
        places_(node, std::span(operands).subspan(1), node.result().sizes(), device),
        gather_(IndexKernelsFor(device.isa).gather),
        element_bytes_(static_cast<int64_t>(gt_dtype_size(table_.dtype))),
        threads_(device.ThreadsForElements(node.result().element_count())) {
    if (node.GetInt("axis") != 0 || operands.size() != 2) return;
    codes_ = TiedCodes(node, device);
    panels_ = TiedPanels(node, table_, device);
  }

  absl::Status Prepare(sdk::Context context) override {
    places_.Prepare();
    if (codes_) return codes_->Prepare(context, table_.operand);
    return panels_ ? panels_->Prepare(context) : absl::OkStatus();
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    auto* places = static_cast<int64_t*>(workspace);
    if (sdk::Status status = places_.Find(operands, places); !status.ok()) return status;
    if (codes_) {
      GatherCodes(places, static_cast<uint8_t*>(results[0]));
      return {};
    }
    if (panels_) {
      const auto gather = element_bytes_ == 4 ? &GatherStep::GatherColumns<float>
                                              : &GatherStep::GatherColumns<uint16_t>;
      (this->*gather)(panels_->Get(operands, nullptr), places, results[0]);
      return {};
    }
    const std::byte* table = static_cast<const std::byte*>(operands[table_.operand]) +
                             table_.view.offset * element_bytes_;
    const int64_t count = places_.count();
    ParallelRanges(threads_, places_.outer() * count, [&](int64_t first, int64_t last, int) {
      for (int64_t outer = first / count; first < last; ++outer) {
        const int64_t rows = std::min(last, (outer + 1) * count) - first;
        gather_(table + outer * places_.slab() * element_bytes_, places + (first - outer * count),
                rows, places_.row(), element_bytes_,
                static_cast<std::byte*>(results[0]) + first * places_.row() * element_bytes_);
        first += rows;
      }
    });
    return {};
  }
  const char* kernel() const override { return "gather"; }
  size_t workspace_bytes() const override { return places_.bytes(); }

 private:
  template <typename T>
  void GatherColumns(const void* panels, const int64_t* places, void* result) const {
    const PanelLayout& layout = panels_->layout();
    const auto* packed = static_cast<const T*>(panels);
    auto* out = static_cast<T*>(result);
    ParallelRanges(threads_, places_.count(), [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row) {
        const int64_t col = places[row] / places_.row();
        const int64_t panel = layout.PanelOf(col);
        const T* from = packed + (col - layout.first_col(panel)) * panels_->column_step();
        for (int64_t k = 0; k < places_.row(); ++k)
          out[row * places_.row() + k] = from[panels_->PlaceOf(k, panel)];
      }
    });
  }

  void GatherCodes(const int64_t* places, uint8_t* out) const {
    ParallelRanges(threads_, places_.count(), [&](int64_t first, int64_t last, int /*thread*/) {
      for (int64_t row = first; row < last; ++row)
        codes_->ReadColumn(places[row] / places_.row(), out + row * places_.row());
    });
  }

  Access table_;
  Places places_;
  decltype(IndexKernels::gather) gather_;
  int64_t element_bytes_;
  int threads_;
  std::optional<Panels> panels_;
  std::optional<CodePanels> codes_;
};

}  // namespace

std::unique_ptr<Step> PlanGather(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = region.AnchorOperands();
  if (!operands || region.result().node() != region.anchor() ||
      !operands->front().view.IsContiguous())
    return nullptr;
  return std::make_unique<GatherStep>(region.anchor(), *operands, device);
}

}  // namespace geartrain::cpu
