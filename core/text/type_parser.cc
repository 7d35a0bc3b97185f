#include "core/text/type_parser.h"

#include "absl/strings/numbers.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr int kMaxNesting = 200;

}  // namespace

absl::StatusOr<int64_t> TypeParser::ParseBound() {
  const size_t start = scanner_.position();
  GT_ASSIGN_OR_RETURN(const std::string_view text, scanner_.Number());
  int64_t bound = INT64_MAX;
  if (text == "inf" || absl::SimpleAtoi(text, &bound)) return bound;
  return scanner_.ErrorAt(start, "a bound is an integer or inf");
}

absl::Status TypeParser::ParseSymbol() {
  const size_t start = scanner_.position();
  GT_ASSIGN_OR_RETURN(const std::string_view name, scanner_.Word("a symbol's name"));
  GT_RETURN_IF_ERROR(scanner_.Expect("in"));
  GT_RETURN_IF_ERROR(scanner_.Expect("["));
  GT_ASSIGN_OR_RETURN(const int64_t min, ParseBound());
  GT_RETURN_IF_ERROR(scanner_.Expect(","));
  GT_ASSIGN_OR_RETURN(const int64_t max, ParseBound());
  const Dim symbol = Dim::Symbol(name, min, max);
  if (!symbol.valid())
    return scanner_.ErrorAt(start, "a symbol needs an identifier and a range that is not empty");
  if (!symbols_.emplace(name, symbol).second) {
    return scanner_.ErrorAt(start, absl::StrCat("the symbol '", name, "' is declared twice"));
  }
  return scanner_.Expect("]");
}

absl::StatusOr<Dim> TypeParser::ParseSum(int depth) {
  GT_ASSIGN_OR_RETURN(Dim sum, ParseProduct(depth));
  while (true) {
    const bool add = scanner_.Accept("+");
    if (!add && !scanner_.Accept("-")) return sum;
    GT_ASSIGN_OR_RETURN(const Dim term, ParseProduct(depth));
    sum = add ? sum + term : sum - term;
  }
}

absl::StatusOr<Dim> TypeParser::ParseProduct(int depth) {
  GT_ASSIGN_OR_RETURN(Dim product, ParseFactor(depth));
  while (scanner_.Accept("*")) {
    GT_ASSIGN_OR_RETURN(const Dim factor, ParseFactor(depth));
    product = product * factor;
  }
  return product;
}

absl::StatusOr<Dim> TypeParser::ParseFactor(int depth) {
  const size_t start = scanner_.position();
  if (depth > kMaxNesting) return scanner_.ErrorAt(start, "the size is nested too deeply");
  if (scanner_.Accept("-")) {
    GT_ASSIGN_OR_RETURN(const Dim negated, ParseFactor(depth + 1));
    return 0 - negated;
  }
  if (scanner_.Accept("(")) {
    GT_ASSIGN_OR_RETURN(const Dim inner, ParseSum(depth + 1));
    GT_RETURN_IF_ERROR(scanner_.Expect(")"));
    return inner;
  }
  GT_ASSIGN_OR_RETURN(const std::string_view word, scanner_.Word("a size"));
  if (int64_t number = 0; absl::SimpleAtoi(word, &number)) return Dim(number);
  if (const auto op = Dim::FindFunction(word); op && scanner_.Accept("("))
    return ParseCall(*op, depth + 1);
  if (const auto found = symbols_.find(word); found != symbols_.end()) return found->second;
  return scanner_.ErrorAt(start,
                          absl::StrCat("'", word, "' is neither an integer nor a declared symbol"));
}

absl::StatusOr<Dim> TypeParser::ParseCall(gt_dim_op op, int depth) {
  GT_ASSIGN_OR_RETURN(const Dim left, ParseSum(depth));
  GT_RETURN_IF_ERROR(scanner_.Expect(","));
  GT_ASSIGN_OR_RETURN(const Dim right, ParseSum(depth));
  GT_RETURN_IF_ERROR(scanner_.Expect(")"));
  return Dim::Apply(op, left, right);
}

absl::StatusOr<Shape> TypeParser::ParseShape() {
  Shape shape;
  GT_RETURN_IF_ERROR(scanner_.List("[", "]", [&]() -> absl::Status {
    GT_ASSIGN_OR_RETURN(const Dim size, ParseDim());
    shape.push_back(size.raw());
    return absl::OkStatus();
  }));
  return shape;
}

absl::StatusOr<gt_dtype> TypeParser::ParseDtype() {
  for (const gt_dtype_info* row = gt_dtypes(); row->dtype != 0; ++row) {
    if (scanner_.Accept(row->short_name)) return row->dtype;
  }
  return scanner_.Expected("a type such as f32");
}

absl::StatusOr<Type> TypeParser::ParseType() {
  Type type;
  GT_ASSIGN_OR_RETURN(type.dtype, ParseDtype());
  if (scanner_.Peek("[")) {
    GT_ASSIGN_OR_RETURN(type.shape, ParseShape());
  }
  return type;
}

}  // namespace geartrain
