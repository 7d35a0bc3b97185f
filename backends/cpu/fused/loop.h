// Evaluates an expression with no anchor over whole tensors, in parallel.
#ifndef BACKENDS_CPU_FUSED_LOOP_H_
#define BACKENDS_CPU_FUSED_LOOP_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/device.h"
#include "backends/cpu/fused/tile_program.h"
#include "geartrain/kit/expression.h"

namespace geartrain::cpu {

class Loop {
 public:
  // `target` places the results in the output. It must be packed, unless the expression is a copy.
  static std::optional<Loop> Plan(Expression expression, StridedView target, const Device& device);

  int64_t workspace_bytes() const { return threads_ * program_.scratch_bytes(); }
  void Run(const void* const* operands, void* const* results, std::byte* workspace) const;
  void Run(const void* const* operands, void* out, std::byte* workspace) const {
    Run(operands, &out, workspace);
  }

 private:
  void RunTile(int64_t tile, const void* const* operands, void* const* results,
               std::byte* scratch) const;

  TileProgram program_;
  // The leaves, then the targets. All have one shape, of at least two axes.
  std::vector<Access> accesses_;
  size_t leaves_ = 0;
  int64_t tile_rows_ = 1;
  int64_t tile_cols_ = 1;
  int64_t row_tiles_ = 1;
  int64_t col_tiles_ = 1;
  int64_t tiles_ = 1;
  int threads_ = 1;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_FUSED_LOOP_H_
