#include "backends/cpu/fused/epilogue.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <utility>

namespace geartrain::cpu {
namespace {

// The leaf that the first operation combines with the anchor, if that operation is `op` and nothing
// else reads the anchor.
const Access* LeadingLeaf(const Expression& expression, std::string_view op) {
  if (expression.operations.empty() || expression.operations[0].op != op) return nullptr;
  int64_t anchor_uses = 0;
  for (const Operation& operation : expression.operations) {
    anchor_uses += std::ranges::count(operation.args, Term::kAnchor, &Term::kind);
  }
  Term first = expression.operations[0].args[0];
  Term second = expression.operations[0].args[1];
  if (second.kind == Term::kAnchor) std::swap(first, second);
  if (anchor_uses != 1 || first.kind != Term::kAnchor || second.kind != Term::kLeaf) return nullptr;
  return &expression.leaves[second.index];
}

// Makes the first operation part of the anchor.
void DropLeadingOperation(Expression* expression) {
  expression->operations.erase(expression->operations.begin());
  for (Operation& operation : expression->operations) {
    for (Term& arg : operation.args) {
      if (arg.kind != Term::kOperation) continue;
      arg = arg.index == 0 ? Term{Term::kAnchor} : Term{Term::kOperation, arg.index - 1};
    }
  }
}

// Puts back the widenings that the region was read through.
void WidenLeaves(Expression* expression) {
  std::vector<Operation> operations;
  std::vector<size_t> moved_to;
  for (Operation& operation : expression->operations) {
    for (Term& arg : operation.args) {
      if (arg.kind == Term::kOperation) arg.index = moved_to[arg.index];
      if (arg.kind != Term::kLeaf || operation.operand_dtype != GT_F32) continue;
      const gt_dtype stored = expression->leaves[arg.index].dtype;
      if (!sdk::IsHalf(stored)) continue;
      operations.push_back({"convert", {arg}, stored, GT_F32});
      arg = {Term::kOperation, operations.size() - 1};
    }
    moved_to.push_back(operations.size());
    operations.push_back(std::move(operation));
  }
  expression->operations = std::move(operations);
}

// The anchor becomes the last leaf, so that it need not lie in the result.
void AppendAnchorAsLeaf(Expression* expression, const sdk::Ints& matrix) {
  for (Operation& operation : expression->operations) {
    std::ranges::replace(operation.args, Term{Term::kAnchor},
                         Term{Term::kLeaf, expression->leaves.size()});
  }
  expression->leaves.push_back({.view = StridedView::Packed(matrix)});
}

}  // namespace

std::vector<float> WidenedConstant(const Region& region, const Access& constant,
                                   const Device& device) {
  const sdk::Buffer data = region.outer().operand(constant.operand).node().GetBuffer("data");
  std::vector<float> wide(constant.operand_elements);
  device.gemm.widen(StorageOf(constant.dtype), data.data(), std::ssize(wide), wide.data());
  return wide;
}

void Epilogue::TakeLeadingOps(const Region& region, Expression* expression,
                              bool kernel_takes_addend, const Device& device) {
  const Access* leaf = LeadingLeaf(*expression, "add");
  if (leaf && leaf->view.strides == sdk::Ints{0, 1}) {
    if (leaf->dtype == GT_F32) {
      bias_ = *leaf;
      DropLeadingOperation(expression);
    } else if (leaf->packable && leaf->operand_elements == cols_) {
      widened_bias_ = WidenedConstant(region, *leaf, device);
      DropLeadingOperation(expression);
    }
  }
  leaf = LeadingLeaf(*expression, "add");
  if (leaf && leaf->dtype == GT_F32 && leaf->view.strides[1] == 1 && kernel_takes_addend) {
    addend_ = *leaf;
    DropLeadingOperation(expression);
  }
  for (const auto& [op, limit] : {std::pair{"max", &clamp_.low}, std::pair{"min", &clamp_.high}}) {
    leaf = LeadingLeaf(*expression, op);
    if (!leaf || !leaf->scalar || std::isnan(*leaf->scalar)) continue;
    *limit = *leaf->scalar;
    clamp_.enabled = true;
    DropLeadingOperation(expression);
  }
}

std::optional<Epilogue> Epilogue::Plan(const Region& region, int64_t cols, bool kernel_takes_addend,
                                       const Device& device) {
  if (region.result().dtype() != GT_F32) return std::nullopt;
  return PlanNarrowing(region, cols, kernel_takes_addend, device);
}

std::optional<Epilogue> Epilogue::PlanNarrowing(const Region& region, int64_t cols,
                                                bool kernel_takes_addend, const Device& device) {
  return PlanRows(region, cols, 1, sdk::IsHalf(region.result().dtype()), kernel_takes_addend,
                  device);
}

std::optional<Epilogue> Epilogue::PlanInterleaved(const Region& region, int64_t cols,
                                                  int64_t row_step, const Device& device) {
  return PlanRows(region, cols, row_step, true, false, device);
}

std::optional<Epilogue> Epilogue::PlanRows(const Region& region, int64_t cols, int64_t row_step,
                                           bool sums_lie_apart, bool kernel_takes_addend,
                                           const Device& device) {
  std::optional<Expression> expression = Expression::Of(region);
  const gt_dtype dtype = region.result().dtype();
  if (!expression || (!sdk::IsHalf(dtype) && dtype != GT_F32)) return std::nullopt;
  const sdk::Ints matrix = {region.result().element_count() / cols, cols};
  for (Access& leaf : expression->leaves) {
    std::optional<StridedView> view = leaf.view.Reshaped(matrix);
    if (!view) return std::nullopt;
    leaf.view = *std::move(view);
  }
  Epilogue epilogue;
  epilogue.cols_ = cols;
  epilogue.row_step_ = row_step;
  epilogue.result_bytes_ = static_cast<int64_t>(gt_dtype_size(dtype));
  epilogue.sums_lie_apart_ = sums_lie_apart;
  epilogue.TakeLeadingOps(region, &*expression, kernel_takes_addend, device);
  if (expression->operations.empty() && !sums_lie_apart) return epilogue;
  if (expression->operations.empty()) expression->operations.push_back({"copy", {{Term::kAnchor}}});
  WidenLeaves(&*expression);
  if (sums_lie_apart) AppendAnchorAsLeaf(&*expression, matrix);
  epilogue.rest_ = TileProgram::Compile(*expression, device);
  if (!epilogue.rest_ || epilogue.rest_->may_fail()) return std::nullopt;
  epilogue.leaves_ = std::move(expression->leaves);
  if (sums_lie_apart) epilogue.leaves_.pop_back();
  return epilogue;
}

void Epilogue::Finish(const void* const* operands, const Tile& sums, void* out, int64_t row,
                      int64_t rows, int64_t col, int64_t cols, std::byte* scratch) const {
  if (!rest_) return;
  const int64_t tile_cols = std::min(cols, TileProgram::kMaxElements);
  const int64_t tile_rows = TileProgram::kMaxElements / tile_cols;
  std::array<Tile, TileProgram::kMaxLeaves> tiles;
  for (int64_t done = 0; done < rows; done += tile_rows) {
    const int64_t top = row + done * row_step_;
    for (int64_t left = col; left < col + cols; left += tile_cols) {
      std::ranges::transform(leaves_, tiles.begin(), [&](const Access& leaf) {
        const StridedView& view = leaf.view;
        Tile tile = TileAt(leaf, operands[leaf.operand],
                           view.offset + top * view.strides[0] + left * view.strides[1]);
        tile.row_stride *= row_step_;
        return tile;
      });
      Tile result = {static_cast<float*>(sums.data) + done * sums.row_stride + left - col,
                     sums.row_stride, 1};
      if (sums_lie_apart_) {
        std::byte* corner = static_cast<std::byte*>(out) + (top * cols_ + left) * result_bytes_;
        tiles[leaves_.size()] = std::exchange(result, {corner, cols_ * row_step_, 1});
      }
      rest_->Run(tiles.data(), &result, std::min(tile_rows, rows - done),
                 std::min(tile_cols, col + cols - left), scratch);
    }
  }
}

}  // namespace geartrain::cpu
