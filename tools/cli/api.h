// The C API in C++ terms.
#ifndef TOOLS_CLI_API_H_
#define TOOLS_CLI_API_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "geartrain/geartrain.h"
#include "nlohmann/json.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/tensor.h"

namespace geartrain::cli {

using Json = nlohmann::json;

// As the reports give a tensor.
inline Json Describe(const Tensor& tensor) {
  return {{"name", tensor.name}, {"dtype", gt_dtype_name(tensor.dtype)}, {"shape", tensor.shape}};
}

// Converts and frees a status.
absl::Status TakeStatus(gt_status* status);

// All ranks call this together.
absl::StatusOr<bool> OnAnyRank(bool holds);
// Whether this process prints the reports: it is alone, or the first of its job.
bool Reports();

// Calls a function of the API with the options that the flags give.
absl::Status CallWithOptions(const Flags& flags,
                             absl::FunctionRef<gt_status*(const gt_options*)> call);
// The same, taking the text that it returns.
using TextCall = absl::FunctionRef<gt_status*(const gt_options* options, char** text)>;
absl::StatusOr<std::string> FetchText(const Flags& flags, TextCall call);
absl::StatusOr<Json> FetchReport(const Flags& flags, TextCall call);

// Tensors as the API takes them. They must outlive this.
class InputViews {
 public:
  explicit InputViews(const Tensors& tensors);
  InputViews(const InputViews&) = delete;
  InputViews& operator=(const InputViews&) = delete;

  const gt_tensor* data() const { return views_.data(); }
  size_t size() const { return views_.size(); }

 private:
  std::vector<gt_tensor> views_;
};

// With `train` among the flags it is a trainer, and a run is a step.
class Model {
 public:
  static absl::StatusOr<Model> Load(const Flags& flags);

  absl::StatusOr<Tensors> Run(const InputViews& inputs) const;
  // Whether all ranks could run theirs. They call this together.
  absl::StatusOr<bool> Takes(const InputViews& inputs) const;
  absl::StatusOr<Json> Profile(const InputViews& inputs, int repeats) const;
  absl::StatusOr<std::string> Trace(const InputViews& inputs, int repeats) const;
  // `report` is gt_model_signature, gt_model_memory or gt_model_stats.
  absl::StatusOr<Json> Report(gt_status* (*report)(const gt_model*, char**)) const;

  gt_trainer* trainer() const { return trainer_.get(); }
  absl::StatusOr<Json> DescribeTrainer() const;
  absl::StatusOr<Model> LoadEvaluator(const std::string& path, const std::string& prefix) const;

 private:
  static absl::StatusOr<Model> LoadTrainer(const Flags& flags);

  std::shared_ptr<gt_trainer> trainer_;
  std::shared_ptr<gt_model> model_;
  bool has_optimizer_ = false;
};

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_API_H_
