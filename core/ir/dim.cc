#include "core/ir/dim.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/text.h"
#include "core/ir/polynomial.h"

namespace geartrain {
namespace {

using symbolic::AsAtom;
using symbolic::Atom;
using symbolic::Expand;
using symbolic::FindExpression;
using symbolic::FromTerms;
using symbolic::Polynomial;
using symbolic::Term;

// In the order of their gt_dim_op, from GT_DIM_FLOOR_DIV.
constexpr std::string_view kFunctionNames[] = {"floordiv", "mod", "min", "max", "eq", "lt"};

gt_dim ApplyToIntegers(gt_dim_op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case GT_DIM_ADD:
      return __builtin_add_overflow(a, b, &result) ? GT_DIM_INVALID : result;
    case GT_DIM_SUB:
      return __builtin_sub_overflow(a, b, &result) ? GT_DIM_INVALID : result;
    case GT_DIM_MUL:
      return __builtin_mul_overflow(a, b, &result) ? GT_DIM_INVALID : result;
    case GT_DIM_FLOOR_DIV:
      return b == 0 ? GT_DIM_INVALID : FloorDivide(a, b);
    case GT_DIM_MOD:
      return b == 0 ? GT_DIM_INVALID : FloorModulo(a, b);
    case GT_DIM_MIN:
      return std::min(a, b);
    case GT_DIM_MAX:
      return std::max(a, b);
    case GT_DIM_EQUAL:
      return a == b ? 1 : 0;
    case GT_DIM_LESS:
      return a < b ? 1 : 0;
    default:
      return GT_DIM_INVALID;
  }
}

int Depth(Dim dim) { return dim.fixed() ? 0 : FindExpression(dim.raw())->depth; }

Dim MakeAtom(gt_dim_op op, Dim a, Dim b) {
  if (!a.valid() || !b.valid()) return GT_DIM_INVALID;
  return symbolic::InternAtom(
      {.op = op,
       .left = a.raw(),
       .right = b.raw(),
       .bounds = ApplyToIntervals(op, a.bounds(), b.bounds()),
       .text = absl::StrCat(kFunctionNames[op - GT_DIM_FLOOR_DIV], "(", a, ", ", b, ")"),
       .depth = std::max(Depth(a), Depth(b)) + 1});
}

Dim MakeSymmetricAtom(gt_dim_op op, Dim a, Dim b) {
  const auto key = [](Dim dim) { return std::pair(dim.fixed(), dim.text()); };
  return key(b) < key(a) ? MakeAtom(op, b, a) : MakeAtom(op, a, b);
}

Dim AddScaled(Dim a, Dim b, int64_t sign) {
  Polynomial terms = Expand(a.raw());
  for (Term& term : Expand(b.raw())) terms.push_back({sign * term.coefficient, term.factors});
  return FromTerms(std::move(terms));
}

// Divides what is left once the multiples of the divisor have been taken out.
Dim DivideRemainder(Polynomial rest, int64_t divisor) {
  int64_t common = divisor;
  for (const Term& term : rest) {
    if (!term.factors.empty()) common = std::gcd(common, term.coefficient);
  }
  for (Term& term : rest) term.coefficient /= common;
  divisor /= common;
  const int64_t constant = rest.back().factors.empty() ? rest.back().coefficient : 0;
  const Dim dividend = FromTerms(std::move(rest));
  if (dividend.fixed() || divisor == 1) return FloorDiv(dividend, divisor);

  // (a // b + c) // d is (a + b * c) // (b * d), which keeps chains of strided windows flat.
  const Atom* inner = AsAtom((dividend - constant).raw());
  if (inner != nullptr && inner->op == GT_DIM_FLOOR_DIV && inner->right > 0) {
    const Dim flat =
        FloorDiv(inner->left + Dim(inner->right) * constant, Dim(inner->right) * divisor);
    if (flat.valid()) return flat;
  }
  return MakeAtom(GT_DIM_FLOOR_DIV, dividend, divisor);
}

Dim Divide(Dim a, Dim b) {
  if (b == 0) return GT_DIM_INVALID;
  if (const std::optional<gt_dim> exact = symbolic::DivideExactly(a.raw(), b.raw())) return *exact;
  if (!b.fixed()) return MakeAtom(GT_DIM_FLOOR_DIV, a, b);
  if (b.raw() < 0) return FloorDiv(0 - a, 0 - b);
  Polynomial whole = Expand(a.raw());
  Polynomial rest = whole;
  for (size_t i = 0; i < whole.size(); ++i) {
    // Truncating the symbolic terms keeps their signs, and so the bounds tight.
    const int64_t value = whole[i].coefficient;
    const bool constant = whole[i].factors.empty();
    whole[i].coefficient = constant ? FloorDivide(value, b.raw()) : value / b.raw();
    rest[i].coefficient = constant ? FloorModulo(value, b.raw()) : value % b.raw();
  }
  return FromTerms(std::move(whole)) + DivideRemainder(std::move(rest), b.raw());
}

Dim Modulo(Dim a, Dim b) {
  if (b == 0) return GT_DIM_INVALID;
  if (symbolic::DivideExactly(a.raw(), b.raw())) return 0;
  if (const Dim quotient = FloorDiv(a, b); quotient.fixed()) return a - quotient * b;
  if (!b.fixed()) return MakeAtom(GT_DIM_MOD, a, b);
  Polynomial rest = Expand(a.raw());
  for (Term& term : rest) term.coefficient = FloorModulo(term.coefficient, b.raw());
  const Dim reduced = FromTerms(std::move(rest));
  return reduced == a ? MakeAtom(GT_DIM_MOD, a, b) : Mod(reduced, b);
}

bool IsDirectlyAtMost(Dim a, Dim b) {
  return a.bounds().max <= b.bounds().min || (a - b).bounds().max <= 0;
}

// Also sees one level into a min or max, which is how slices clamp their ends.
bool IsAtMost(Dim a, Dim b) {
  if (IsDirectlyAtMost(a, b)) return true;
  const Atom* low = AsAtom(a.raw());
  if (low != nullptr && low->op == GT_DIM_MIN &&
      (IsDirectlyAtMost(low->left, b) || IsDirectlyAtMost(low->right, b))) {
    return true;
  }
  const Atom* high = AsAtom(b.raw());
  return high != nullptr && high->op == GT_DIM_MAX &&
         (IsDirectlyAtMost(a, high->left) || IsDirectlyAtMost(a, high->right));
}

bool IsBelow(Dim a, Dim b) { return a.bounds().max < b.bounds().min || (a - b).bounds().max < 0; }

Dim Extreme(gt_dim_op op, Dim a, Dim b) {
  if (IsAtMost(a, b)) return op == GT_DIM_MIN ? a : b;
  if (IsAtMost(b, a)) return op == GT_DIM_MIN ? b : a;
  return MakeSymmetricAtom(op, a, b);
}

Dim Compare(gt_dim_op op, Dim a, Dim b) {
  if (op == GT_DIM_EQUAL) {
    if (a == b) return 1;
    if (IsBelow(a, b) || IsBelow(b, a)) return 0;
  } else {
    if (IsBelow(a, b)) return 1;
    if (IsAtMost(b, a)) return 0;
  }
  // Each term moves to the side where it is positive, so that equivalent tests are one atom.
  if (const Dim difference = a - b; difference.valid()) {
    Polynomial positive = Expand(difference.raw());
    std::erase_if(positive, [](const Term& term) { return term.coefficient < 0; });
    a = FromTerms(std::move(positive));
    b = a - difference;
  }
  return op == GT_DIM_EQUAL ? MakeSymmetricAtom(op, a, b) : MakeAtom(op, a, b);
}

Dim SubstituteAtom(const Atom& atom, const Bindings& bindings) {
  if (atom.op != symbolic::kSymbol) {
    return Dim::Apply(atom.op, Dim(atom.left).Substitute(bindings),
                      Dim(atom.right).Substitute(bindings));
  }
  const auto found = bindings.find(atom.handle);
  return found != bindings.end() ? found->second : atom.handle;
}

}  // namespace

Dim Dim::Symbol(std::string_view name, int64_t min, int64_t max) {
  if (!IsIdentifier(name) || min > max) return GT_DIM_INVALID;
  return symbolic::InternAtom({.bounds = {min, max}, .text = std::string(name)});
}

Dim Dim::Apply(gt_dim_op op, Dim left, Dim right) {
  if (left.fixed() && right.fixed()) {
    const Dim result = ApplyToIntegers(op, left.raw_, right.raw_);
    return result.fixed() ? result : GT_DIM_INVALID;
  }
  if (!left.valid() || !right.valid()) return GT_DIM_INVALID;
  switch (op) {
    case GT_DIM_ADD:
    case GT_DIM_SUB:
      return AddScaled(left, right, op == GT_DIM_ADD ? 1 : -1);
    case GT_DIM_MUL:
      return symbolic::Multiply(Expand(left.raw_), Expand(right.raw_));
    case GT_DIM_FLOOR_DIV:
      return Divide(left, right);
    case GT_DIM_MOD:
      return Modulo(left, right);
    case GT_DIM_MIN:
    case GT_DIM_MAX:
      return Extreme(op, left, right);
    case GT_DIM_EQUAL:
    case GT_DIM_LESS:
      return Compare(op, left, right);
    default:
      return GT_DIM_INVALID;
  }
}

std::optional<gt_dim_op> Dim::FindFunction(std::string_view name) {
  const auto* found = std::ranges::find(kFunctionNames, name);
  if (found == std::end(kFunctionNames)) return std::nullopt;
  return GT_DIM_FLOOR_DIV + static_cast<gt_dim_op>(found - kFunctionNames);
}

bool Dim::valid() const { return fixed() || FindExpression(raw_) != nullptr; }

Interval Dim::bounds() const {
  if (fixed()) return {raw_, raw_};
  const symbolic::Expression* expression = FindExpression(raw_);
  return expression != nullptr ? expression->bounds : Interval{};
}

std::string Dim::text() const {
  if (fixed()) return absl::StrCat(raw_);
  const symbolic::Expression* expression = FindExpression(raw_);
  return expression != nullptr ? expression->text : "<invalid>";
}

Dim Dim::Substitute(const Bindings& bindings) const {
  const symbolic::Expression* expression = FindExpression(raw_);
  if (expression == nullptr || bindings.empty()) return *this;
  Dim sum = 0;
  for (const Term& term : expression->terms) {
    Dim product = term.coefficient;
    for (const Atom* factor : term.factors) product = product * SubstituteAtom(*factor, bindings);
    sum = sum + product;
  }
  return sum;
}

void Dim::CollectSymbols(std::vector<Dim>& symbols) const {
  const symbolic::Expression* expression = FindExpression(raw_);
  if (expression == nullptr) return;
  for (const Term& term : expression->terms) {
    for (const Atom* factor : term.factors) {
      if (factor->op != symbolic::kSymbol) {
        Dim(factor->left).CollectSymbols(symbols);
        Dim(factor->right).CollectSymbols(symbols);
      } else if (std::ranges::find(symbols, Dim(factor->handle)) == symbols.end()) {
        symbols.emplace_back(factor->handle);
      }
    }
  }
}

bool Dim::Split(gt_dim_op& op, gt_dim& left, gt_dim& right) const {
  const symbolic::Expression* expression = FindExpression(raw_);
  if (expression == nullptr) return false;
  const symbolic::Polynomial& terms = expression->terms;
  if (terms.size() > 1) {
    const auto middle = terms.begin() + std::ssize(terms) / 2;
    op = GT_DIM_ADD;
    left = symbolic::FromTerms({terms.begin(), middle});
    right = symbolic::FromTerms({middle, terms.end()});
    return true;
  }
  Term rest = terms[0];
  const Atom& last = *rest.factors.back();
  rest.factors.pop_back();
  if (rest.coefficient == 1 && rest.factors.empty()) {
    op = last.op;
    left = last.left;
    right = last.right;
    return last.op != symbolic::kSymbol;
  }
  op = GT_DIM_MUL;
  left = symbolic::FromTerms({std::move(rest)});
  right = last.handle;
  return true;
}

bool MayEqual(Dim a, Dim b) {
  if (a.fixed() && b.fixed()) return a == b;
  return a.valid() && b.valid() && (a == b || (!IsBelow(a, b) && !IsBelow(b, a)));
}

bool MayBeAtMost(Dim a, Dim b) {
  if (a.fixed() && b.fixed()) return a.raw() <= b.raw();
  return a.valid() && b.valid() && !IsBelow(b, a);
}

}  // namespace geartrain
