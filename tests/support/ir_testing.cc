#include "tests/support/ir_testing.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "geartrain/kit/elements.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/dtype.h"
#include "nlohmann/json.hpp"
#include "tests/support/ir_model.h"

namespace geartrain::testing {
namespace {

using Json = nlohmann::json;
using sdk::IsFloat;

size_t ElementCount(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies<>());
}

// The seeded values for the first type in `text`, as in ": f32[2, 3]".
std::string RandomData(std::string_view text, uint32_t seed) {
  text.remove_prefix(std::min(text.find(':', text.find('}')), text.size() - 1) + 1);
  const std::vector<std::string_view> words =
      absl::StrSplit(text.substr(0, text.find(']')), absl::ByAnyChar("[, \n"), absl::SkipEmpty());
  std::vector<int64_t> shape;
  for (size_t i = 1; i < words.size(); ++i) {
    if (!absl::SimpleAtoi(words[i], &shape.emplace_back())) return "random";  // The parser objects.
  }
  const bool is_float = !words.empty() && absl::StrContains(words[0], 'f');
  const auto append = [](std::string* out, double value) {
    absl::StrAppendFormat(out, "%.9g", value);
  };
  return absl::StrCat(
      "[",
      absl::StrJoin(RandomTensor(is_float ? GT_F32 : GT_I64, shape, seed).values, ", ", append),
      "]");
}

// Adds the version line, on the first line so that errors keep their places, and fills in the data.
std::string Expand(std::string_view ir) {
  constexpr std::string_view kRandom = "data = random";
  std::string text = absl::StrContains(ir, "geartrain-ir") ? "" : "geartrain-ir 1 ";
  uint32_t seed = 1000;
  for (size_t at = ir.find(kRandom); at != std::string_view::npos; at = ir.find(kRandom)) {
    absl::StrAppend(&text, ir.substr(0, at), "data = ", RandomData(ir.substr(at), seed++));
    ir.remove_prefix(at + kRandom.size());
  }
  return absl::StrCat(text, ir);
}

absl::StatusOr<Json> TakeJson(absl::FunctionRef<gt_status*(char**)> call) {
  GT_ASSIGN_OR_RETURN(const std::string text, TakeText(call));
  return Json::parse(text);
}

absl::StatusOr<ModelPtr> Load(std::string_view ir, const RunOptions& run) {
  ModelOptions options = {.device = run.device, .threads = run.threads};
  if (!run.passes) {
    GT_ASSIGN_OR_RETURN(const Json report, TakeJson([&](char** json) {
                          return gt_plugins(RawOptions(options).get(), json);
                        }));
    for (const Json& plugin : report["plugins"]) {
      if (plugin["kind"] == "pass")
        absl::StrAppend(&options.config, "disabled_passes: ", plugin["name"].dump(), "\n");
    }
  }
  return LoadModel(TemporaryFile(Expand(ir)).path(), options);
}

// Test tensors in their own dtypes.
class RawInputs {
 public:
  explicit RawInputs(const Tensors& inputs) {
    for (const TestTensor& input : inputs) {
      EXPECT_EQ(input.values.size(), ElementCount(input.shape))
          << "an input's values do not fill its shape";
      const size_t stride = gt_dtype_size(input.dtype);
      std::vector<std::byte>& bytes =
          storage_.emplace_back(std::max(input.values.size(), ElementCount(input.shape)) * stride);
      for (size_t i = 0; i < input.values.size(); ++i)
        StoreFromDouble(input.dtype, input.values[i], &bytes[i * stride]);
      tensors_.push_back({.data = bytes.data(),
                          .shape = input.shape.data(),
                          .dtype = input.dtype,
                          .rank = static_cast<int32_t>(input.shape.size())});
    }
  }

  const gt_tensor* data() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }

 private:
  std::vector<std::vector<std::byte>> storage_;
  std::vector<gt_tensor> tensors_;
};

TestTensor TakeResult(gt_tensor& result) {
  TestTensor tensor = {result.dtype, {result.shape, result.shape + result.rank}};
  tensor.values.resize(ElementCount(tensor.shape));
  for (size_t i = 0; i < tensor.values.size(); ++i) {
    tensor.values[i] = LoadAsDouble(
        result.dtype, static_cast<std::byte*>(result.data) + i * gt_dtype_size(result.dtype));
  }
  gt_tensor_free(&result);
  return tensor;
}

std::string TypeText(const TestTensor& tensor) {
  return absl::StrCat(gt_dtype_name(tensor.dtype), "[", absl::StrJoin(tensor.shape, ", "), "]");
}

// Empty if the tensors are close.
std::string Difference(const TestTensor& got, const TestTensor& want, double tolerance) {
  if (got.dtype != want.dtype || got.shape != want.shape ||
      got.values.size() != want.values.size()) {
    return absl::StrCat("got ", TypeText(got), " with ", got.values.size(), " values, want ",
                        TypeText(want), " with ", want.values.size());
  }
  double mean = 0;
  for (const double value : want.values) {
    if (std::isfinite(value)) mean += std::abs(value) / static_cast<double>(want.values.size());
  }
  for (size_t i = 0; i < want.values.size(); ++i) {
    const double a = got.values[i];
    const double b = want.values[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    const bool inexact = IsFloat(want.dtype) && std::isfinite(a) && std::isfinite(b);
    if (inexact && std::abs(a - b) <= tolerance * (std::abs(b) + mean)) continue;
    return absl::StrFormat("element %d of %s is %.17g, want %.17g", i, TypeText(want), a, b);
  }
  return "";
}

}  // namespace

TestTensor RandomTensor(gt_dtype dtype, const std::vector<int64_t>& shape, uint32_t seed) {
  TestTensor tensor = {dtype, shape, std::vector<double>(ElementCount(shape))};
  std::mt19937 engine(seed);
  for (double& value : tensor.values) {
    const double uniform = std::ldexp(static_cast<double>(engine()), -31) - 1;
    double rounded = 0;
    StoreFromDouble(dtype, IsFloat(dtype) ? uniform : std::floor(uniform + 1), &rounded);
    value = LoadAsDouble(dtype, &rounded);
  }
  return tensor;
}

absl::StatusOr<Tensors> RandomInputs(std::string_view ir, uint32_t seed) {
  const TemporaryFile file(Expand(ir));
  GT_ASSIGN_OR_RETURN(const Json report, TakeJson([&](char** json) {
                        return gt_inspect(file.path(), nullptr, json);
                      }));
  Tensors inputs;
  for (const Json& input : report["inputs"]) {
    const gt_dtype dtype = DtypeNamed(input["dtype"].get<std::string>());
    inputs.push_back(RandomTensor(dtype, input["example"].get<std::vector<int64_t>>(),
                                  seed * 7919 + inputs.size()));
  }
  return inputs;
}

absl::StatusOr<Tensors> RunModel(gt_model* model, const Tensors& inputs) {
  const RawInputs raw(inputs);
  std::vector<gt_tensor> results(gt_model_output_count(model));
  GT_RETURN_IF_ERROR(
      TakeStatus(gt_model_run(model, raw.data(), raw.size(), results.data(), results.size())));
  Tensors outputs;
  for (gt_tensor& result : results) outputs.push_back(TakeResult(result));
  return outputs;
}

absl::StatusOr<Tensors> RunIr(std::string_view ir, const Tensors& inputs,
                              const RunOptions& options) {
  GT_ASSIGN_OR_RETURN(const ModelPtr model, Load(ir, options));
  return RunModel(model.get(), inputs);
}

absl::StatusOr<std::vector<std::string>> StepsOf(std::string_view ir, const RunOptions& options) {
  GT_ASSIGN_OR_RETURN(const ModelPtr model, Load(ir, options));
  GT_ASSIGN_OR_RETURN(const Tensors inputs, RandomInputs(ir));
  const RawInputs raw(inputs);
  GT_ASSIGN_OR_RETURN(const Json report, TakeJson([&](char** json) {
                        return gt_model_profile(model.get(), raw.data(), raw.size(), 1, json);
                      }));
  std::vector<std::string> steps;
  for (const Json& step : report["steps"]) {
    steps.push_back(
        absl::StrCat(step["backend"].get<std::string>(), ":", step["kernel"].get<std::string>()));
  }
  return steps;
}

absl::StatusOr<std::string> RunPasses(std::string_view ir, const std::string& passes,
                                      const std::string& device) {
  const TemporaryFile file(Expand(ir));
  const ModelOptions options = {.device = device};
  return TakeText([&](char** text) {
    return gt_optimize(file.path(), RawOptions(options).get(), passes.c_str(), text);
  });
}

int CountOps(std::string_view ir, std::string_view op) {
  const std::string call = absl::StrCat(op, "(");
  int count = 0;
  for (std::string_view line : absl::StrSplit(ir, '\n')) {
    line = absl::StripLeadingAsciiWhitespace(line);
    if (line.starts_with('%')) line.remove_prefix(std::min(line.find("= ") + 2, line.size()));
    if (line.starts_with(call)) ++count;
  }
  return count;
}

::testing::AssertionResult Close(const Tensors& got, const Tensors& want, double tolerance) {
  if (got.size() != want.size()) {
    return ::testing::AssertionFailure()
           << "got " << got.size() << " tensors, want " << want.size();
  }
  for (size_t i = 0; i < want.size(); ++i) {
    const std::string difference = Difference(got[i], want[i], tolerance);
    if (!difference.empty())
      return ::testing::AssertionFailure() << "tensor " << i << ": " << difference;
  }
  return ::testing::AssertionSuccess();
}

::testing::AssertionResult MatchesReference(std::string_view ir, const RunOptions& options,
                                            double tolerance) {
  const absl::StatusOr<Tensors> inputs = RandomInputs(ir);
  if (!inputs.ok()) return ::testing::AssertionFailure() << inputs.status();
  const absl::StatusOr<Tensors> want = RunIr(ir, *inputs);
  if (!want.ok()) return ::testing::AssertionFailure() << "the reference failed: " << want.status();
  const absl::StatusOr<Tensors> got = RunIr(ir, *inputs, options);
  if (!got.ok()) return ::testing::AssertionFailure() << got.status();
  return Close(*got, *want, tolerance);
}

}  // namespace geartrain::testing
