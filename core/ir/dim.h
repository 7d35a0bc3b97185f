// Sizes: integers, or canonical expressions over symbols. Every function is thread-safe.
#ifndef CORE_IR_DIM_H_
#define CORE_IR_DIM_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/interval.h"
#include "geartrain/plugin_abi.h"

namespace geartrain {

class Dim;

// The values of symbols, by their raw handles.
using Bindings = std::map<gt_dim, int64_t>;

// Overflow, division by zero and invalid operands give an invalid size.
class Dim {
 public:
  Dim() = default;
  Dim(gt_dim raw) : raw_(raw) {}  // NOLINT(google-explicit-constructor)

  // Invalid unless the name is an identifier and the range is not empty.
  static Dim Symbol(std::string_view name, int64_t min, int64_t max = INT64_MAX);
  static Dim Apply(gt_dim_op op, Dim left, Dim right);
  // The op that is written `name(a, b)`.
  static std::optional<gt_dim_op> FindFunction(std::string_view name);

  gt_dim raw() const { return raw_; }
  bool fixed() const { return raw_ > GT_DIM_SYMBOLIC; }
  bool valid() const;
  Interval bounds() const;
  std::string text() const;

  // Symbols without a binding stay.
  Dim Substitute(const Bindings& bindings) const;
  // Appends the symbols that are not there yet.
  void CollectSymbols(std::vector<Dim>& symbols) const;

  // As dim_split in plugin_abi.h.
  bool Split(gt_dim_op& op, gt_dim& left, gt_dim& right) const;

  // True when provably equal.
  friend bool operator==(Dim a, Dim b) { return a.raw_ == b.raw_; }
  friend Dim operator+(Dim a, Dim b) { return Apply(GT_DIM_ADD, a, b); }
  friend Dim operator-(Dim a, Dim b) { return Apply(GT_DIM_SUB, a, b); }
  friend Dim operator*(Dim a, Dim b) { return Apply(GT_DIM_MUL, a, b); }

  template <typename Sink>
  friend void AbslStringify(Sink& sink, Dim dim) {
    sink.Append(dim.text());
  }

 private:
  gt_dim raw_ = 0;
};

inline Dim FloorDiv(Dim a, Dim b) { return Dim::Apply(GT_DIM_FLOOR_DIV, a, b); }
inline Dim Mod(Dim a, Dim b) { return Dim::Apply(GT_DIM_MOD, a, b); }
inline Dim Min(Dim a, Dim b) { return Dim::Apply(GT_DIM_MIN, a, b); }
inline Dim Max(Dim a, Dim b) { return Dim::Apply(GT_DIM_MAX, a, b); }
inline Dim Equal(Dim a, Dim b) { return Dim::Apply(GT_DIM_EQUAL, a, b); }
inline Dim Less(Dim a, Dim b) { return Dim::Apply(GT_DIM_LESS, a, b); }

// False when the relation provably does not hold, or a size is invalid.
bool MayEqual(Dim a, Dim b);
bool MayBeAtMost(Dim a, Dim b);

}  // namespace geartrain

#endif  // CORE_IR_DIM_H_
