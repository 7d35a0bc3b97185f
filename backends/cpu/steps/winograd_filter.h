// A filter at the points of Winograd's convolution, as [panel][point][piece][channel][column].
#ifndef BACKENDS_CPU_STEPS_WINOGRAD_FILTER_H_
#define BACKENDS_CPU_STEPS_WINOGRAD_FILTER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/cpu/steps/panels.h"
#include "backends/cpu/steps/winograd_tiling.h"
#include "geartrain/sdk/context.h"

namespace geartrain::cpu {

class WinogradFilter : public sdk::Packing {
 public:
  WinogradFilter(const WinogradTiling& tiling, const ConvShape& shape, const Device& device)
      : tiling_(tiling),
        channels_(shape.channels),
        layout_(tiling.pieces() * shape.channels, shape.out_channels, 1, device.gemm),
        storage_(StorageOf(shape.filter.dtype)),
        kernels_(device.gemm),
        threads_(device.threads) {}

  // Of one point.
  const PanelLayout& layout() const { return layout_; }
  int64_t offset(int64_t panel, int64_t point) const {
    return tiling_.points() * layout_.offset(panel) +
           point * layout_.depth() * layout_.width(panel);
  }

  std::string key() const override;
  size_t packed_bytes() const override { return tiling_.points() * layout_.size() * sizeof(float); }
  void Pack(const void* original, void* packed) const override;
  // Gives the filter back in float32, to within rounding.
  void Recover(const float* packed, float* filter) const;

 private:
  // For each piece, where its taps lie among a channel's. -1 is past the filter's end.
  std::vector<std::vector<int64_t>> TapsOfPieces() const;

  WinogradTiling tiling_;
  int64_t channels_;
  PanelLayout layout_;
  Storage storage_;  // Of the original.
  GemmKernels kernels_;
  int threads_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_WINOGRAD_FILTER_H_
