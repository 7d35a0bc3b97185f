#include "plugins/pt2/trace/size_parser.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>

#include "geartrain/kit/refusal.h"
#include "plugins/pt2/trace/size_arithmetic.h"

namespace geartrain::pt2 {
namespace {

constexpr int kMaxDepth = 256;

enum Precedence { kOr = 1, kAnd, kNot, kComparison, kSum, kProduct, kNegation, kPower };

struct Infix {
  std::string_view token;
  std::string_view function;
  Precedence precedence;
};

// A token comes ahead of those that are its prefixes.
constexpr Infix kInfixes[] = {
    {"or", "or", kOr},
    {"and", "and", kAnd},
    {"==", "eq", kComparison},
    {"!=", "ne", kComparison},
    {"<=", "le", kComparison},
    {">=", "ge", kComparison},
    {"<", "lt", kComparison},
    {">", "gt", kComparison},
    {"+", "add", kSum},
    {"-", "sub", kSum},
    {"**", "pow", kPower},
    {"*", "mul", kProduct},
    {"//", "floordiv", kProduct},
    {"/", "truediv", kProduct},
    {"%", "mod", kProduct},
};

bool IsWordCharacter(char c) { return std::isalnum(static_cast<unsigned char>(c)) || c == '_'; }

class Parser {
 public:
  Parser(std::string_view text, const NameResolver& resolve) : rest_(text), resolve_(resolve) {}

  sdk::Dim Parse() {
    const Fraction value = Conditional();
    Expect(!AtAny(""));
    return value.Whole();
  }

 private:
  static void Expect(bool found) { RefuseUnless(found, "a size expression cannot be read"); }

  // Whether more text follows, and it starts with `prefix`.
  bool AtAny(std::string_view prefix) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return !rest_.empty() && rest_.starts_with(prefix);
  }

  bool At(std::string_view token) {
    return AtAny(token) && !(IsWordCharacter(token.back()) && rest_.size() > token.size() &&
                             IsWordCharacter(rest_[token.size()]));
  }

  bool Accept(std::string_view token) {
    if (!At(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view Word() {
    Expect(AtAny("") && IsWordCharacter(rest_[0]));
    return Take(std::find_if_not(rest_.begin(), rest_.end(), IsWordCharacter) - rest_.begin());
  }

  std::string_view Quoted() {
    Expect(Accept("'"));
    const std::string_view text = Take(rest_.find('\''));
    Expect(Accept("'"));
    return text;
  }

  Fraction Conditional() {
    const Fraction value = Expression(kOr);
    if (!Accept("if")) return value;
    const Fraction condition = Expression(kOr);
    Expect(Accept("else"));
    return ApplySizeFunction("sym_ite", {condition, value, Expression(kOr)});
  }

  // Takes the operators that bind at least as tightly as `weakest`.
  Fraction Expression(int weakest) {
    RefuseUnless(++depth_ < kMaxDepth, "a size expression is nested too deeply");
    Fraction left = Operand();
    bool compared = false;
    for (const Infix* infix = NextInfix(); infix && infix->precedence >= weakest;
         infix = NextInfix()) {
      Expect(!compared || infix->precedence != kComparison);  // a < b < c is not (a < b) < c.
      compared = infix->precedence == kComparison;
      Take(infix->token.size());
      const int right = infix->precedence == kPower ? kNegation : infix->precedence + 1;
      left = ApplySizeFunction(infix->function, {left, Expression(right)});
    }
    --depth_;
    return left;
  }

  const Infix* NextInfix() {
    for (const Infix& infix : kInfixes) {
      if (At(infix.token)) return &infix;
    }
    return nullptr;
  }

  Fraction Operand() {
    if (Accept("not")) return ApplySizeFunction("not", {Expression(kNot)});
    if (Accept("-")) return ApplySizeFunction("neg", {Expression(kNegation)});
    if (Accept("True") || Accept("true")) return {1};
    if (Accept("False") || Accept("false")) return {0};
    if (Accept("(")) {
      const Fraction value = Conditional();
      Expect(Accept(")"));
      return value;
    }
    Expect(AtAny(""));
    if (std::isdigit(static_cast<unsigned char>(rest_[0]))) return Number(rest_);
    return Named();
  }

  // Reads a number off the front of `text`.
  static Fraction Number(std::string_view& text) {
    const char* end = text.data() + text.size();
    double real = 0;
    int64_t integer = 0;
    const std::from_chars_result as_real = std::from_chars(text.data(), end, real);
    const std::from_chars_result as_integer = std::from_chars(text.data(), end, integer);
    Expect(as_real.ec == std::errc());
    text.remove_prefix(as_real.ptr - text.data());
    if (as_integer.ptr != as_real.ptr) return ExactFraction(real);
    Expect(as_integer.ec == std::errc() && integer > GT_DIM_SYMBOLIC);
    return {integer};
  }

  Fraction Named() {
    NamePath path = {std::string(Word())};
    while (true) {
      if (Accept(".")) {
        path.emplace_back(Word());
      } else if (Accept("[")) {
        path.emplace_back(At("'") ? Quoted() : Word());
        Expect(Accept("]"));
      } else if (!Accept("()")) {
        return Accept("(") ? Call(path.back()) : Fraction{resolve_(path)};
      }
    }
  }

  Fraction Call(const std::string& function) {
    if (function == "Symbol" || function == "Float") {
      std::string_view text = Quoted();
      Take(rest_.find(')'));  // Assumptions, or a precision.
      Expect(Accept(")"));
      return function == "Float" ? Number(text) : Fraction{resolve_({std::string(text)})};
    }
    std::vector<Fraction> operands;
    do {
      operands.push_back(Conditional());
    } while (Accept(","));
    Expect(Accept(")"));
    return ApplySizeFunction(function, operands);
  }

  std::string_view rest_;
  const NameResolver& resolve_;
  int depth_ = 0;
};

}  // namespace

sdk::Dim ParseSize(std::string_view text, const NameResolver& resolve) {
  return Parser(text, resolve).Parse();
}

}  // namespace geartrain::pt2
