// What messages and reports call a model's sizes and results, so that its author knows them.
#ifndef API_COMPILE_LABELS_H_
#define API_COMPILE_LABELS_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/ir/graph.h"

namespace geartrain {

// PyTorch numbers its symbols, as in s97, and does not record what the user called them. Those are
// labelled by the first input and axis that has them, as in x.shape[1]. Others keep their names.
class SizeLabels {
 public:
  SizeLabels() = default;
  explicit SizeLabels(const Graph& graph);

  std::string Of(Dim size) const;
  // As in "[x.shape[0], 3]".
  std::string Of(const Shape& shape) const;
  // Puts labels in the place of the symbols that a message mentions.
  std::string Reword(std::string_view message) const;

 private:
  void AddAxis(Dim size, const std::string& label);

  absl::flat_hash_map<std::string, std::string> by_text_;
};

// The keys and fields under which the module gives each output, as in "logits" or "states[2]".
class ResultLabels {
 public:
  ResultLabels() = default;
  explicit ResultLabels(const Graph& graph);

  // Empty for an output that has only its position.
  std::string Of(size_t output) const;
  // As in "output_0 (logits)".
  std::string Describe(size_t output) const;

 private:
  absl::flat_hash_map<size_t, std::string> by_output_;
};

}  // namespace geartrain

#endif  // API_COMPILE_LABELS_H_
