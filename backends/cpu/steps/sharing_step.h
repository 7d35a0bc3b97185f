// A product by constant weights that can take the rows of several calls at once. Each call keeps
// its own step, with its own shapes and epilogue. Their rows are lined up, threads multiply them by
// a few panels at a time, and each call's epilogue takes its rows of the sums.
#ifndef BACKENDS_CPU_STEPS_SHARING_STEP_H_
#define BACKENDS_CPU_STEPS_SHARING_STEP_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "backends/cpu/device.h"
#include "backends/cpu/fused/epilogue.h"
#include "backends/cpu/steps/panels.h"
#include "backends/cpu/steps/steps.h"

namespace geartrain::cpu {

// Some lined-up rows times some panels, with no epilogue.
struct SharedBlock {
  const std::byte* a;
  // Where each row starts, in Sharing::offset_bytes.
  const int64_t* row_offsets;
  int64_t rows;
  int64_t first_panel;
  int64_t last_panel;
  // Its first column is the first panel's.
  float* sums;
  int64_t sums_stride;
  std::byte* scratch;
};

class SharingStep : public Step {
 public:
  // A call with more gains nothing from others.
  static constexpr int64_t kMostRows = 128;
  // The most that a SharedBlock has.
  static constexpr int64_t kBlockRows = 96;
  static constexpr int64_t kBlockCols = 64;

  sdk::SharedWeights shared_weights() const final;
  sdk::Status RunTogether(const gt_step_call* calls, size_t count, void* scratch) const final;

 protected:
  struct Sharing {
    const void* weights = nullptr;
    int64_t weight_bytes = 0;
    // Whatever else two steps must agree in, to multiply each other's rows.
    std::array<int64_t, 3> form = {};
    int64_t rows = 0;
    int64_t row_bytes = 0;
    int64_t offset_bytes = 1;
    int64_t scratch_bytes = 0;  // For a SharedBlock.
    const PanelLayout* layout = nullptr;
    const Epilogue* epilogue = nullptr;
  };

  explicit SharingStep(const Device& device)
      : elementwise_(device.elementwise),
        panels_per_block_(kBlockCols / device.gemm.panel_width),
        most_threads_(device.threads) {}

  // In Prepare, by a step that can share.
  void Offer(const Sharing& sharing);

  // Writes the call's rows as the kernel reads them, Sharing::row_bytes apart.
  virtual void LineUp(const void* const* operands, void* workspace, std::byte* rows) const = 0;
  virtual void Multiply(const SharedBlock& block) const = 0;

 private:
  class Meeting;
  friend class GroupedPanelsStep;

  int64_t ThreadBytes() const;
  // Applies the whole epilogue to sums, which it may change.
  void Finish(const gt_step_call& call, const Tile& sums, int64_t row, int64_t rows, int64_t col,
              int64_t cols, std::byte* scratch) const;

  ElementwiseKernels elementwise_;
  int64_t panels_per_block_;
  int most_threads_;
  Sharing sharing_;
  TileKernel add_ = nullptr;
  TileKernel max_ = nullptr;
  TileKernel min_ = nullptr;
};

// Every row times every column, with no epilogue, for a grouped step to pick from. `b` is a
// constant. Null where there is no kernel.
std::unique_ptr<SharingStep> PlanWholeProduct(const Access& a, const Access& b,
                                              const Device& device);
std::unique_ptr<SharingStep> PlanWholeQuantized(const Region& region, const Device& device);

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_STEPS_SHARING_STEP_H_
