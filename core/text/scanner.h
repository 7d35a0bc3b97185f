// Reads the tokens of IR text, skipping the space and comments between them.
#ifndef CORE_TEXT_SCANNER_H_
#define CORE_TEXT_SCANNER_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace geartrain {

class Scanner {
 public:
  explicit Scanner(std::string_view text);

  // Where the next token starts.
  size_t position() const { return position_; }
  bool AtEnd() const { return position_ == text_.size(); }
  bool Peek(std::string_view token) const;
  // Takes the token if it is next. A word must match whole.
  bool Accept(std::string_view token);
  absl::Status Expect(std::string_view token);

  // Letters, digits, underscores and dots. `what` is for the error.
  absl::StatusOr<std::string_view> Word(std::string_view what);
  // A word with the signs that a number may have, as in -1.5e-3 or -inf.
  absl::StatusOr<std::string_view> Number();
  absl::StatusOr<std::string> String();

  // Reads comma-separated items between two brackets.
  absl::Status List(std::string_view open, std::string_view close,
                    absl::FunctionRef<absl::Status()> item);

  absl::Status ErrorAt(size_t position, std::string_view message) const;
  // "expected WHAT", at the next token.
  absl::Status Expected(std::string_view what) const;

 private:
  size_t WordEnd(size_t start) const;
  std::string_view TakeUntil(size_t end);

  std::string_view text_;
  size_t position_ = 0;
};

}  // namespace geartrain

#endif  // CORE_TEXT_SCANNER_H_
