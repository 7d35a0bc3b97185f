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

// A leading bias, addend and clamp are left to the kernel, which has the values in registers. The
// rest runs on each finished block while it is in the cache.
class Epilogue {
 public:
  // `cols` is the size of the anchor's last axis.
  static std::optional<Epilogue> Plan(const Region& region, int64_t cols, bool kernel_takes_addend,
                                      const Device& device);

  // Null where there is none.
  const float* Bias(const void* const* operands, int64_t col) const {
    return bias_ ? bias_->Floats(operands) + col : nullptr;
  }
  const float* Addend(const void* const* operands, int64_t row, int64_t col) const {
    return addend_ ? addend_->Floats(operands) + row * addend_stride() + col : nullptr;
  }
  int64_t addend_stride() const { return addend_ ? addend_->view.strides[0] : 0; }
  const Clamp& clamp() const { return clamp_; }

  bool has_rest() const { return rest_.has_value(); }
  // For each thread.
  int64_t scratch_bytes() const { return rest_ ? rest_->scratch_bytes() : 0; }
  // Applies the rest, in place, to the block of `out` whose corner is at `row` and `col`.
  void Finish(const void* const* operands, float* out, int64_t row, int64_t rows, int64_t col,
              int64_t cols, std::byte* scratch) const;

 private:
  void TakeLeadingOps(Expression* expression, bool kernel_takes_addend);

  int64_t cols_ = 0;
  std::optional<Access> bias_;
  std::optional<Access> addend_;
  Clamp clamp_;
  std::vector<Access> leaves_;
  std::optional<TileProgram> rest_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_FUSED_EPILOGUE_H_
