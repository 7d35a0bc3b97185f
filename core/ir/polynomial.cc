#include "core/ir/polynomial.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"

namespace geartrain::symbolic {
namespace {

// Far above what real models need. They bound the work and recursion of every operation.
constexpr size_t kMaxTerms = 128;
constexpr size_t kMaxTextLength = 16384;
constexpr int kMaxDepth = 64;

struct Table {
  std::mutex mutex;
  std::deque<Expression> expressions;
  std::map<std::vector<int64_t>, gt_dim> handles;
  std::map<std::tuple<gt_dim_op, gt_dim, gt_dim, std::string, int64_t, int64_t>, Atom> atoms;
};

Table& TheTable() {
  static absl::NoDestructor<Table> table;
  return *table;
}

// By text first, so that printing does not depend on what the process has seen before.
bool AtomBefore(const Atom* a, const Atom* b) {
  return a != b && std::tie(a->text, a->handle) < std::tie(b->text, b->handle);
}

bool TermBefore(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, AtomBefore);
}

bool Normalize(Polynomial& terms) {
  std::ranges::sort(terms, TermBefore);
  Polynomial merged;
  for (Term& term : terms) {
    if (merged.empty() || merged.back().factors != term.factors) {
      merged.push_back(std::move(term));
    } else if (__builtin_add_overflow(merged.back().coefficient, term.coefficient,
                                      &merged.back().coefficient)) {
      return false;
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  terms = std::move(merged);
  // Symmetric limits let any coefficient of an expression be negated.
  return terms.size() <= kMaxTerms && std::ranges::all_of(terms, [](const Term& term) {
           return term.coefficient > GT_DIM_SYMBOLIC && term.coefficient < -GT_DIM_SYMBOLIC;
         });
}

bool AppendProduct(const Term& a, const Polynomial& b, Polynomial& out) {
  for (const Term& other : b) {
    Term& product = out.emplace_back();
    if (__builtin_mul_overflow(a.coefficient, other.coefficient, &product.coefficient))
      return false;
    std::ranges::merge(a.factors, other.factors, std::back_inserter(product.factors), AtomBefore);
  }
  return true;
}

void AppendText(const Term& term, std::string& text) {
  const bool negative = term.coefficient < 0;
  if (!text.empty()) {
    text += negative ? " - " : " + ";
  } else if (negative) {
    text += "-";
  }
  const char* separator = "";
  if (std::abs(term.coefficient) != 1 || term.factors.empty()) {
    absl::StrAppend(&text, std::abs(term.coefficient));
    separator = " * ";
  }
  for (const Atom* factor : term.factors) {
    absl::StrAppend(&text, std::exchange(separator, " * "), factor->text);
  }
}

Expression Describe(Polynomial terms) {
  Expression expression = {.terms = std::move(terms), .bounds = {0, 0}};
  for (const Term& term : expression.terms) {
    Interval bounds = {term.coefficient, term.coefficient};
    for (const Atom* factor : term.factors) {
      bounds = ApplyToIntervals(GT_DIM_MUL, bounds, factor->bounds);
      expression.depth = std::max(expression.depth, factor->depth);
    }
    expression.bounds = ApplyToIntervals(GT_DIM_ADD, expression.bounds, bounds);
    AppendText(term, expression.text);
  }
  return expression;
}

// The table's mutex is held.
gt_dim Append(Table& table, Expression expression) {
  table.expressions.push_back(std::move(expression));
  return GT_DIM_SYMBOLIC - static_cast<int64_t>(table.expressions.size() - 1);
}

}  // namespace

const Expression* FindExpression(gt_dim dim) {
  if (dim > GT_DIM_SYMBOLIC) return nullptr;
  const auto index = static_cast<size_t>(GT_DIM_SYMBOLIC - dim);
  Table& table = TheTable();
  const std::scoped_lock lock(table.mutex);
  return index < table.expressions.size() ? &table.expressions[index] : nullptr;
}

Polynomial Expand(gt_dim dim) {
  if (dim == 0) return {};
  if (const Expression* expression = FindExpression(dim)) return expression->terms;
  return {Term{dim, {}}};
}

const Atom* AsAtom(gt_dim dim) {
  const Expression* expression = FindExpression(dim);
  if (expression == nullptr) return nullptr;
  const Atom* first = expression->terms[0].factors[0];
  return first->handle == dim ? first : nullptr;
}

gt_dim FromTerms(Polynomial terms) {
  if (!Normalize(terms)) return GT_DIM_INVALID;
  if (terms.empty()) return 0;
  const Term& first = terms[0];
  if (first.factors.empty()) return first.coefficient;
  if (terms.size() == 1 && first.coefficient == 1 && first.factors.size() == 1) {
    return first.factors[0]->handle;
  }
  // Handles lie below every coefficient, so the key is unambiguous.
  std::vector<int64_t> key;
  for (const Term& term : terms) {
    key.push_back(term.coefficient);
    for (const Atom* factor : term.factors) key.push_back(factor->handle);
  }
  Table& table = TheTable();
  const std::scoped_lock lock(table.mutex);
  if (const auto found = table.handles.find(key); found != table.handles.end())
    return found->second;
  Expression expression = Describe(std::move(terms));
  if (expression.text.size() > kMaxTextLength) return GT_DIM_INVALID;
  const gt_dim handle = Append(table, std::move(expression));
  table.handles.emplace(std::move(key), handle);
  return handle;
}

gt_dim Multiply(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const Term& term : a) {
    if (!AppendProduct(term, b, product)) return GT_DIM_INVALID;
  }
  return FromTerms(std::move(product));
}

gt_dim InternAtom(Atom atom) {
  if (atom.depth > kMaxDepth || atom.text.size() > kMaxTextLength) return GT_DIM_INVALID;
  if (atom.bounds.is_point()) return FromTerms({Term{atom.bounds.min, {}}});
  Table& table = TheTable();
  const std::scoped_lock lock(table.mutex);
  const auto entry = table.atoms.try_emplace(
      {atom.op, atom.left, atom.right, atom.text, atom.bounds.min, atom.bounds.max}, atom);
  Atom& interned = entry.first->second;
  if (interned.handle == 0) interned.handle = Append(table, Describe({Term{1, {&interned}}}));
  return interned.handle;
}

std::optional<gt_dim> DivideExactly(gt_dim dividend, gt_dim divisor) {
  const Polynomial by = Expand(divisor);
  Polynomial rest = Expand(dividend);
  Polynomial quotient;
  while (!rest.empty()) {
    if (quotient.size() == kMaxTerms || rest[0].coefficient % by[0].coefficient != 0 ||
        !std::ranges::includes(rest[0].factors, by[0].factors, AtomBefore)) {
      return std::nullopt;
    }
    Term& next = quotient.emplace_back(Term{rest[0].coefficient / by[0].coefficient, {}});
    std::ranges::set_difference(rest[0].factors, by[0].factors, std::back_inserter(next.factors),
                                AtomBefore);
    if (!AppendProduct({-next.coefficient, next.factors}, by, rest) || !Normalize(rest)) {
      return std::nullopt;
    }
  }
  return FromTerms(std::move(quotient));
}

}  // namespace geartrain::symbolic
