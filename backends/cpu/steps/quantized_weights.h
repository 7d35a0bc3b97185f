// The codes and scales of a quantized product, in the panels that the integer kernels read.
#ifndef BACKENDS_CPU_STEPS_QUANTIZED_WEIGHTS_H_
#define BACKENDS_CPU_STEPS_QUANTIZED_WEIGHTS_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "backends/cpu/device.h"
#include "backends/cpu/steps/panels.h"
#include "geartrain/kit/region.h"
#include "geartrain/sdk/context.h"

namespace geartrain::cpu {

// A column of the right-hand matrix is a row of the codes. It has a run for each tap of a filter,
// padded to whole chunks.
class CodePanels {
 public:
  // Of the region's quantized product. Empty unless its codes are a whole constant.
  static std::optional<CodePanels> Of(const Region& region, const Device& device);

  size_t operand() const { return operand_; }
  int64_t bits() const { return bits_; }
  int64_t taps() const { return taps_; }
  int64_t run_chunks() const { return CeilDiv(run_bytes_, 4 * bits_); }
  const PanelLayout& layout() const { return layout_; }

  // `operand` is where the step that is being prepared has the codes.
  absl::Status Prepare(sdk::Context context, size_t operand);
  const uint32_t* PanelFrom(int64_t col) const { return packed_ + col * layout_.depth(); }
  bool streams() const { return tally_->streams(); }
  // The largest norm of half a chunk; see geartrain/kit/quantized.h. 0 where it does not matter.
  float norm() const;
  // Gives back a row of the codes.
  void ReadColumn(int64_t col, uint8_t* codes) const { ReadColumn(packed_, col, codes); }

 private:
  class Packing;

  CodePanels(const Access& codes, int64_t bits, const Device& device);
  void Pack(const uint8_t* original, uint32_t* packed) const;
  void PackPanel(const uint8_t* original, int64_t panel, uint32_t* packed) const;
  void ReadColumn(const uint32_t* packed, int64_t col, uint8_t* codes) const;

  size_t operand_;
  int64_t bits_;
  int64_t run_bytes_;
  int64_t taps_;
  PanelLayout layout_;
  GemmKernels gemm_;
  IntegerKernels kernels_;
  int threads_;
  WeightTally* tally_;
  // The panels, and then each one's norm.
  const uint32_t* packed_ = nullptr;
};

// The scales, cut into the same panels as the codes.
class ScalePanels {
 public:
  // Empty unless they are a whole constant, of a type that float32 holds.
  static std::optional<ScalePanels> Of(const Region& region, const PanelLayout& layout);

  // For each column.
  int64_t groups() const { return groups_; }
  Storage storage() const { return dtype_ == GT_BF16 ? Storage::kBrainFloat : Storage::kFloat; }

  absl::Status Prepare(sdk::Context context);
  const std::byte* PanelFrom(int64_t col) const { return packed_ + Offset(col); }

 private:
  class Packing;

  ScalePanels(const Access& scales, const PanelLayout& layout);
  gt_dtype packed_dtype() const { return dtype_ == GT_BF16 ? GT_BF16 : GT_F32; }
  int64_t Offset(int64_t col) const { return col * groups_ * (dtype_ == GT_BF16 ? 2 : 4); }

  size_t operand_;
  gt_dtype dtype_;
  int64_t groups_;
  PanelLayout layout_;
  const std::byte* packed_ = nullptr;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_QUANTIZED_WEIGHTS_H_
