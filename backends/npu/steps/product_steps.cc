// Matrix products and convolutions.
#include <algorithm>
#include <optional>

#include "backends/npu/steps/steps.h"
#include "geartrain/kit/expression.h"

namespace geartrain::npu {
namespace {

using sdk::Ints;

// The addend of a region that is a product plus one tensor, as [rows, columns] or [columns].
std::optional<Access> AddendOf(const Expression& expression, const Ints& matrix) {
  if (expression.operations.size() != 1 || expression.operations[0].op != "add" ||
      expression.leaves.size() != 1)
    return std::nullopt;
  std::optional<StridedView> view = expression.leaves[0].view.Reshaped(matrix);
  if (!view) return std::nullopt;
  if (view->strides[0] == 0) view = StridedView{{matrix[1]}, {view->strides[1]}, view->offset};
  return WithView(expression.leaves[0], *view);
}

bool AtMost(const Ints& values, int64_t limit) {
  return std::ranges::all_of(values, [&](int64_t value) { return value <= limit; });
}

// Gives the image with the padding and input dilation that CANN cannot apply, and leaves the rest.
Access Prepadded(sdk::Node node, const Access& image, Ints& padding, Program& program) {
  const Ints high = node.GetInts("high");
  const Ints dilations = node.GetInts("input_dilations");
  if (padding == high && std::ranges::min(padding) >= 0 && AtMost(padding, 255) &&
      AtMost(dilations, 1))
    return image;
  Spread spread = {image.view.sizes, Ints(image.view.rank(), 0), Ints(image.view.rank(), 1)};
  for (size_t i = 0; i < padding.size(); ++i) {
    spread.sizes[i + 2] = (spread.sizes[i + 2] - 1) * dilations[i] + 1 + padding[i] + high[i];
    spread.low[i + 2] = std::exchange(padding[i], 0);
    spread.dilations[i + 2] = dilations[i];
  }
  return Padded(program, image, spread, 0);
}

}  // namespace

absl::Status PlanMatmul(const Region& region, Program& program) {
  constexpr int64_t kMaxRank = 6;
  GT_ASSIGN_OR_RETURN(const std::vector<Access> operands, OperandsOf(region));
  const sdk::Node node = region.anchor();
  const Access left = Oriented(operands[0], node.GetFlag("transpose_a"));
  const Access right = Oriented(operands[1], node.GetFlag("transpose_b"));
  const Ints sizes = node.result().sizes();
  if (!IsIn(left.dtype, kNativeFloats) || std::ssize(sizes) > kMaxRank) return Declined();
  const int64_t depth = left.view.sizes.back();
  const double flops =
      2.0 * static_cast<double>(node.result().element_count()) * static_cast<double>(depth);
  if (region.result().node() == node) {
    program.Add("Matmul", left, right, program.Result(), program.CubeMath(left.dtype));
    program.Describe("aclnnMatmul", flops);
    return absl::OkStatus();
  }
  const Ints matrix = {node.result().element_count() / sizes.back(), sizes.back()};
  const std::optional<Expression> expression = Expression::Of(region);
  const std::optional<Access> addend = expression ? AddendOf(*expression, matrix) : std::nullopt;
  if (!addend || right.view.element_count() != depth * matrix[1]) return Declined();
  program.Add("Addmm", *addend, Reshaped(program, left, {matrix[0], depth}),
              Reshaped(program, right, {depth, matrix[1]}), kOne, kOne,
              Reshaped(program, program.Result(), matrix), program.CubeMath(left.dtype));
  program.Describe("aclnnAddmm", flops);
  return absl::OkStatus();
}

absl::Status PlanConv(sdk::Node node, const std::vector<Access>& operands, Program& program) {
  const auto channels_first = [&](const Access& x) {
    return node.GetFlag("channels_last") ? Rotated(x, false) : x;
  };
  const bool gives_filter = node.Is("filter_gradient");
  Ints padding = node.GetInts("low");
  if (!IsIn(operands[0].dtype, kNativeFloats) || padding.empty() || padding.size() > 3)
    return Declined();
  const Access image = Prepadded(node, channels_first(operands[0]), padding, program);
  const Access filter = gives_filter ? program.Result() : operands[1];
  const Access output = channels_first(gives_filter ? operands[1] : program.Result());
  const Ints strides = node.GetInts("strides");
  const Ints dilations = node.GetInts("dilations");
  const Ints taps(filter.view.sizes.begin() + 2, filter.view.sizes.end());
  const int64_t groups = node.GetInt("groups");
  const bool limited = gives_filter || padding.size() == 3;
  if (groups > 65535 || !AtMost(image.view.sizes, 1000000) || !AtMost(filter.view.sizes, 1000000) ||
      (limited && !(AtMost(taps, 255) && AtMost(dilations, 255))) ||
      (padding.size() == 3 && !AtMost(strides, 63)))
    return Declined();
  const Ints no_output_padding(padding.size(), 0);
  const int8_t math = program.CubeMath(image.dtype);
  if (gives_filter) {
    // It asks for the filter and for room for the image's gradient, and uses neither.
    program.Add("ConvolutionBackward", Image{output}, Image{image},
                Image{program.Scratch(filter.dtype, filter.view.sizes)}, Ints{filter.view.sizes[0]},
                strides, padding, dilations, false, no_output_padding, static_cast<int>(groups),
                Flags{false, true, false}, math,
                Image{program.Scratch(image.dtype, image.view.sizes)}, Image{filter}, nullptr);
  } else {
    program.Add("Convolution", Image{image}, Image{filter}, nullptr, strides, padding, dilations,
                false, no_output_padding, groups, Image{output}, math);
  }
  program.Describe(gives_filter ? "aclnnConvolutionBackward" : "aclnnConvolution",
                   2.0 * static_cast<double>(output.view.element_count()) *
                       static_cast<double>(SizeOf(filter.view.sizes, 1, filter.view.rank())));
  return absl::OkStatus();
}

}  // namespace geartrain::npu
