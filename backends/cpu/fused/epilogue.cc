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

}  // namespace

void Epilogue::TakeLeadingOps(Expression* expression, bool kernel_takes_addend) {
  const Access* leaf = LeadingLeaf(*expression, "add");
  if (leaf && leaf->view.strides == sdk::Ints{0, 1}) {
    bias_ = *leaf;
    DropLeadingOperation(expression);
  }
  leaf = LeadingLeaf(*expression, "add");
  if (leaf && leaf->view.strides[1] == 1 && kernel_takes_addend) {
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
  std::optional<Expression> expression = Expression::Of(region);
  if (!expression || region.result().dtype() != GT_F32) return std::nullopt;
  const sdk::Ints matrix = {region.result().element_count() / cols, cols};
  for (Access& leaf : expression->leaves) {
    std::optional<StridedView> view = leaf.view.Reshaped(matrix);
    if (!view) return std::nullopt;
    leaf.view = *std::move(view);
  }
  Epilogue epilogue;
  epilogue.cols_ = cols;
  epilogue.TakeLeadingOps(&*expression, kernel_takes_addend);
  if (expression->operations.empty()) return epilogue;
  epilogue.rest_ = TileProgram::Compile(*expression, device);
  if (!epilogue.rest_) return std::nullopt;
  epilogue.leaves_ = std::move(expression->leaves);
  return epilogue;
}

void Epilogue::Finish(const void* const* operands, float* out, int64_t row, int64_t rows,
                      int64_t col, int64_t cols, std::byte* scratch) const {
  if (!rest_) return;
  const int64_t tile_cols = std::min(cols, TileProgram::kMaxElements);
  const int64_t tile_rows = TileProgram::kMaxElements / tile_cols;
  std::array<Tile, TileProgram::kMaxLeaves> tiles;
  for (int64_t top = row; top < row + rows; top += tile_rows) {
    for (int64_t left = col; left < col + cols; left += tile_cols) {
      std::ranges::transform(leaves_, tiles.begin(), [&](const Access& leaf) {
        const StridedView& view = leaf.view;
        return TileAt(leaf, operands[leaf.operand],
                      view.offset + top * view.strides[0] + left * view.strides[1]);
      });
      const Tile result = {out + top * cols_ + left, cols_, 1};
      rest_->Run(tiles.data(), &result, std::min(tile_rows, row + rows - top),
                 std::min(tile_cols, col + cols - left), scratch);
    }
  }
}

}  // namespace geartrain::cpu
