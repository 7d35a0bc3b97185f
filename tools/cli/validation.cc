#include "tools/cli/validation.h"

#include <algorithm>
#include <iostream>

#include "geartrain/kit/elements.h"
#include "geartrain/kit/status_macros.h"
#include "geartrain/sdk/dtype.h"
#include "tools/cli/inputs.h"
#include "tools/cli/text.h"

namespace geartrain::cli {

absl::StatusOr<Validation> Validation::Create(const Flags& flags, const Model& trainer) {
  const std::string& path = flags.validation_model;
  GT_ASSIGN_OR_RETURN(Model model, trainer.LoadEvaluator(path, flags.validation_prefix));
  GT_ASSIGN_OR_RETURN(const Json signature, model.Report(gt_model_signature));
  const Json& inputs = signature.at("inputs");
  const Json& outputs = signature.at("outputs");
  if (inputs.empty() || inputs[0].at("example").empty())
    return absl::InvalidArgumentError(path + ": its first input has no axis for the batch");
  if (outputs.empty() || !outputs[0].at("shape").empty() ||
      !sdk::IsFloat(DtypeNamed(Field(outputs[0], "dtype"))))
    return absl::InvalidArgumentError(
        path + ": its first result must be a loss: one floating-point number");
  GT_ASSIGN_OR_RETURN(Tensors data, MapInputs(flags.validation_files, signature));
  const int64_t samples = data[0].shape.empty() ? 0 : data[0].shape[0];
  const int64_t size = std::min(inputs[0]["example"][0].get<int64_t>(), samples);
  absl::StatusOr<Batches> batches = Batches::Create(std::move(data), {size, 0, 1}, std::nullopt);
  GT_RETURN_IF_ERROR(Annotate(batches.status(), flags.validation_files[0]));
  GT_RETURN_IF_ERROR(batches->UseRestIfPossible(model));
  // Data that does not fit should show before the training, and not after it.
  GT_RETURN_IF_ERROR(batches->Read(0));
  GT_RETURN_IF_ERROR(
      Annotate(model.Run(InputViews(batches->batch())).status(), flags.validation_files[0]));
  if (samples % size != 0 && !batches->uses_rest() && Reports()) {
    std::cerr << "geartrain: validation leaves out the last " << samples % size
              << " samples, since its model does not take a batch of that size\n";
  }
  return Validation(std::move(model), *std::move(batches));
}

absl::StatusOr<double> Validation::Loss() {
  double sum = 0;
  double samples = 0;
  for (int64_t number = 0; number < batches_.per_epoch(); ++number) {
    GT_RETURN_IF_ERROR(batches_.Read(number));
    GT_ASSIGN_OR_RETURN(const Tensors results, model_.Run(InputViews(batches_.batch())));
    const auto size = static_cast<double>(batches_.SizeOf(number));
    sum += size * LoadAsDouble(results[0].dtype, results[0].data.get());
    samples += size;
  }
  return sum / samples;
}

}  // namespace geartrain::cli
