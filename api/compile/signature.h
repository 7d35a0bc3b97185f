// What a model takes and gives, and how its symbols follow from the shapes of a call.
#ifndef API_COMPILE_SIGNATURE_H_
#define API_COMPILE_SIGNATURE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "api/compile/example_strides.h"
#include "api/compile/labels.h"
#include "api/compile/result_sizes.h"
#include "core/ir/graph.h"
#include "geartrain/geartrain.h"

namespace geartrain {

struct InputSpec {
  std::string name;
  Type type;
  Shape example;
  bool mutated = false;
  std::optional<ExampleStrides> strides;  // Empty where any will do.
};

class Signature {
 public:
  // Fails if a symbol does not follow from the inputs' shapes.
  static absl::StatusOr<Signature> Of(const Graph& graph);

  const std::vector<InputSpec>& inputs() const { return inputs_; }
  // The graph's. Callers get the first result_count() of them.
  const std::vector<Type>& outputs() const { return outputs_; }
  size_t result_count() const { return outputs_.size() - result_sizes_.count(); }
  const ResultSizes& result_sizes() const { return result_sizes_; }
  // The padded sizes of what depends on data and has no bound. Bind includes them.
  const Bindings& rooms() const { return rooms_; }
  void set_rooms(Bindings rooms) { rooms_ = std::move(rooms); }
  const std::vector<Dim>& symbols() const { return symbols_; }
  // How the arguments nest, as the front end described it; may be empty.
  const std::string& call() const { return call_; }
  const SizeLabels& size_labels() const { return size_labels_; }
  const ResultLabels& result_labels() const { return result_labels_; }

  // Checks the number, dtypes and ranks of a call's inputs, and the strides of those that have
  // data. Allocates nothing if they are right.
  absl::Status CheckTypes(absl::Span<const gt_tensor> tensors) const;
  // Checks the sizes of inputs that have the right ranks.
  absl::StatusOr<Bindings> Bind(const std::vector<Shape>& shapes) const;
  std::vector<Shape> ExampleShapes() const;

 private:
  // The size of an input's axis is scale * symbol + offset, given the symbols solved earlier.
  struct Equation {
    size_t input;
    int axis;
    Dim symbol;
    int64_t scale;
    Dim offset;
  };

  absl::Status ReadStrides(const Graph& graph);
  absl::Status SetDataSizesApart(const Graph& graph);
  absl::Status FindEquations();
  void TryToSolve(size_t input, int axis);
  const Equation* EquationFor(Dim symbol) const;
  void ChooseMissingExamples();
  absl::Status Solve(const Equation& equation, const std::vector<Shape>& shapes,
                     Bindings& bindings) const;
  absl::Status CheckSize(size_t input, int axis, const Shape& shape,
                         const Bindings& bindings) const;
  std::string FormText(const Equation& equation) const;
  std::string SizeText(size_t input, int axis, const Shape& shape) const;

  std::vector<InputSpec> inputs_;
  std::vector<Type> outputs_;
  std::vector<Dim> symbols_;
  ResultSizes result_sizes_;
  Bindings rooms_;
  std::string call_;
  SizeLabels size_labels_;
  ResultLabels result_labels_;
  std::vector<Equation> equations_;
  absl::flat_hash_map<gt_dim, size_t> equation_places_;  // By symbol.
};

}  // namespace geartrain

#endif  // API_COMPILE_SIGNATURE_H_
