#include "plugins/pt2/ops/table.h"

#include <map>
#include <stdexcept>
#include <string>

#include <algorithm>

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace geartrain::pt2 {
namespace {

using Table = std::map<std::string_view, Translation>;

Table BuildTable(const std::vector<Family>& families) {
  Table table;
  for (const Family& family : families) {
    for (const Row& row : family.rows) {
      for (const std::string_view name : absl::StrSplit(row.names, ' ')) {
        if (!table.emplace(name, row.translation).second) {
          throw std::runtime_error("two rows translate " + std::string(name));
        }
      }
    }
  }
  return table;
}

}  // namespace

Row::Row(const char* names, Results (*function)(Call&)) : names(names), translation(function) {}

Row::Row(const char* names, Tensor (*function)(Call&))
    : names(names), translation([function](Call& call) { return Results{function(call)}; }) {}

Row::Row(const char* names, Alias* (*function)(Call&))
    : names(names), translation([function](Call& call) { return Results{function(call)}; }) {}

Row::Row(const char* names, Promotion rule, Tensor (*formula)(Call&, Tensor))
    : names(names), translation([rule, formula](Call& call) {
        const Promoted x = Promote(call, {0}, rule);
        return Results{x.Round(formula(call, x.operands[0]))};
      }) {}

Row::Row(const char* names, Promotion rule, Tensor (*formula)(Call&, Tensor, Tensor))
    : names(names), translation([rule, formula](Call& call) {
        const Promoted x = Promote(call, {0, 1}, rule);
        return Results{x.Round(formula(call, x.operands[0], x.operands[1]))};
      }) {}

Row::Row(const char* names, Promotion rule, Tensor (*formula)(Call&, Tensor, Tensor, Tensor))
    : names(names), translation([rule, formula](Call& call) {
        const Promoted x = Promote(call, {0, 1, 2}, rule);
        return Results{x.Round(formula(call, x.operands[0], x.operands[1], x.operands[2]))};
      }) {}

Row::Row(const char* names, const char* refusal)
    : names(names),
      refusal(refusal),
      translation([refusal](Call&) -> Results { Refuse(refusal); }) {}

Row Copying(Row row) {
  row.translation = [views = row.translation](Call& call) {
    Results results = views(call);
    for (Result& result : results) result = result.alias->Read();
    return results;
  };
  return row;
}

std::vector<Family> Families() {
  return {
      {"Activations", ActivationOps()},
      {"Arithmetic, comparison and logic", ArithmeticOps()},
      {"Attention", AttentionOps()},
      {"Convolution", ConvolutionOps()},
      {"Diagonals and structured matrices", MatrixOps()},
      {"Differences and integrals", CalculusOps()},
      {"Distances", DistanceOps()},
      {"Dropout and random numbers", RandomOps()},
      {"Elementary functions", MathOps()},
      {"Embeddings and segments", EmbeddingOps()},
      {"Fourier transforms and windows", FourierOps()},
      {"Fused transformer layers", TransformerOps()},
      {"Grid sampling", SamplingOps()},
      {"Histograms", HistogramOps()},
      {"Indexing", IndexingOps()},
      {"Interpolation", ResizeOps()},
      {"Joining, repeating and padding", MovementOps()},
      {"Linear algebra", LinalgOps()},
      {"Losses", LossOps()},
      {"New tensors and conversions", CreationOps()},
      {"Normalization", NormalizationOps()},
      {"Pooling", PoolingOps()},
      {"Products", ProductOps()},
      {"Quantization", QuantizationOps()},
      {"Recurrent layers", RecurrentOps()},
      {"Reductions and scans", ReductionOps()},
      {"Signs and exponents", RepresentationOps()},
      {"Sizes and assertions", SizeOps()},
      {"Sizes that depend on data", SelectionOps()},
      {"Sorting and searching", OrderOps()},
      {"Special functions", SpecialOps()},
      {"Strides and storage", StorageOps()},
      {"Views", ViewOps()},
  };
}

Rows ComplexOps() { return Join(Join(ComplexFormulas(), ComplexByParts()), FourierOps()); }

Operator FindOperator(std::string_view target, bool is_complex) {
  static const Table* const kTable = new Table(BuildTable(Families()));
  // ATen's operators go by their bare names, and Python's functions by their full ones.
  std::string name(target);
  bool in_place = false;
  if (absl::ConsumePrefix(&target, "aten.")) {
    name = target.substr(0, target.find('.'));
    if (name.starts_with("__i") && name.ends_with("__")) {
      name.erase(2, 1);
      in_place = true;
    } else if (name.ends_with("_") && !name.ends_with("__")) {
      name.pop_back();
      in_place = true;
    }
  }
  if (is_complex) {
    static const Table* const kComplex = new Table(BuildTable({{"", ComplexOps()}}));
    const auto row = kComplex->find(name);
    RefuseUnless(row != kComplex->end(), "this operator is not supported on complex numbers");
    return {row->first, &row->second, in_place};
  }
  const bool custom =
      name == target && std::ranges::count(name, '.') == 2 && !name.starts_with("torch.");
  auto row = kTable->find(name);
  // The row of another library's operator may leave out the overload too.
  if (row == kTable->end() && custom) row = kTable->find(name.substr(0, name.rfind('.')));
  static const Translation* const kByPlugin = new Translation(PluginOperator);
  if (row == kTable->end() && custom) return {"", kByPlugin, false};
  RefuseUnless(row != kTable->end(), "this operator is not supported");
  return {row->first, &row->second, in_place};
}

}  // namespace geartrain::pt2
