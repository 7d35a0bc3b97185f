#include "tools/cli/inputs.h"

#include <filesystem>
#include <map>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "geartrain/kit/elements.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/dtype.h"
#include "tools/cli/tensor_files.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

// `expected` is always the "inputs" of the model's signature.
absl::Status WrongInputs(const std::vector<std::string>& problems, const Json& expected) {
  const std::string inputs = absl::StrJoin(expected, ", ", [](std::string* out, const Json& input) {
    absl::StrAppend(out, Field(input, "name"), " (", TypeText(input), ")");
  });
  return absl::InvalidArgumentError(absl::StrCat(
      absl::StrJoin(problems, "; "), ". The model takes ", inputs.empty() ? "no inputs" : inputs));
}

absl::StatusOr<Tensors> ReadInputs(const std::vector<std::string>& paths, const Json& expected,
                                   decltype(&ReadTensors) read) {
  std::vector<std::string> problems;
  std::map<std::string, Tensor> given;
  for (const std::string& path : paths) {
    GT_ASSIGN_OR_RETURN(Tensors tensors, read(path));
    for (Tensor& tensor : tensors) {
      if (tensor.name.empty()) {
        tensor.name = expected.size() == 1 ? Field(expected[0], "name")
                                           : std::filesystem::path(path).stem().string();
      }
      if (!given.emplace(tensor.name, tensor).second) {
        problems.push_back(absl::StrCat("'", tensor.name, "' is given twice"));
      }
    }
  }
  Tensors inputs;
  for (const Json& input : expected) {
    const std::string name = Field(input, "name");
    if (auto found = given.extract(name)) {
      inputs.push_back(std::move(found.mapped()));
    } else {
      problems.push_back(absl::StrCat("'", name, "' is missing"));
    }
  }
  for (const auto& [name, tensor] : given) {
    problems.push_back(absl::StrCat("'", name, "' is not an input"));
  }
  if (problems.empty()) return inputs;
  return Annotate(WrongInputs(problems, expected), absl::StrJoin(paths, ", "));
}

// Inputs that --shape leaves out follow the others wherever they share a symbolic size.
absl::StatusOr<std::vector<Shape>> ChooseShapes(std::map<std::string, Shape> chosen,
                                                const Json& expected) {
  std::map<std::string, int64_t> symbolic_sizes;
  for (const Json& input : expected) {
    const auto found = chosen.find(Field(input, "name"));
    const Json& sizes = input.at("shape");
    if (found == chosen.end() || found->second.size() != sizes.size()) continue;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis].is_string()) symbolic_sizes[Plain(sizes[axis])] = found->second[axis];
    }
  }
  std::vector<Shape> shapes;
  for (const Json& input : expected) {
    if (auto found = chosen.extract(Field(input, "name"))) {
      shapes.push_back(std::move(found.mapped()));
      continue;
    }
    const Json& sizes = input.at("shape");
    Shape& shape = shapes.emplace_back(input.at("example").get<Shape>());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const auto found = symbolic_sizes.find(Plain(sizes.at(axis)));
      if (found != symbolic_sizes.end()) shape[axis] = found->second;
    }
  }
  if (chosen.empty()) return shapes;
  return WrongInputs({absl::StrCat("--shape: '", chosen.begin()->first, "' is not an input")},
                     expected);
}

// Dim.AUTO gives each input symbols of its own, even where they must be equal. This takes two to be
// one if they lie on the same axis and had the same size at export.
Json WithLookalikesJoined(Json signature) {
  std::map<std::pair<size_t, int64_t>, Json> first;
  for (Json& input : signature.at("inputs")) {
    for (size_t axis = 0; axis < input.at("example").size(); ++axis) {
      Json& size = input.at("shape").at(axis);
      if (size.is_string())
        size = first.try_emplace({axis, input["example"][axis].get<int64_t>()}, size).first->second;
    }
  }
  return signature;
}

// IR text may hold any JSON here. The model refuses inputs that should be equal and are not.
void RepeatEqualInputs(const Json& call, Tensors& inputs) {
  if (!call.contains("equal_inputs")) return;
  const auto is_input = [&](const Json& index) {
    return index.is_number_unsigned() && index.get<size_t>() < inputs.size();
  };
  for (const Json& pair : call.at("equal_inputs")) {
    if (!pair.is_array() || pair.size() != 2 || !is_input(pair[0]) || !is_input(pair[1])) continue;
    const Tensor& from = inputs[pair[0].get<size_t>()];
    Tensor& to = inputs[pair[1].get<size_t>()];
    if (to.dtype == from.dtype && to.shape == from.shape) to.data = from.data;
  }
}

absl::StatusOr<Tensors> RandomInputs(const Flags& flags, const Json& signature) {
  const Json& expected = signature.at("inputs");
  GT_ASSIGN_OR_RETURN(const std::vector<Shape> shapes, ChooseShapes(flags.shapes, expected));
  std::mt19937_64 random(flags.seed);
  std::normal_distribution<float> normal;
  Tensors inputs;
  for (const Json& input : expected) {
    const std::string name = Field(input, "name");
    const gt_dtype dtype = DtypeNamed(Field(input, "dtype"));
    absl::StatusOr<Tensor> tensor = AllocateTensor(name, dtype, shapes[inputs.size()]);
    GT_RETURN_IF_ERROR(Annotate(tensor.status(), absl::StrCat("input '", name, "'")));
    const bool floating = sdk::IsFloat(dtype);
    for (size_t i = 0, count = tensor->ElementCount(); i < count; ++i) {
      SetNumber(*tensor, i, floating ? normal(random) : static_cast<float>(random() & 1));
    }
    inputs.push_back(*std::move(tensor));
  }
  RepeatEqualInputs(signature.at("call"), inputs);
  return inputs;
}

}  // namespace

absl::StatusOr<Tensors> GatherInputs(const Flags& flags, const Model& model) {
  GT_ASSIGN_OR_RETURN(const Json signature, model.Report(gt_model_signature));
  GT_ASSIGN_OR_RETURN(Tensors inputs, GatherInputs(flags, signature));
  const Json joined = WithLookalikesJoined(signature);
  if (flags.shapes.empty() || joined == signature) return inputs;
  GT_ASSIGN_OR_RETURN(const bool fit, model.Takes(InputViews(inputs)));
  if (fit) return inputs;
  return GatherInputs(flags, joined);
}

absl::StatusOr<Tensors> GatherInputs(const Flags& flags, const Json& signature) {
  if (flags.input_files.empty()) return RandomInputs(flags, signature);
  GT_ASSIGN_OR_RETURN(Tensors inputs,
                      ReadInputs(flags.input_files, signature.at("inputs"), ReadTensors));
  for (Tensor& input : inputs) {
    GT_ASSIGN_OR_RETURN(input, ToRowMajor(input));
  }
  return inputs;
}

absl::StatusOr<Tensors> MapInputs(const std::vector<std::string>& paths, const Json& signature) {
  return ReadInputs(paths, signature.at("inputs"), MapTensors);
}

}  // namespace geartrain::cli
