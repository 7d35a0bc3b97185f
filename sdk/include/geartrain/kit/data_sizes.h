// What the front end and the passes ask of sizes that depend on data.
#ifndef GEARTRAIN_KIT_DATA_SIZES_H_
#define GEARTRAIN_KIT_DATA_SIZES_H_

#include <algorithm>
#include <optional>
#include <vector>

#include "geartrain/sdk/dim.h"

namespace geartrain {

inline bool DependsOn(sdk::Dim size, const std::vector<sdk::Dim>& symbols) {
  if (size.fixed() || symbols.empty()) return false;
  const std::vector<sdk::Dim> used = size.symbols();
  return std::ranges::find_first_of(used, symbols) != used.end();
}

// Whether its form shows that the size is largest where these symbols are.
inline bool GrowsWith(sdk::Dim size, const std::vector<sdk::Dim>& symbols) {
  const std::optional<sdk::Dim::Operation> last = size.Split();
  if (!last || !DependsOn(size, symbols)) return true;
  const sdk::Dim left = last->left;
  const sdk::Dim right = last->right;
  const auto scales = [&](sdk::Dim factor, sdk::Dim other) {
    return factor.lower_bound() >= 0 || !DependsOn(other, symbols);
  };
  if (!GrowsWith(left, symbols) || !GrowsWith(right, symbols)) return false;
  if (last->op == GT_DIM_MUL) return scales(left, right) && scales(right, left);
  if (last->op == GT_DIM_FLOOR_DIV) return !DependsOn(right, symbols) && right.lower_bound() > 0;
  return last->op == GT_DIM_ADD || last->op == GT_DIM_MIN || last->op == GT_DIM_MAX;
}

}  // namespace geartrain

#endif  // GEARTRAIN_KIT_DATA_SIZES_H_
