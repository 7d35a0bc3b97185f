// Evaluates an expression over one small tile, an op at a time. Intermediate tiles stay in the L1
// cache, which gives most of the gain of a compiled loop with no compiler.
#ifndef BACKENDS_CPU_FUSED_TILE_PROGRAM_H_
#define BACKENDS_CPU_FUSED_TILE_PROGRAM_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/device.h"
#include "backends/cpu/fused/function_table.h"
#include "geartrain/kit/expression.h"

namespace geartrain::cpu {

class TileProgram {
 public:
  // Six KiB of float32: large enough to hide the cost of a call, and several fit in L1.
  static constexpr int64_t kMaxElements = 1536;
  static constexpr size_t kMaxLeaves = 32;
  static constexpr size_t kMaxResults = 8;

  // The last axis of each leaf's view runs along the tile's columns. Empty where an op has no
  // kernel.
  static std::optional<TileProgram> Compile(const Expression& expression, const Device& device);

  int64_t scratch_bytes() const { return registers_ * kRegisterBytes; }
  // Of a tile, so that the program's fit in L1 together.
  int64_t best_elements() const { return best_elements_; }
  // Whether some values make Run throw std::domain_error.
  bool may_fail() const { return may_fail_; }

  // The first of `results` holds the anchor's result beforehand, if there is an anchor. Their
  // columns are consecutive, unless the program is a lone copy.
  void Run(const Tile* leaves, const Tile* results, int64_t rows, int64_t cols,
           std::byte* scratch) const;

 private:
  static constexpr int64_t kRegisterBytes = kMaxElements * sizeof(int64_t);

  struct Slot {
    enum Kind : uint8_t { kOut, kLeaf, kRegister };
    Kind kind = kOut;
    size_t index = 0;
  };
  struct Instruction {
    TileKernel kernel;
    std::vector<Slot> args;
    Slot result;
    // In place of a kernel, on float64.
    const FunctionTable* table = nullptr;
    double (*binary)(double, double) = nullptr;
  };
  class Compiler;

  std::vector<Instruction> instructions_;
  int64_t registers_ = 0;
  int64_t best_elements_ = kMaxElements;
  bool may_fail_ = false;
};

// The tile of `access` that starts `position` elements into its operand. Its last two axes are the
// rows and columns.
inline Tile TileAt(const Access& access, const void* operand, int64_t position) {
  const sdk::Ints& strides = access.view.strides;
  const auto element_bytes = static_cast<int64_t>(gt_dtype_size(access.dtype));
  return {static_cast<std::byte*>(const_cast<void*>(operand)) + position * element_bytes,
          strides[strides.size() - 2], strides.back()};
}

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_FUSED_TILE_PROGRAM_H_
