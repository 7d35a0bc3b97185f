// Parses sizes and types.
#ifndef CORE_TEXT_TYPE_PARSER_H_
#define CORE_TEXT_TYPE_PARSER_H_

#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/ir/type.h"
#include "core/text/scanner.h"

namespace geartrain {

class TypeParser {
 public:
  explicit TypeParser(Scanner& scanner) : scanner_(scanner) {}

  // What follows the keyword in `symbol s in [1, inf]`.
  absl::Status ParseSymbol();
  absl::StatusOr<Dim> ParseDim() { return ParseSum(0); }
  absl::StatusOr<Shape> ParseShape();
  absl::StatusOr<gt_dtype> ParseDtype();
  absl::StatusOr<Type> ParseType();

 private:
  absl::StatusOr<int64_t> ParseBound();
  absl::StatusOr<Dim> ParseSum(int depth);
  absl::StatusOr<Dim> ParseProduct(int depth);
  absl::StatusOr<Dim> ParseFactor(int depth);
  absl::StatusOr<Dim> ParseCall(gt_dim_op op, int depth);

  Scanner& scanner_;
  absl::flat_hash_map<std::string_view, Dim> symbols_;
};

}  // namespace geartrain

#endif  // CORE_TEXT_TYPE_PARSER_H_
