#include "backends/cuda/steps/quantized.h"

#include <optional>

#include "backends/cuda/kernels/texts.h"
#include "geartrain/kit/accelerator/planning.h"

namespace geartrain::cuda {

absl::StatusOr<QuantizedWeight> QuantizedWeight::Of(const Region& region) {
  const sdk::Node node = region.anchor();
  const std::optional<Access> codes = region.Operand(node, 1);
  const std::optional<Access> scales = region.Operand(node, 2);
  const int64_t depth = node.operand(0).dim(-1).raw();
  if (node.operand(0).dtype() == GT_I8 || !codes || !scales || !IsWhole(*codes) ||
      depth / scales->view.sizes[1] % kWidth != 0)
    return Declined();
  return QuantizedWeight{
      *codes, *scales, node.result().dtype(), node.GetInt("bits"), codes->view.sizes[0], depth};
}

void QuantizedWeight::WriteReader(KernelWriter& writer, std::string_view name) const {
  writer.Reach(columns * depth);
  writer.Append(kUnpackText);
  writer.Reader("GroupScale", scales, 1);
  writer.Line("DEVICE auto $0(const Arguments& a, Index i) {", name);
  writer.Line("  return Unpack<$0>($1 + Count(i) / $2, $3(GroupScale(a, Count(i) / $4).at[0]));\n}",
              bits, writer.Pointer(codes), 8 / bits, LaneType(dtype), depth / scales.view.sizes[1]);
}

}  // namespace geartrain::cuda
