// The representation of symbolic sizes: polynomials over atoms, interned for the life of the
// process. Only dim.cc uses it.
#ifndef CORE_IR_POLYNOMIAL_H_
#define CORE_IR_POLYNOMIAL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/ir/interval.h"
#include "geartrain/plugin_abi.h"

namespace geartrain::symbolic {

inline constexpr gt_dim_op kSymbol = 0;

// A symbol, or an op that does not expand into a polynomial.
struct Atom {
  gt_dim_op op = kSymbol;
  gt_dim left = 0;
  gt_dim right = 0;
  Interval bounds;
  std::string text;
  int depth = 0;
  gt_dim handle = 0;  // The atom as an expression.
};

struct Term {
  int64_t coefficient = 0;
  std::vector<const Atom*> factors;  // Sorted; none in the constant term.
};

// Terms descend in graded lexicographic order, so the constant is last. None is zero.
using Polynomial = std::vector<Term>;

struct Expression {
  Polynomial terms;
  Interval bounds;
  std::string text;
  int depth = 0;
};

// Null for anything but a symbolic handle.
const Expression* FindExpression(gt_dim dim);
// `dim` is valid.
Polynomial Expand(gt_dim dim);
// Null unless the size is exactly one atom.
const Atom* AsAtom(gt_dim dim);

// These give GT_DIM_INVALID for overflow, or for an expression that is too long or deep.
// The terms may come in any order, and like terms are summed.
gt_dim FromTerms(Polynomial terms);
gt_dim Multiply(const Polynomial& a, const Polynomial& b);
gt_dim InternAtom(Atom atom);

// The quotient, if the division leaves no remainder whatever the symbols are.
std::optional<gt_dim> DivideExactly(gt_dim dividend, gt_dim divisor);

}  // namespace geartrain::symbolic

#endif  // CORE_IR_POLYNOMIAL_H_
