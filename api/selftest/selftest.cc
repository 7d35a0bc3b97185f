// A *case* is a small graph in IR text, with a recipe for random inputs; cases.cc has some for each
// op and dtype. Each is compiled for the device as any model is, and its results are compared with
// those of the unoptimized graph on the reference back end. A case is *declined* if its results are
// right but the device ran no step of it.
#include "api/selftest/selftest.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <random>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "api/model/model.h"
#include "api/selftest/cases.h"
#include "api/verify/interpreter.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/runtime/tensor.h"
#include "core/text/text.h"
#include "geartrain/kit/elements.h"

namespace geartrain::selftest {
namespace {

double EdgeCase(gt_dtype dtype, uint32_t draw) {
  if (IsFloat(dtype)) {
    constexpr double kSpecial[] = {NAN, INFINITY, -INFINITY, -0.0, 0.0, 1, -1, 0.5, 20, -20};
    return kSpecial[draw % std::size(kSpecial)];
  }
  // The highest of 64 bits is no double, so this is the double below the next integer.
  const double highest =
      std::floor(std::nextafter(static_cast<double>(sdk::HighestInteger(dtype)) + 1, 0));
  return draw % 2 == 0 ? static_cast<double>(sdk::LowestInteger(dtype)) : highest;
}

// Multiples of 1/16, which every float type holds exactly.
double Draw(const Operand& operand, int64_t index, std::mt19937& random) {
  const gt_dtype dtype = operand.type.dtype;
  const uint32_t draw = random() >> 8;
  if (dtype == GT_BOOL) return draw % 2;
  const double unit = IsFloat(dtype) ? 1.0 / 16 : 1;
  const int64_t span = IsFloat(dtype) ? 32 : 5;
  const double any =
      unit * static_cast<double>(draw % (2 * span) - (sdk::IsUnsigned(dtype) ? 0 : span));
  switch (operand.values) {
    case Values::kEdgeCases:
      return draw / 64 % 4 == 0 ? EdgeCase(dtype, draw / 256) : any;
    case Values::kPositive:
      return unit * static_cast<double>(draw % span + 1);
    case Values::kIndices:
      return draw % 3;
    case Values::kBytes:
      return draw % 256;
    case Values::kMiddleBytes:
      return 68 + draw % 120;
    case Values::kSigns:
      return static_cast<double>(draw % 3) - (sdk::IsUnsigned(dtype) ? 0 : 1);
    case Values::kWrapping:
      return static_cast<double>(draw % 6) - 3;
    case Values::kDefinite: {
      const int64_t size = operand.type.shape.back();
      return index % size == index / size % size ? 12 + any : any;
    }
    default:
      return any;
  }
}

struct Instance {
  std::string ir;
  Arrays inputs;
};

absl::StatusOr<Instance> Instantiate(const Case& test, uint32_t seed) {
  std::mt19937 random(seed);
  Instance instance = {absl::StrCat(kIrMagic, " ", kIrVersion, "\n")};
  for (size_t i = 0; i < test.operands.size(); ++i) {
    const Operand& operand = test.operands[i];
    GT_ASSIGN_OR_RETURN(const Array array, Array::Allocate(operand.type));
    const size_t stride = gt_dtype_size(operand.type.dtype);
    std::string data;
    for (int64_t k = 0; k < ElementCount(operand.type.shape).raw(); ++k) {
      const double number = Draw(operand, k, random);
      StoreFromDouble(operand.type.dtype, number, array.block.data() + k * stride);
      if (operand.constant) absl::StrAppend(&data, k == 0 ? "" : ", ", number);
    }
    absl::StrAppend(&instance.ir, "%", i,
                    operand.constant ? " = constant {data = [" + data + "]}" : " = input", " : ",
                    operand.type.text(), "\n");
    if (!operand.constant) instance.inputs.push_back(array);
  }
  absl::StrAppend(&instance.ir, test.body, "\n");
  return instance;
}

double ToleranceFor(gt_dtype dtype) {
  if (dtype == GT_BF16) return 2e-2;
  if (dtype == GT_F16) return 3e-3;
  if (dtype == GT_F32) return 1e-4;
  return dtype == GT_F64 ? 1e-10 : 0;
}

// What is wrong with the model's answer, if anything.
std::optional<std::string> Compare(Model& model, const Instance& instance,
                                   const Outcome& expected) {
  std::vector<gt_tensor> inputs;
  for (const Array& input : instance.inputs) inputs.push_back(input.View());
  std::vector<gt_tensor> outputs(model.signature().result_count());
  const absl::Cleanup deleter = [&] { std::ranges::for_each(outputs, FreeResult); };
  const absl::Status status = model.Run(model.state(), inputs, absl::MakeSpan(outputs));
  if (status.ok() != expected.status.ok()) {
    return absl::StrCat(status.ok() ? "it succeeds, where the reference says: " : "it fails: ",
                        status.message(), expected.status.message());
  }
  for (size_t i = 0; status.ok() && i < outputs.size(); ++i) {
    const absl::StatusOr<Array> got = Array::CopyOf(outputs[i]);
    if (!got.ok()) return std::string(got.status().message());
    const Array& want = expected.effects[i].array;
    if (const auto text = Difference(*got, want, ToleranceFor(want.type.dtype)))
      return absl::StrCat("output_", i, ": ", *text);
  }
  return std::nullopt;
}

absl::Status RunCase(const Options& options, const Case& test, uint32_t seed, Summary& summary) {
  GT_ASSIGN_OR_RETURN(const Instance instance, Instantiate(test, seed));
  const absl::StatusOr<GraphRef> graph = ParseGraph(instance.ir);
  if (!graph.ok()) return absl::OkStatus();  // The op does not take this dtype.
  GT_LOG(DEBUG, "selftest: ", instance.ir);
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_RETURN_IF_ERROR(compiler->OpenDevice());
  const Device& device = compiler->target().device();
  summary.device = device.name();
  summary.description = device.description();
  const Outcome expected = Interpret(**graph, compiler->target(), instance.inputs);
  if (absl::IsUnimplemented(expected.status) || absl::IsNotFound(expected.status))
    return expected.status;

  const absl::StatusOr<std::unique_ptr<Model>> model =
      Model::Create(std::move(compiler), {(*graph)->Clone()});
  const std::optional<std::string> problem =
      model.ok() ? Compare(**model, instance, expected) : std::string(model.status().message());
  Tally& tally = summary.ops[test.op];
  if (problem) {
    ++tally.failed;
    summary.failures.push_back({test.op, *problem, instance.ir});
  } else {
    const std::vector<StepInfo>& steps = (*model)->Plans()[0]->step_infos;
    const auto on_device = [&](const StepInfo& step) {
      return step.device == &device && !step.waits;
    };
    ++(std::ranges::any_of(steps, on_device) ? tally.passed : tally.declined);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Summary> Run(const Options& options, const std::string& ops) {
  const std::vector<Case> cases = AllCases();
  std::vector<std::string> chosen = absl::StrSplit(ops, ',', absl::SkipEmpty());
  size_t share = 1;
  size_t shares = 1;
  if (!chosen.empty() && chosen.back().find('/') != std::string::npos) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(chosen.back(), '/');
    GT_REQUIRE(absl::SimpleAtoi(parts.first, &share) && absl::SimpleAtoi(parts.second, &shares) &&
                   share >= 1 && share <= shares,
               "the share '", chosen.back(), "' must be I/N, with I from 1 to N");
    chosen.pop_back();
  }
  std::vector<std::string> known(cases.size());
  std::ranges::transform(cases, known.begin(), &Case::op);
  for (const std::string& op : chosen) {
    GT_REQUIRE(std::ranges::count(known, op) > 0, "there is no case for the op '", op, "'",
               SuggestNearest(op, known));
  }
  Summary summary;
  for (size_t i = share - 1; i < cases.size(); i += std::min(shares, cases.size())) {
    if (!chosen.empty() && std::ranges::count(chosen, cases[i].op) == 0) continue;
    GT_RETURN_IF_ERROR(RunCase(options, cases[i], static_cast<uint32_t>(i), summary));
  }
  return summary;
}

}  // namespace geartrain::selftest
