// A 3 x 3 filter at the points of Winograd's convolution, as [panel][point][channel][column].
#ifndef BACKENDS_CPU_STEPS_WINOGRAD_FILTER_H_
#define BACKENDS_CPU_STEPS_WINOGRAD_FILTER_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "backends/cpu/steps/panels.h"
#include "geartrain/sdk/context.h"

namespace geartrain::cpu {

class WinogradFilter : public sdk::Packing {
 public:
  // `side` is 4 or 6. The layout is that of one point: [channels, outputs].
  WinogradFilter(int64_t side, PanelLayout layout, Storage storage, const Device& device)
      : side_(side),
        layout_(layout),
        storage_(storage),
        kernels_(device.gemm),
        threads_(device.threads) {}

  int64_t side() const { return side_; }
  int64_t points() const { return side_ * side_; }
  const PanelLayout& layout() const { return layout_; }
  int64_t offset(int64_t panel, int64_t point) const {
    return points() * layout_.offset(panel) + point * layout_.depth() * layout_.width(panel);
  }

  std::string key() const override;
  size_t packed_bytes() const override { return points() * layout_.size() * sizeof(float); }
  void Pack(const void* original, void* packed) const override;
  // Gives the filter back in float32, to within rounding.
  void Recover(const float* packed, float* filter) const;

 private:
  int64_t side_;
  PanelLayout layout_;
  Storage storage_;  // Of the original.
  GemmKernels kernels_;
  int threads_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_WINOGRAD_FILTER_H_
