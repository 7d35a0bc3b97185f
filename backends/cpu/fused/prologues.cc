#include "backends/cpu/fused/prologues.h"

#include <algorithm>
#include <utility>

namespace geartrain::cpu {

std::optional<Access> Prologues::Add(Expression expression, const sdk::Ints& sizes,
                                     const Device& device) {
  const StridedView packed = StridedView::Packed(sizes);
  const int64_t count = packed.element_count();
  const gt_dtype dtype = expression.operations.back().result_dtype;
  for (const Operation& operation : expression.operations)
    flops_ += operation.op == "copy" ? 0 : static_cast<double>(count);
  std::optional<Loop> loop = Loop::Plan(std::move(expression), packed, device);
  if (!loop) return std::nullopt;
  loop_bytes_ = std::max(loop_bytes_, RoundUp(loop->workspace_bytes(), 64));
  computed_.push_back({*std::move(loop), result_bytes_});
  result_bytes_ += RoundUp(count * static_cast<int64_t>(gt_dtype_size(dtype)), 64);
  return Access{given_ + computed_.size() - 1, dtype, packed, count};
}

std::optional<Access> Prologues::Add(const Region& region, size_t operand, const Device& device) {
  std::optional<Expression> expression = Expression::OfPrologue(region, operand);
  if (!expression) return std::nullopt;
  // The operation before the final copy can write the result itself.
  std::vector<Operation>& operations = expression->operations;
  if (operations.back().args[0] == Term{Term::kOperation, operations.size() - 2})
    operations.pop_back();
  return Add(*std::move(expression), region.anchor().operand(operand).sizes(), device);
}

int64_t Prologues::ListBytes() const {
  if (computed_.empty()) return 0;
  return RoundUp(static_cast<int64_t>((given_ + computed_.size()) * sizeof(void*)), 64);
}

const void* const* Prologues::Run(const void* const* operands, std::byte* workspace) const {
  if (computed_.empty()) return operands;
  auto* const all = reinterpret_cast<const void**>(workspace);
  const void** next = std::copy_n(operands, given_, all);
  std::byte* const results = workspace + ListBytes();
  for (const auto& [loop, offset] : computed_) {
    loop.Run(all, results + offset, results + result_bytes_);
    *next++ = results + offset;
  }
  return all;
}

}  // namespace geartrain::cpu
