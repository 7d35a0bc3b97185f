#include "backends/cuda/steps/library_attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include "backends/cuda/steps/constants.h"
#include "backends/cuda/steps/dnn_call.h"
#include "backends/cuda/steps/steps.h"
#include "geartrain/kit/attention.h"

namespace geartrain::cuda {
namespace {

// Of 16 bytes, at which every row of a head must start.
constexpr int64_t kRowAlignment = 8;

absl::Status CheckAttention(sdk::Node node, const sdk::Ints& q, const sdk::Ints& v) {
  constexpr int64_t kWidestHead = 128;
  constexpr int64_t kLargestGrid = 65535;
  const auto scale = static_cast<float>(node.GetFloat("scale"));
  if (!sdk::IsHalf(node.operand(0).dtype()))
    return absl::UnimplementedError("cuDNN's attention takes float16 and bfloat16 only");
  if (DropoutOf(node) > 0) return absl::UnimplementedError("cuDNN's dropout draws other numbers");
  if (std::max(q[3], v[3]) > kWidestHead || q[3] % kRowAlignment != 0 || v[3] % kRowAlignment != 0)
    return absl::UnimplementedError("cuDNN takes heads of up to 128, in multiples of 8");
  if (std::max(q[0], q[1]) > kLargestGrid)
    return absl::UnimplementedError("cuDNN takes up to 65535 heads or sequences");
  if (v[2] == 1) return absl::UnimplementedError("cuDNN's attention needs two keys");
  // A query that sees no key would get NaN.
  if (q[2] == 1 && node.Is("attention_gradient"))
    return absl::UnimplementedError("cuDNN's backward pass needs two queries");
  // It may take the greatest score before it scales them.
  if (!std::isnormal(scale) || scale < 0)
    return absl::UnimplementedError("cuDNN's attention needs a positive scale");
  return absl::OkStatus();
}

// Empty where cuDNN cannot read it in place.
std::optional<StridedView> AsHeads(StridedView view) {
  // An axis of size 1 may have any stride, and gets the one that it would have if it were
  // outermost.
  int64_t span = 0;
  for (size_t axis = 0; axis < 4; ++axis) {
    if (view.sizes[axis] > 1) span = std::max(span, view.sizes[axis] * view.strides[axis]);
  }
  for (size_t axis = 0; axis < 3; ++axis) {
    if (view.sizes[axis] == 1) view.strides[axis] = span;
    if (view.strides[axis] < view.sizes[3] || view.strides[axis] % kRowAlignment != 0)
      return std::nullopt;
  }
  return view.strides[3] == 1 && view.offset % kRowAlignment == 0 ? std::optional(view)
                                                                  : std::nullopt;
}

// Writes 0 for each flag that keeps a key, and -inf for the others.
void AddBiasOfFlags(Program& program, const Access& flags, const Access& bias) {
  const Operation select = {
      "select", {{Term::kLeaf, 0}, {Term::kLeaf, 1}, {Term::kLeaf, 2}}, GT_F32, GT_F32};
  const Expression expression = {{flags, {.scalar = 0}, {.scalar = -INFINITY}}, {select}};
  const int64_t width = WidthFor(bias.dtype, bias.view.element_count());
  KernelWriter writer;
  writer.Line("DEVICE auto Anchor(const Arguments&, Index) { return Splat<$0>(0.0f); }", width);
  program.Add(AsLoop(writer, {expression, GT_F32, {bias}}, width));
}

// Whether it is a bool mask that has been converted so already, as `additive_masks` does.
bool IsBiasOfFlags(sdk::Value mask) {
  const std::optional<Region> source = Region::Of(mask.node());
  if (!source || source->results().size() != 1 || !source->result().node().Is("select"))
    return false;
  return std::ranges::all_of(std::array{1, 2}, [&](size_t choice) {
    const std::optional<Access> operand = source->Operand(source->result().node(), choice);
    const double number = operand ? NumberIn(*source, *operand).value_or(NAN) : NAN;
    return number == 0 || number == -INFINITY;
  });
}

// Writes for each query what brings the greatest bias that it sees to 0, unless that is -inf. A
// shift leaves the weights as they are. Without it, a query whose biases are all near the lowest
// float would overflow in cuDNN's base-2 exponential, and its statistics would lose the sum.
void AddShifts(Program& program, const Access& bias, bool causal, const Access& shifts) {
  constexpr int64_t kThreads = 128;
  constexpr int64_t kRowsPerBlock = kThreads / 32;
  sdk::Ints sizes = shifts.view.sizes;
  sizes[3] = bias.view.sizes[3];
  const int64_t width = WidthFor(bias.dtype, sizes[3]);
  KernelWriter writer;
  writer.Reader("Bias", WithView(bias, bias.view.BroadcastTo(sizes)), width);
  writer.Writer("Shift", shifts, 1);
  writer.Constant("kRows", shifts.view.element_count());
  writer.Constant("kQueries", sizes[2]);
  writer.Constant("kKeys", sizes[3]);
  writer.Constant("kWidth", width);
  writer.Constant("kCausal", causal ? 1 : 0);
  writer.Append(R"(KERNEL {
  const Index row = Index(blockIdx.x) * (kThreads / kWarp) + threadIdx.x / kWarp;
  const Index seen = row >= kRows ? 0 : kCausal ? Min(row % kQueries + 1, kKeys) : kKeys;
  float top = -Infinity();
  for (Index key = threadIdx.x % kWarp * kWidth; key < seen; key += kWarp * kWidth) {
    const auto bias = Bias(a, row * kKeys + key);
    UNROLLED for (int k = 0; k < kWidth; ++k) top = key + k < seen ? Max(top, bias.at[k]) : top;
  }
  top = AcrossWarp<true>(top);
  if (row < kRows && threadIdx.x % kWarp == 0)
    Shift(a, row, Splat<1>(top == -Infinity() ? 0 : -top));
}
)");
  program.Add(writer.Finish({DivideUp(shifts.view.element_count(), kRowsPerBlock), kThreads}));
}

// The greatest divisor of `count` up to `most`, or 1.
int64_t DivisorUpTo(int64_t count, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, count);
  while (count % divisor != 0) --divisor;
  return divisor;
}

// The repeatable backward pass keeps the gradients of all its scores. So it takes a few sequences
// at a time, or a few groups of heads. The first two tensors are q and k.
DnnRuns InPieces(const std::vector<Access>& tensors, const Gpu* gpu) {
  if (gpu == nullptr) return {tensors};
  // At two bytes each, they get a 64th of the memory.
  const auto most_scores = static_cast<int64_t>(gpu->properties().memory_bytes / 128);
  const sdk::Ints& q = tensors[0].view.sizes;
  const sdk::Ints& k = tensors[1].view.sizes;
  const int64_t fitting = most_scores / (q[1] / k[1] * q[2] * k[2]);
  const int64_t parts[] = {q[0] / DivisorUpTo(q[0], fitting / k[1]),
                           k[1] / DivisorUpTo(k[1], fitting)};
  DnnRuns runs(parts[0] * parts[1], tensors);
  for (int64_t run = 0; run < std::ssize(runs); ++run) {
    for (Access& tensor : runs[run]) {
      StridedView& view = tensor.view;
      for (const int axis : {0, 1}) {
        if (view.sizes[axis] == 1) continue;
        view.sizes[axis] /= parts[axis];
        const int64_t part = axis == 0 ? run / parts[1] : run % parts[1];
        view.offset += part * view.sizes[axis] * view.strides[axis];
      }
    }
  }
  return runs;
}

class LibraryAttention {
 public:
  LibraryAttention(Program& program, const Region& region, const std::vector<Access>& operands,
                   const std::vector<Access>& results)
      : program_(program),
        backward_(region.anchor().Is("attention_gradient")),
        operation_{.scale = static_cast<float>(region.anchor().GetFloat("scale")),
                   .causal = region.anchor().GetFlag("causal")} {
    const sdk::Node node = region.anchor();
    for (size_t i = 0; i < 3; ++i) forward_.push_back(Heads(operands[i]));
    const sdk::Ints& q = operands[0].view.sizes;
    if (backward_) {
      // The two must lie alike.
      const Access& given = operands[kGradientOperand];
      const bool fills_slot = given.view.element_count() == given.operand_elements;
      const Tensor gradient = fills_slot ? Heads(given) : CopyOf(given);
      forward_.push_back({gradient.access, /*in_workspace=*/true});
      gradients_.push_back(gradient);
      for (const Access& result : results) gradients_.push_back(Heads(result));
    } else {
      forward_.push_back(Heads(results[0]));
    }
    if (HasMask(node))
      TakeMask(region.outer(), operands[MaskOperand(node)], q, operands[1].view.sizes[2]);
    if (backward_) forward_.push_back(Temporary(GT_F32, {q[0], q[1], q[2], 1}));
  }

  absl::Status Add() {
    if (backward_) operation_.pass = DnnAttention::kForwardWithStatistics;
    GT_ASSIGN_OR_RETURN(const DnnPlanOrNull forward,
                        FindDnnPlan(program_, operation_, {Accesses(false)}));
    DnnPlanOrNull backward;
    if (backward_) {
      operation_.pass = DnnAttention::kBackward;
      GT_ASSIGN_OR_RETURN(backward, FindDnnPlan(program_, operation_,
                                                InPieces(Accesses(true), program_.setting().gpu)));
    }
    for (Tensor& tensor : forward_) Place(tensor);
    for (Tensor& tensor : gradients_) Place(tensor);
    for (size_t i = 0; i < 3; ++i) Fill(forward_[i]);
    if (operation_.mask != DnnAttention::kNoMask) Fill(forward_[4]);
    if (operation_.mask == DnnAttention::kBiasAndShifts)
      AddShifts(program_, forward_[4].access, operation_.causal, forward_[5].access);
    AddDnnCalls(program_, forward, {Accesses(false)});
    if (backward_) {
      Fill(gradients_[0]);
      AddDnnCalls(program_, backward, InPieces(Accesses(true), program_.setting().gpu));
    } else if (const Tensor& output = forward_[3]; output.original) {
      AddCopy(program_, output.access, *output.original);
    }
    return absl::OkStatus();
  }

 private:
  // As cuDNN sees it. One in the workspace gets its slot once cuDNN has agreed.
  struct Tensor {
    Access access;
    bool in_workspace = false;
    std::optional<Access> original;  // Of a copy.
  };

  static Tensor Temporary(gt_dtype dtype, const sdk::Ints& sizes) {
    return {{.dtype = dtype, .view = StridedView::Packed(sizes)}, /*in_workspace=*/true};
  }
  static Tensor CopyOf(const Access& original) {
    Tensor copy = Temporary(original.dtype, original.view.sizes);
    copy.original = original;
    return copy;
  }
  static Tensor Heads(const Access& access) {
    const std::optional<StridedView> view = AsHeads(access.view);
    return view ? Tensor{WithView(access, *view)} : CopyOf(access);
  }

  void TakeMask(sdk::Node outer, Access mask, const sdk::Ints& q, int64_t keys) {
    sdk::Ints sizes = mask.view.sizes;
    sizes[3] = keys;
    mask.view = mask.view.BroadcastTo(sizes);
    for (size_t axis = 0; axis < 3; ++axis) {
      if (mask.view.strides[axis] == 0) mask.view.sizes[axis] = sizes[axis] = 1;
    }
    // The backward kernel accepts one row of biases for all queries, and gives wrong gradients.
    if (backward_) sizes[2] = q[2];
    mask.view = mask.view.BroadcastTo(sizes);
    const bool flags = mask.dtype == GT_BOOL;
    forward_.push_back(IsWhole(mask) && !flags ? Tensor{WithView(mask, StridedView::Packed(sizes))}
                                               : CopyOf(mask));
    forward_.back().access.dtype = forward_[0].access.dtype;
    operation_.mask = DnnAttention::kBias;
    if (flags || IsBiasOfFlags(outer.operand(mask.operand))) return;
    operation_.mask = DnnAttention::kBiasAndShifts;
    forward_.push_back(Temporary(GT_F32, {sizes[0], sizes[1], q[2], 1}));
  }

  std::vector<Access> Accesses(bool with_gradients) const {
    std::vector<Access> accesses;
    accesses.reserve(forward_.size() + gradients_.size());
    for (const Tensor& tensor : forward_) accesses.push_back(tensor.access);
    if (!with_gradients) return accesses;
    for (const Tensor& tensor : gradients_) accesses.push_back(tensor.access);
    return accesses;
  }

  void Place(Tensor& tensor) {
    const Access& access = tensor.access;
    if (tensor.in_workspace)
      tensor.access = WithView(program_.Scratch(access.dtype, access.view.sizes), access.view);
  }

  void Fill(const Tensor& tensor) {
    if (!tensor.original) return;
    (tensor.original->dtype == GT_BOOL ? AddBiasOfFlags : AddCopy)(program_, *tensor.original,
                                                                   tensor.access);
  }

  Program& program_;
  bool backward_;
  DnnAttention operation_;
  // In the order of DnnAttention.
  std::vector<Tensor> forward_, gradients_;
};

}  // namespace

absl::Status AddLibraryAttention(Program& program, const Region& region,
                                 const std::vector<Access>& operands,
                                 const std::vector<Access>& results) {
  GT_RETURN_IF_ERROR(
      CheckAttention(region.anchor(), operands[0].view.sizes, operands[2].view.sizes));
  return LibraryAttention(program, region, operands, results).Add();
}

}  // namespace geartrain::cuda
