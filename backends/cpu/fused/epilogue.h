// The elementwise ops that follow a product or convolution, whose result is seen as a matrix.
#ifndef BACKENDS_CPU_FUSED_EPILOGUE_H_
#define BACKENDS_CPU_FUSED_EPILOGUE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/device.h"
#include "backends/cpu/fused/tile_program.h"
#include "geartrain/kit/region.h"

namespace geartrain::cpu {

inline Storage StorageOf(gt_dtype dtype) {
  return dtype == GT_F32   ? Storage::kFloat
         : dtype == GT_F16 ? Storage::kHalf
                           : Storage::kBrainFloat;
}

// The elements of an operand that is a constant of a half type.
std::vector<float> WidenedConstant(const Region& region, const Access& constant,
                                   const Device& device);

// A leading bias, addend and clamp are left to the kernel, which has the values in registers. The
// rest runs on each finished block while it is in the cache.
class Epilogue {
 public:
  // `cols` is the size of the anchor's last axis. The result must be float32.
  static std::optional<Epilogue> Plan(const Region& region, int64_t cols, bool kernel_takes_addend,
                                      const Device& device);
  // The result may also have a half type, for a step that can keep its sums elsewhere.
  static std::optional<Epilogue> PlanNarrowing(const Region& region, int64_t cols,
                                               bool kernel_takes_addend, const Device& device);

  // The same, for a step whose blocks take every `row_step`th row. Its sums always lie apart.
  static std::optional<Epilogue> PlanInterleaved(const Region& region, int64_t cols,
                                                 int64_t row_step, const Device& device);

  // Null where there is none.
  const float* Bias(const void* const* operands, int64_t col) const {
    if (!widened_bias_.empty()) return widened_bias_.data() + col;
    return bias_ ? bias_->Floats(operands) + col : nullptr;
  }
  const float* Addend(const void* const* operands, int64_t row, int64_t col) const {
    return addend_ ? addend_->Floats(operands) + row * addend_stride() + col : nullptr;
  }
  int64_t addend_stride() const { return addend_ ? addend_->view.strides[0] : 0; }
  // Null unless all that it does is to add a whole operand of the result's layout.
  const Access* lone_addend() const {
    const bool is_lone = addend_ && !bias_ && widened_bias_.empty() && !clamp_.enabled && !rest_;
    return is_lone && addend_->view.IsContiguous() &&
                   addend_->view.element_count() == addend_->operand_elements
               ? &*addend_
               : nullptr;
  }
  const Clamp& clamp() const { return clamp_; }

  bool has_rest() const { return rest_.has_value(); }
  // Whether the result has no room for the sums, as one of a half type has not.
  bool sums_lie_apart() const { return sums_lie_apart_; }
  // For each thread.
  int64_t scratch_bytes() const { return rest_ ? rest_->scratch_bytes() : 0; }
  // Applies the rest, in place, to the block of `out` whose corner is at `row` and `col`.
  void Finish(const void* const* operands, float* out, int64_t row, int64_t rows, int64_t col,
              int64_t cols, std::byte* scratch) const {
    Finish(operands, {out + row * cols_ + col, cols_, 1}, out, row, rows, col, cols, scratch);
  }
  // The same from `sums`, which are that block itself unless they lie apart.
  void Finish(const void* const* operands, const Tile& sums, void* out, int64_t row, int64_t rows,
              int64_t col, int64_t cols, std::byte* scratch) const;

 private:
  static std::optional<Epilogue> PlanRows(const Region& region, int64_t cols, int64_t row_step,
                                          bool sums_lie_apart, bool kernel_takes_addend,
                                          const Device& device);
  void TakeLeadingOps(const Region& region, Expression* expression, bool kernel_takes_addend,
                      const Device& device);

  int64_t cols_ = 0;
  int64_t row_step_ = 1;
  int64_t result_bytes_ = sizeof(float);
  bool sums_lie_apart_ = false;
  std::optional<Access> bias_;
  // In its place, for a constant of a half type.
  std::vector<float> widened_bias_;
  std::optional<Access> addend_;
  Clamp clamp_;
  std::vector<Access> leaves_;
  std::optional<TileProgram> rest_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_FUSED_EPILOGUE_H_
