// A slow function of one number, as short polynomials over narrow pieces of its domain. Each piece
// is checked against the function, which itself serves wherever that fails: around roots, poles and
// extrema, and for very large or small numbers.
#ifndef BACKENDS_CPU_FUSED_FUNCTION_TABLE_H_
#define BACKENDS_CPU_FUSED_FUNCTION_TABLE_H_

#include <cstdint>
#include <vector>

namespace geartrain::cpu {

class FunctionTable {
 public:
  using Function = double (*)(double);

  // Made once in a process, in a few milliseconds. The relative error is about 2e-15 at most, or
  // 4e-9 for a result that will be rounded to float32.
  static const FunctionTable& Of(Function function, bool for_float64);

  FunctionTable(Function function, bool for_float64);
  void Apply(const double* x, int64_t count, double* y) const;

 private:
  template <int kTerms>
  void Fit(double tolerance);
  template <int kTerms>
  void Evaluate(const double* x, int64_t count, double* y) const;

  Function function_;
  bool for_float64_;
  // For each piece, lowest power first. Those of a piece that failed are NaN.
  std::vector<double> coefficients_;
};

}  // namespace geartrain::cpu

#endif  // BACKENDS_CPU_FUSED_FUNCTION_TABLE_H_
