// Operands that a step computes into its workspace ahead of its own work, such as rotated queries.
#ifndef BACKENDS_CPU_FUSED_PROLOGUES_H_
#define BACKENDS_CPU_FUSED_PROLOGUES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "backends/cpu/device.h"
#include "backends/cpu/fused/loop.h"
#include "geartrain/kit/expression.h"

namespace geartrain::cpu {

class Prologues {
 public:
  explicit Prologues(const Region& region) : given_(region.operand_count()) {}

  // Each gives a packed operand that follows the region's own, or nothing where an op has no
  // kernel.
  std::optional<Access> Add(Expression expression, const sdk::Ints& sizes, const Device& device);
  // For an operand of the anchor.
  std::optional<Access> Add(const Region& region, size_t operand, const Device& device);

  double flops() const { return flops_; }
  // A multiple of 64.
  int64_t workspace_bytes() const { return ListBytes() + result_bytes_ + loop_bytes_; }
  // Gives the operands with the computed ones after them.
  const void* const* Run(const void* const* operands, std::byte* workspace) const;

 private:
  struct Computed {
    Loop loop;
    int64_t offset;
  };

  int64_t ListBytes() const;

  size_t given_;
  std::vector<Computed> computed_;
  int64_t result_bytes_ = 0;
  int64_t loop_bytes_ = 0;
  double flops_ = 0;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_FUSED_PROLOGUES_H_
