// Steps that are a few loops into one result: elementwise ops, views, concat, pad and update_slice.
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include "backends/cpu/fused/loop.h"
#include "backends/cpu/steps/steps.h"
#include "geartrain/kit/expression.h"

namespace geartrain::cpu {
namespace {

// An expression, and the part of the result that it gives. Later parts overwrite earlier ones.
struct Part {
  Expression expression;
  StridedView target;
};

// The operands that an expression reads only at the place that it then writes.
uint64_t ReadInStep(const Expression& expression, const StridedView& target) {
  const auto gives_only = [&](gt_dtype dtype) {
    return std::ranges::all_of(
        std::span(expression.operations).last(expression.results),
        [&](const Operation& result) { return result.result_dtype == dtype; });
  };
  uint64_t in_step = 0;
  uint64_t others = 0;
  for (const Access& leaf : expression.leaves) {
    const bool same_place = leaf.view.IsContiguous() &&
                            leaf.operand_elements == target.element_count() &&
                            gives_only(leaf.dtype);
    if (leaf.operand < 64) (same_place ? in_step : others) |= uint64_t{1} << leaf.operand;
  }
  return in_step & ~others;
}

class LoopStep : public Step {
 public:
  // `step` is a new one, of this class or of one that adds to it.
  static std::unique_ptr<Step> Plan(const char* kernel, std::vector<Part> parts,
                                    const Device& device, uint64_t in_place = 0,
                                    std::unique_ptr<LoopStep> step = std::make_unique<LoopStep>()) {
    step->in_place_ = in_place;
    const Expression& first = parts[0].expression;
    if (in_place != 0 && first.operations[0].op == "copy") step->copied_ = first.leaves[0].operand;
    step->kernel_ = kernel;
    for (Part& part : parts) {
      const auto& operations = part.expression.operations;
      if (operations[0].op != "copy") {
        step->flops_ += static_cast<double>(operations.size() * part.target.element_count());
      }
      std::optional<Loop> loop = Loop::Plan(std::move(part.expression), part.target, device);
      if (!loop) return nullptr;
      step->workspace_bytes_ = std::max(step->workspace_bytes_, loop->workspace_bytes());
      step->loops_.push_back(*std::move(loop));
    }
    return step;
  }

  sdk::Status Run(const void* const* operands, void* const* results,
                  void* workspace) const override {
    const bool already_there = copied_ && operands[*copied_] == results[0];
    try {
      for (size_t i = already_there ? 1 : 0; i < loops_.size(); ++i)
        loops_[i].Run(operands, results, static_cast<std::byte*>(workspace));
    } catch (const std::domain_error& error) {
      return {GT_INVALID_ARGUMENT, error.what()};
    }
    return {};
  }
  const char* kernel() const override { return kernel_; }
  size_t workspace_bytes() const override { return workspace_bytes_; }
  double flops() const override { return flops_; }
  uint64_t in_place_operands() const override { return in_place_; }

 private:
  const char* kernel_ = nullptr;
  std::vector<Loop> loops_;
  int64_t workspace_bytes_ = 0;
  double flops_ = 0;
  uint64_t in_place_ = 0;
  std::optional<size_t> copied_;  // The operand that the first loop copies, unless it is in place.
};

// Can take back what it wrote in place.
class UpdateSliceStep : public LoopStep {
 public:
  UpdateSliceStep(const Access& base, const StridedView& place)
      : base_(base.operand),
        element_bytes_(static_cast<int64_t>(gt_dtype_size(base.dtype))),
        place_(place.Collapsed()) {}

  size_t undo_bytes() const override {
    return in_place_operands() != 0 ? place_.element_count() * element_bytes_ : 0;
  }
  sdk::Status SaveOverwritten(const void* const* operands, void* record) const override {
    const auto* base = static_cast<const std::byte*>(operands[base_]);
    auto* next = static_cast<std::byte*>(record);
    ForEachRun(0, place_.offset, [&](int64_t start, int64_t bytes) {
      next = std::copy_n(base + start, bytes, next);
    });
    return {};
  }
  void RestoreOverwritten(const void* record, void* result) const noexcept override {
    const auto* next = static_cast<const std::byte*>(record);
    ForEachRun(0, place_.offset, [&](int64_t start, int64_t bytes) {
      std::copy_n(std::exchange(next, next + bytes), bytes,
                  static_cast<std::byte*>(result) + start);
    });
  }

 private:
  // Calls visit(start, bytes) for each run of neighbours in the slice.
  template <typename Visit>
  void ForEachRun(int64_t axis, int64_t position, const Visit& visit) const {
    if (axis == place_.rank()) return visit(position * element_bytes_, element_bytes_);
    if (axis + 1 == place_.rank() && place_.strides[axis] == 1)
      return visit(position * element_bytes_, place_.sizes[axis] * element_bytes_);
    for (int64_t i = 0; i < place_.sizes[axis]; ++i)
      ForEachRun(axis + 1, position + i * place_.strides[axis], visit);
  }

  size_t base_;
  int64_t element_bytes_;
  StridedView place_;
};

std::optional<std::vector<Access>> MovedOperands(const Region& region) {
  return region.result().node() == region.anchor() ? region.AnchorOperands() : std::nullopt;
}

StridedView WholeResult(const Region& region) {
  return StridedView::Packed(region.result().sizes());
}

StridedView Narrowed(StridedView view, int64_t axis, int64_t first, int64_t last) {
  view.offset += first * view.strides[axis];
  view.sizes[axis] = last - first;
  return view;
}

Part CopyInto(const StridedView& whole, const Access& source, const sdk::Ints& starts) {
  return {Expression::CopyOf(source),
          whole.Sliced(starts, source.view.sizes, sdk::Ints(starts.size(), 1))};
}

}  // namespace

std::unique_ptr<Step> PlanElementwise(const Region& region, const Device& device) {
  std::optional<Expression> expression = Expression::Of(region);
  if (!expression) return nullptr;
  const char* kernel = expression->operations[0].op == "copy" ? "copy" : "elementwise";
  const uint64_t in_place = ReadInStep(*expression, WholeResult(region));
  return LoopStep::Plan(kernel, {{*std::move(expression), WholeResult(region)}}, device, in_place);
}

std::unique_ptr<Step> PlanConcat(const Region& region, const Device& device) {
  const sdk::Node node = region.anchor();
  if (region.result().node() != node) return nullptr;
  const StridedView whole = WholeResult(region);
  const int64_t axis = node.GetInt("axis");
  std::vector<Part> parts;
  for (int64_t start = 0; parts.size() < node.operand_count();) {
    // A part that is computed is written straight into its place.
    const std::optional<Access> stored = region.Operand(node, parts.size());
    std::optional<Expression> part =
        stored ? Expression::CopyOf(*stored) : Expression::OfPrologue(region, parts.size());
    if (!part) return nullptr;
    const int64_t end = start + node.operand(parts.size()).dim(axis).raw();
    parts.push_back({*std::move(part), Narrowed(whole, axis, std::exchange(start, end), end)});
  }
  return LoopStep::Plan("concat", std::move(parts), device);
}

std::unique_ptr<Step> PlanPad(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = MovedOperands(region);
  if (!operands) return nullptr;
  const StridedView whole = WholeResult(region);
  const Access& x = (*operands)[0];
  const sdk::Ints low = region.anchor().GetInts("low");
  std::vector<Part> parts = {CopyInto(whole, x, low)};
  // The borders along each axis, less those along the axes before it.
  StridedView inside = whole;
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    const int64_t end = low[axis] + x.view.sizes[axis];
    for (const auto& [first, last] : {std::pair{int64_t{0}, low[axis]}, {end, whole.sizes[axis]}}) {
      if (first == last) continue;
      const StridedView border = Narrowed(inside, axis, first, last);
      Access fill = (*operands)[1];
      fill.view = fill.view.BroadcastTo(border.sizes);
      parts.push_back({Expression::CopyOf(fill), border});
    }
    inside = Narrowed(inside, axis, low[axis], end);
  }
  return LoopStep::Plan("pad", std::move(parts), device);
}

std::unique_ptr<Step> PlanUpdateSlice(const Region& region, const Device& device) {
  const std::optional<std::vector<Access>> operands = MovedOperands(region);
  if (!operands) return nullptr;
  const StridedView whole = WholeResult(region);
  const Access& update = (*operands)[1];
  const StridedView place = whole.Sliced(region.anchor().GetInts("starts"), update.view.sizes,
                                         region.anchor().GetInts("steps"));
  const Expression base = Expression::CopyOf((*operands)[0]);
  const uint64_t in_place = update.operand != (*operands)[0].operand ? ReadInStep(base, whole) : 0;
  return LoopStep::Plan("update_slice", {{base, whole}, {Expression::CopyOf(update), place}},
                        device, in_place, std::make_unique<UpdateSliceStep>((*operands)[0], place));
}

}  // namespace geartrain::cpu
