#include "backends/cpu/steps/quantized_weights.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "backends/cpu/host/thread_pool.h"
#include "geartrain/kit/elements.h"
#include "geartrain/kit/quantized.h"
#include "geartrain/kit/status_macros.h"

namespace geartrain::cpu {
namespace {

static_assert(kChunk == kQuantizedChunk);

bool IsWholeConstant(const std::optional<Access>& x) {
  return x && x->packable && x->view.IsContiguous() &&
         x->view.element_count() == x->operand_elements;
}

}  // namespace

// Holds a copy of the description, since packed weights outlive the step that asked for them.
class CodePanels::Packing : public sdk::Packing {
 public:
  explicit Packing(const CodePanels& codes) : codes_(codes) {}

  std::string key() const override {
    return absl::StrCat("cpu codes ", codes_.bits_, " ", codes_.run_bytes_, " ", codes_.taps_, " ",
                        codes_.gemm_.lanes, " ", codes_.layout_.panels());
  }
  size_t packed_bytes() const override {
    return (codes_.layout_.size() + codes_.layout_.panels()) * sizeof(uint32_t);
  }
  void Pack(const void* original, void* packed) const override {
    codes_.tally_->Add(static_cast<int64_t>(packed_bytes()));
    codes_.Pack(static_cast<const uint8_t*>(original), static_cast<uint32_t*>(packed));
  }
  bool reversible() const override { return true; }
  void Unpack(const void* packed, void* original) const override {
    for (int64_t col = 0; col < codes_.layout_.cols(); ++col) {
      codes_.ReadColumn(static_cast<const uint32_t*>(packed), col,
                        static_cast<uint8_t*>(original) + col * codes_.run_bytes_ * codes_.taps_);
    }
  }

 private:
  CodePanels codes_;
};

std::optional<CodePanels> CodePanels::Of(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  const std::optional<Access> codes = region.Operand(node, 1);
  if (!IsWholeConstant(codes)) return std::nullopt;
  return CodePanels(*codes, node.Is("quantized_conv") ? 8 : node.GetInt("bits"), device);
}

CodePanels::CodePanels(const Access& codes, int64_t bits, const Device& device)
    : operand_(codes.operand),
      bits_(bits),
      run_bytes_(codes.view.sizes[1]),
      taps_(codes.operand_elements / codes.view.sizes[0] / run_bytes_),
      layout_(taps_ * run_chunks() * bits, codes.view.sizes[0], device.threads, device.gemm),
      gemm_(device.gemm),
      kernels_(device.integer),
      threads_(device.ThreadsForElements(layout_.size())),
      tally_(device.weights.get()) {}

absl::Status CodePanels::Prepare(sdk::Context context, size_t operand) {
  const void* packed = nullptr;
  GT_RETURN_IF_ERROR(context.Pack(operand, std::make_unique<Packing>(*this), &packed));
  packed_ = static_cast<const uint32_t*>(packed);
  return absl::OkStatus();
}

float CodePanels::norm() const {
  if (packed_ == nullptr) return 0;
  const uint32_t* norms = packed_ + layout_.size();
  return std::bit_cast<float>(*std::max_element(norms, norms + layout_.panels()));
}

void CodePanels::Pack(const uint8_t* original, uint32_t* packed) const {
  ParallelRanges(threads_, layout_.panels(), [&](int64_t first, int64_t last, int /*thread*/) {
    for (int64_t panel = first; panel < last; ++panel) {
      uint32_t* to = packed + layout_.offset(panel);
      PackPanel(original, panel, to);
      const float norm =
          bits_ == 8 ? kernels_.largest_half_norm(to, taps_ * run_chunks(), layout_.cols(panel))
                     : 0;
      packed[layout_.size() + panel] = std::bit_cast<uint32_t>(norm);
    }
  });
}

// A piece of each column is lined up first, and then four bytes are moved as a float is.
void CodePanels::PackPanel(const uint8_t* original, int64_t panel, uint32_t* packed) const {
  constexpr int64_t kPiece = 256;
  constexpr int64_t kMostCols = 64;
  alignas(64) float pieces[kMostCols][kPiece / 4];
  const int64_t cols = layout_.cols(panel);
  const int64_t padded_bytes = run_chunks() * 4 * bits_;
  const uint8_t* corner = original + layout_.first_col(panel) * run_bytes_ * taps_;
  for (int64_t tap = 0; tap < taps_; ++tap) {
    for (int64_t start = 0; start < padded_bytes; start += kPiece) {
      const int64_t bytes = std::min(kPiece, padded_bytes - start);
      const int64_t real = std::min(bytes, run_bytes_ - start);
      for (int64_t col = 0; col < cols; ++col) {
        const uint8_t* from = corner + (col * run_bytes_ + start) * taps_ + tap;
        auto* piece = reinterpret_cast<uint8_t*>(pieces[col]);
        if (taps_ == 1) {
          std::memcpy(piece, from, real);
        } else {
          for (int64_t i = 0, step = taps_; i < real; ++i) piece[i] = from[i * step];
        }
        std::memset(piece + real, bits_ == 8 ? 0x80 : 0x88, bytes - real);
      }
      gemm_.pack_panel({pieces, 1, kPiece / 4}, bytes / 4, cols, reinterpret_cast<float*>(packed));
      packed += bytes / 4 * layout_.width(panel);
    }
  }
}

void CodePanels::ReadColumn(const uint32_t* packed, int64_t col, uint8_t* codes) const {
  const int64_t panel = layout_.PanelOf(col);
  const int64_t width = layout_.width(panel);
  const uint32_t* run = packed + layout_.offset(panel) + col - layout_.first_col(panel);
  for (int64_t tap = 0; tap < taps_; ++tap, run += run_chunks() * bits_ * width) {
    for (int64_t i = 0; i < run_bytes_; ++i)
      codes[i * taps_ + tap] = run[i / 4 * width] >> i % 4 * 8;
  }
}

class ScalePanels::Packing : public sdk::Packing {
 public:
  explicit Packing(const ScalePanels& scales) : scales_(scales) {}

  std::string key() const override {
    const PanelLayout& layout = scales_.layout_;
    return absl::StrCat("cpu scales ", scales_.groups_, " ", layout.panels(), " ", layout.width(0),
                        " ", packed_bytes());
  }
  size_t packed_bytes() const override {
    return scales_.Offset(scales_.layout_.first_col(scales_.layout_.panels()));
  }
  void Pack(const void* original, void* packed) const override {
    std::memset(packed, 0, packed_bytes());
    ForEachScale([&](int64_t plain, int64_t in_panel) {
      Move(scales_.dtype_, static_cast<const std::byte*>(original) + plain, scales_.packed_dtype(),
           static_cast<std::byte*>(packed) + in_panel);
    });
  }
  bool reversible() const override { return true; }
  void Unpack(const void* packed, void* original) const override {
    ForEachScale([&](int64_t plain, int64_t in_panel) {
      Move(scales_.packed_dtype(), static_cast<const std::byte*>(packed) + in_panel, scales_.dtype_,
           static_cast<std::byte*>(original) + plain);
    });
  }

 private:
  static void Move(gt_dtype dtype, const std::byte* from, gt_dtype to_dtype, std::byte* to) {
    if (dtype != to_dtype) return StoreFromDouble(to_dtype, LoadAsDouble(dtype, from), to);
    dtype == GT_F32 ? std::memcpy(to, from, 4) : std::memcpy(to, from, 2);
  }

  // Calls visit(where it is in the original, and in the panels), in bytes.
  template <typename Visit>
  void ForEachScale(const Visit& visit) const {
    const PanelLayout& layout = scales_.layout_;
    const int64_t groups = scales_.groups_;
    const int64_t plain_size = gt_dtype_size(scales_.dtype_);
    const int64_t packed_size = gt_dtype_size(scales_.packed_dtype());
    for (int64_t panel = 0, plain = 0; panel < layout.panels(); ++panel) {
      const int64_t corner = scales_.Offset(layout.first_col(panel));
      const int64_t width = layout.width(panel);
      for (int64_t col = 0, cols = layout.cols(panel); col < cols; ++col) {
        for (int64_t group = 0; group < groups; ++group, plain += plain_size)
          visit(plain, corner + (group * width + col) * packed_size);
      }
    }
  }

  ScalePanels scales_;
};

std::optional<ScalePanels> ScalePanels::Of(const Region& region, const PanelLayout& layout) {
  const std::optional<Access> scales = region.Operand(region.anchor(), 2);
  if (!IsWholeConstant(scales) || scales->dtype == GT_F64) return std::nullopt;
  return ScalePanels(*scales, layout);
}

ScalePanels::ScalePanels(const Access& scales, const PanelLayout& layout)
    : operand_(scales.operand),
      dtype_(scales.dtype),
      groups_(scales.operand_elements / layout.cols()),
      layout_(layout) {}

absl::Status ScalePanels::Prepare(sdk::Context context) {
  const void* packed = nullptr;
  GT_RETURN_IF_ERROR(context.Pack(operand_, std::make_unique<Packing>(*this), &packed));
  packed_ = static_cast<const std::byte*>(packed);
  return absl::OkStatus();
}

}  // namespace geartrain::cpu
