// Runs IR text through the C API, with the plugins that the test lists in its `data`.
//
// The version line may be left out of the text, and `data = random` in a constant or state stands
// for seeded values.
#ifndef TESTS_SUPPORT_IR_TESTING_H_
#define TESTS_SUPPORT_IR_TESTING_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "geartrain/geartrain.h"
#include "gtest/gtest.h"

namespace geartrain::testing {

// Elements of every dtype are held as doubles.
struct TestTensor {
  gt_dtype dtype = GT_F32;
  std::vector<int64_t> shape;
  std::vector<double> values;
};
using Tensors = std::vector<TestTensor>;

struct RunOptions {
  std::string device = "reference";
  // Off runs the graph as it is written, which needs fixed shapes.
  bool passes = false;
  int threads = 1;
};

// Floats lie in [-1, 1]; integers and booleans are 0 or 1.
TestTensor RandomTensor(gt_dtype dtype, const std::vector<int64_t>& shape, uint32_t seed);

// A RandomTensor for each input, at the example sizes.
absl::StatusOr<Tensors> RandomInputs(std::string_view ir, uint32_t seed = 0);

absl::StatusOr<Tensors> RunIr(std::string_view ir, const Tensors& inputs,
                              const RunOptions& options = {});

// Runs a model that was loaded through ir_model.h.
absl::StatusOr<Tensors> RunModel(gt_model* model, const Tensors& inputs);

// The back end and kernel of each step, as in "cpu:matmul".
absl::StatusOr<std::vector<std::string>> StepsOf(std::string_view ir, const RunOptions& options);

// The IR after the comma-separated passes.
absl::StatusOr<std::string> RunPasses(std::string_view ir, const std::string& passes,
                                      const std::string& device = "reference");

// How many nodes of the printed IR have this op, bodies included.
int CountOps(std::string_view ir, std::string_view op);

// Equal dtypes and shapes, and each |got - want| <= tolerance * (|want| + the mean of |want|).
// NaNs and infinities must match exactly, as must integers.
::testing::AssertionResult Close(const Tensors& got, const Tensors& want, double tolerance = 1e-5);

// Compares a run under `options` with the unoptimized graph on the reference back end, on random
// inputs.
::testing::AssertionResult MatchesReference(std::string_view ir, const RunOptions& options,
                                            double tolerance = 1e-5);

}  // namespace geartrain::testing

#endif  // TESTS_SUPPORT_IR_TESTING_H_
