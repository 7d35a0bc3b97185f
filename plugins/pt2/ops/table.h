// The table of translations. Each family of operators has a file that returns its rows.
//
// One row serves every overload of an operator, its out= form and its in-place twin.
#ifndef PLUGINS_PT2_OPS_TABLE_H_
#define PLUGINS_PT2_OPS_TABLE_H_

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "plugins/pt2/trace/call.h"
#include "plugins/pt2/trace/promotion.h"

namespace geartrain::pt2 {

// A new tensor, a tensor that shares an argument's storage, or a number.
struct Result {
  Result(Tensor value) : tensor(value) {}  // NOLINT(google-explicit-constructor)
  Result(Alias* value) : alias(value) {}   // NOLINT(google-explicit-constructor)
  Result(Scalar value) : scalar(value) {}  // NOLINT(google-explicit-constructor)
  // A complex tensor, from its two parts.
  Result(Result real, Result other) : Result(std::move(real)) {
    imaginary = std::make_shared<Result>(std::move(other));
  }

  Tensor tensor;
  Alias* alias = nullptr;
  std::optional<Scalar> scalar;
  std::shared_ptr<Result> imaginary;
};
using Results = std::vector<Result>;
using Translation = std::function<Results(Call&)>;

// `names` are separated by spaces.
struct Row {
  Row(const char* names, Results (*function)(Call&));
  Row(const char* names, Tensor (*function)(Call&));
  Row(const char* names, Alias* (*function)(Call&));
  // Elementwise formulas over the leading arguments, which are promoted first.
  Row(const char* names, Promotion rule, Tensor (*formula)(Call&, Tensor));
  Row(const char* names, Promotion rule, Tensor (*formula)(Call&, Tensor, Tensor));
  Row(const char* names, Promotion rule, Tensor (*formula)(Call&, Tensor, Tensor, Tensor));
  // Operators that are refused for a reason worth giving.
  Row(const char* names, const char* refusal);

  const char* names;
  const char* refusal = nullptr;
  Translation translation;
};
using Rows = std::vector<Row>;

// Gives new tensors where `row` gives views.
Row Copying(Row row);

Rows ActivationOps();
Rows ArithmeticOps();
Rows AttentionOps();
Rows CalculusOps();
Rows ConvolutionOps();
Rows CreationOps();
Rows DistanceOps();
Rows EmbeddingOps();
Rows FourierOps();
Rows HistogramOps();
Rows IndexingOps();
Rows LinalgOps();
Rows LossOps();
Rows MathOps();
Rows MatrixOps();
Rows MovementOps();
Rows NormalizationOps();
Rows OrderOps();
Rows PoolingOps();
Rows ProductOps();
Rows QuantizationOps();
Rows RandomOps();
Rows RecurrentOps();
Rows ReductionOps();
Rows RepresentationOps();
Rows ResizeOps();
Rows SamplingOps();
Rows SelectionOps();
Rows SizeOps();
Rows SpecialOps();
Rows StorageOps();
Rows TransformerOps();
Rows ViewOps();

// These serve the nodes that have a complex argument or result.
Rows ComplexFormulas();
Rows ComplexByParts();
Rows ComplexOps();

struct Family {
  const char* title;
  Rows rows;
};

// In the order of their titles.
std::vector<Family> Families();

struct Operator {
  std::string_view name;
  const Translation* translation;
  bool in_place;
};

// Hands an operator of a torch.library to the plugin that defines it.
Results PluginOperator(Call& call);

// Empty unless geartrain.export has given the node a meaning of its own.
std::optional<Operator> FindKeptBackward(const FxNode& node);

// Refuses a target of ATen or Python that has no row.
Operator FindOperator(std::string_view target, bool is_complex = false);

}  // namespace geartrain::pt2

#endif  // PLUGINS_PT2_OPS_TABLE_H_
