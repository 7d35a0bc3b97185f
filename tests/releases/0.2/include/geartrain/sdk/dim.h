// Sizes that may be symbolic.
#ifndef GEARTRAIN_SDK_DIM_H_
#define GEARTRAIN_SDK_DIM_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "geartrain/sdk/status.h"

namespace geartrain::sdk {

class Dim {
 public:
  Dim() = default;
  Dim(gt_dim raw) : raw_(raw) {}  // NOLINT(google-explicit-constructor)

  static Dim Symbol(const std::string& name, int64_t min, int64_t max = INT64_MAX) {
    return Host().dim_symbol(name.c_str(), min, max);
  }
  static Dim Apply(gt_dim_op op, Dim left, Dim right) {
    return Host().dim_apply(op, left.raw_, right.raw_);
  }

  bool fixed() const { return raw_ > GT_DIM_SYMBOLIC; }
  bool valid() const { return raw_ != GT_DIM_INVALID; }
  // The integer itself when fixed(); otherwise a handle.
  gt_dim raw() const { return raw_; }
  int64_t lower_bound() const { return Bounds().first; }
  int64_t upper_bound() const { return Bounds().second; }
  std::string text() const { return Host().dim_text(raw_); }

  std::vector<Dim> symbols() const {
    size_t count = 0;
    const gt_dim* first = Host().dim_symbols(raw_, &count);
    return {first, first + count};
  }
  Dim Substitute(Dim symbol, Dim replacement) const {
    return Host().dim_substitute(raw_, symbol.raw_, replacement.raw_);
  }

  struct Operation {
    gt_dim_op op = 0;
    gt_dim left = 0;
    gt_dim right = 0;
  };
  // The last one of an expression. Empty for an integer or a symbol.
  std::optional<Operation> Split() const {
    Operation last;
    if (Host().dim_split(raw_, &last.op, &last.left, &last.right) == 0) return std::nullopt;
    return last;
  }

  // True when provably equal. Sizes that compare unequal may still be equal once bound.
  friend bool operator==(Dim a, Dim b) { return a.raw_ == b.raw_; }
  friend bool operator!=(Dim a, Dim b) { return a.raw_ != b.raw_; }
  friend Dim operator+(Dim a, Dim b) { return Apply(GT_DIM_ADD, a, b); }
  friend Dim operator-(Dim a, Dim b) { return Apply(GT_DIM_SUB, a, b); }
  friend Dim operator*(Dim a, Dim b) { return Apply(GT_DIM_MUL, a, b); }

 private:
  std::pair<int64_t, int64_t> Bounds() const {
    std::pair<int64_t, int64_t> bounds;
    Host().dim_bounds(raw_, &bounds.first, &bounds.second);
    return bounds;
  }

  gt_dim raw_ = 0;
};

inline Dim FloorDiv(Dim a, Dim b) { return Dim::Apply(GT_DIM_FLOOR_DIV, a, b); }
inline Dim Mod(Dim a, Dim b) { return Dim::Apply(GT_DIM_MOD, a, b); }
inline Dim Min(Dim a, Dim b) { return Dim::Apply(GT_DIM_MIN, a, b); }
inline Dim Max(Dim a, Dim b) { return Dim::Apply(GT_DIM_MAX, a, b); }
inline Dim Equal(Dim a, Dim b) { return Dim::Apply(GT_DIM_EQUAL, a, b); }
inline Dim Less(Dim a, Dim b) { return Dim::Apply(GT_DIM_LESS, a, b); }

using Shape = std::vector<Dim>;
using Ints = std::vector<int64_t>;

inline Shape ToShape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

inline Dim ElementCount(const Shape& shape) {
  Dim count = 1;
  for (const Dim size : shape) count = count * size;
  return count;
}

}  // namespace geartrain::sdk

#endif  // GEARTRAIN_SDK_DIM_H_
