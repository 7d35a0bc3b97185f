#include "core/text/scanner.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '.'; }

}  // namespace

Scanner::Scanner(std::string_view text) : text_(StripByteOrderMark(text)) { TakeUntil(0); }

size_t Scanner::WordEnd(size_t start) const {
  while (start < text_.size() && IsWordCharacter(text_[start])) ++start;
  return start;
}

std::string_view Scanner::TakeUntil(size_t end) {
  const std::string_view token = text_.substr(position_, end - position_);
  position_ = end;
  while (!AtEnd()) {
    if (absl::ascii_isspace(text_[position_])) {
      ++position_;
    } else if (text_.substr(position_).starts_with("//")) {
      position_ = std::min(text_.find('\n', position_), text_.size());
    } else {
      break;
    }
  }
  return token;
}

bool Scanner::Peek(std::string_view token) const {
  const size_t end = position_ + token.size();
  return text_.substr(position_).starts_with(token) &&
         (!IsWordCharacter(token.back()) || WordEnd(end) == end);
}

bool Scanner::Accept(std::string_view token) {
  if (!Peek(token)) return false;
  TakeUntil(position_ + token.size());
  return true;
}

absl::Status Scanner::Expect(std::string_view token) {
  return Accept(token) ? absl::OkStatus() : Expected(absl::StrCat("'", token, "'"));
}

absl::StatusOr<std::string_view> Scanner::Word(std::string_view what) {
  const size_t end = WordEnd(position_);
  if (end == position_) return Expected(what);
  return TakeUntil(end);
}

absl::StatusOr<std::string_view> Scanner::Number() {
  const auto sign_at = [this](size_t at) {
    return at < text_.size() && (text_[at] == '-' || text_[at] == '+');
  };
  const size_t digits = position_ + (sign_at(position_) ? 1 : 0);
  size_t end = WordEnd(digits);
  if (end == digits) return Expected("a number");
  if (absl::ascii_tolower(text_[end - 1]) == 'e' && sign_at(end)) end = WordEnd(end + 1);
  return TakeUntil(end);
}

absl::StatusOr<std::string> Scanner::String() {
  if (!Peek("\"")) return Expected("a string");
  const size_t start = position_;
  size_t end = start + 1;
  while (end < text_.size() && text_[end] != '"' && text_[end] != '\n')
    end += text_[end] == '\\' ? 2 : 1;
  if (end >= text_.size() || text_[end] != '"') return ErrorAt(start, "the string does not end");
  std::string value;
  std::string error;
  if (!absl::CUnescape(text_.substr(start + 1, end - start - 1), &value, &error))
    return ErrorAt(start, error);
  TakeUntil(end + 1);
  return value;
}

absl::Status Scanner::List(std::string_view open, std::string_view close,
                           absl::FunctionRef<absl::Status()> item) {
  GT_RETURN_IF_ERROR(Expect(open));
  while (!Accept(close)) {
    GT_RETURN_IF_ERROR(item());
    if (!Accept(",")) return Expect(close);
  }
  return absl::OkStatus();
}

absl::Status Scanner::ErrorAt(size_t position, std::string_view message) const {
  const std::string_view before = text_.substr(0, position);
  const size_t line_start = before.rfind('\n') + 1;  // npos + 1 is 0.
  return absl::InvalidArgumentError(absl::StrCat(std::ranges::count(before, '\n') + 1, ":",
                                                 position - line_start + 1, ": ", message));
}

absl::Status Scanner::Expected(std::string_view what) const {
  if (AtEnd()) return ErrorAt(position_, absl::StrCat("expected ", what, ", but the text ends"));
  const std::string_view found =
      text_.substr(position_, std::clamp<size_t>(WordEnd(position_) - position_, 1, 40));
  return ErrorAt(position_,
                 absl::StrCat("expected ", what, ", but found '", absl::CEscape(found), "'"));
}

}  // namespace geartrain
