#include "tools/cli/api.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/progress_bar.h"

namespace geartrain::cli {
namespace {

void ShowProgress(void* bar, size_t done, size_t total) {
  static_cast<ProgressBar*>(bar)->Show(static_cast<int64_t>(done), static_cast<int64_t>(total));
}

Tensor AdoptResult(size_t index, gt_tensor result) {
  return {.name = absl::StrCat("output_", index),
          .dtype = result.dtype,
          .shape = Shape(result.shape, result.shape + result.rank),
          .data = {static_cast<char*>(result.data),
                   [result](char*) mutable { gt_tensor_free(&result); }}};
}

}  // namespace

absl::Status TakeStatus(gt_status* status) {
  if (status == nullptr) return absl::OkStatus();
  const absl::Cleanup deleter = [status] { gt_status_free(status); };
  return {static_cast<absl::StatusCode>(gt_status_code(status)), gt_status_message(status)};
}

absl::StatusOr<bool> OnAnyRank(bool holds) {
  double count = holds ? 1 : 0;
  GT_RETURN_IF_ERROR(TakeStatus(gt_ranks_sum(&count, 1)));
  return count > 0;
}

bool Reports() {
  gt_placement place = {.struct_size = sizeof(place)};
  gt_ranks_placement(&place);
  char* enabled = nullptr;
  TakeStatus(gt_mpi_get("enable_mpi", &enabled)).IgnoreError();
  const absl::Cleanup deleter = [enabled] { gt_text_free(enabled); };
  return place.rank == 0 || enabled == nullptr || std::string_view(enabled) != "true";
}

absl::Status CallWithOptions(const Flags& flags,
                             absl::FunctionRef<gt_status*(const gt_options*)> call) {
  std::vector<const char*> plugin_dirs;
  plugin_dirs.reserve(flags.plugin_dirs.size());
  for (const std::string& folder : flags.plugin_dirs) plugin_dirs.push_back(folder.c_str());
  Json keys = {{"disabled_passes", flags.disabled_passes},
               {"enabled_passes", flags.enabled_passes}};
  if (!flags.program.empty()) keys["program"] = flags.program;
  if (!flags.weights_file.empty()) keys["weights"] = flags.weights_file;
  if (!flags.weights_prefix.empty()) keys["weights_prefix"] = flags.weights_prefix;
  if (flags.train) keys["training"] = true;
  // As text, since the configuration's numbers are doubles.
  if (flags.training_seed) keys["seed"] = absl::StrCat(*flags.training_seed);
  const std::string overrides = keys.dump(-1, ' ', false, Json::error_handler_t::replace);
  ProgressBar bar("compiling gears ", ProgressBar::Elsewhere::kNothing);
  const gt_options options = {.struct_size = sizeof(gt_options),
                              .device = flags.device.c_str(),
                              .threads = flags.threads,
                              .config = flags.config.empty() ? nullptr : flags.config.c_str(),
                              .plugin_dirs = plugin_dirs.data(),
                              .plugin_dir_count = plugin_dirs.size(),
                              .config_overrides = overrides.c_str(),
                              .progress = ShowProgress,
                              .progress_user = &bar,
                              .planned_rank_count = flags.world_size,
                              .planned_rank = flags.rank};
  return TakeStatus(call(&options));
}

absl::StatusOr<std::string> FetchText(const Flags& flags, TextCall call) {
  char* text = nullptr;
  GT_RETURN_IF_ERROR(
      CallWithOptions(flags, [&](const gt_options* options) { return call(options, &text); }));
  const absl::Cleanup deleter = [text] { gt_text_free(text); };
  return std::string(text);
}

absl::StatusOr<Json> FetchReport(const Flags& flags, TextCall call) {
  GT_ASSIGN_OR_RETURN(const std::string text, FetchText(flags, call));
  return Json::parse(text);
}

InputViews::InputViews(const Tensors& tensors) {
  for (const Tensor& tensor : tensors) {
    views_.push_back({.data = tensor.data.get(),
                      .shape = tensor.shape.data(),
                      .dtype = tensor.dtype,
                      .rank = static_cast<int32_t>(tensor.shape.size())});
  }
}

absl::StatusOr<Model> Model::LoadTrainer(const Flags& flags) {
  gt_trainer* trainer = nullptr;
  GT_RETURN_IF_ERROR(CallWithOptions(flags, [&](const gt_options* options) {
    return gt_trainer_create(flags.model.c_str(), options, &trainer);
  }));
  Model model;
  model.trainer_.reset(trainer, &gt_trainer_free);
  model.model_ = {model.trainer_, gt_trainer_model(trainer)};
  GT_ASSIGN_OR_RETURN(const Json description, model.DescribeTrainer());
  model.has_optimizer_ = description.at("has_optimizer");
  return model;
}

absl::StatusOr<Json> Model::DescribeTrainer() const {
  return FetchReport(
      {}, [&](const gt_options*, char** text) { return gt_trainer_describe(trainer(), text); });
}

absl::StatusOr<Model> Model::LoadEvaluator(const std::string& path,
                                           const std::string& prefix) const {
  gt_model* model = nullptr;
  GT_RETURN_IF_ERROR(
      TakeStatus(gt_trainer_evaluator(trainer(), path.c_str(), prefix.c_str(), nullptr, &model)));
  Model loaded;
  loaded.model_.reset(model, &gt_model_free);
  return loaded;
}

absl::StatusOr<bool> Model::Takes(const InputViews& inputs) const {
  const absl::Status fits =
      TakeStatus(gt_model_check_inputs(model_.get(), inputs.data(), inputs.size()));
  GT_ASSIGN_OR_RETURN(const bool failed, OnAnyRank(!fits.ok() && !absl::IsInvalidArgument(fits)));
  if (failed) return fits.ok() ? absl::AbortedError("a plan failed on another rank") : fits;
  GT_ASSIGN_OR_RETURN(const bool refused, OnAnyRank(!fits.ok()));
  return !refused;
}

absl::StatusOr<Model> Model::Load(const Flags& flags) {
  if (flags.train) return LoadTrainer(flags);
  gt_model* model = nullptr;
  GT_RETURN_IF_ERROR(CallWithOptions(flags, [&](const gt_options* options) {
    return gt_model_load(flags.model.c_str(), options, &model);
  }));
  Model loaded;
  loaded.model_.reset(model, &gt_model_free);
  return loaded;
}

absl::StatusOr<Tensors> Model::Run(const InputViews& inputs) const {
  if (has_optimizer_) {
    GT_RETURN_IF_ERROR(
        TakeStatus(gt_trainer_step(trainer(), inputs.data(), inputs.size(), nullptr)));
    return Tensors();
  }
  std::vector<gt_tensor> results(gt_model_output_count(model_.get()));
  GT_RETURN_IF_ERROR(TakeStatus(trainer_
                                    ? gt_trainer_gradients(trainer(), inputs.data(), inputs.size(),
                                                           results.data(), results.size())
                                    : gt_model_run(model_.get(), inputs.data(), inputs.size(),
                                                   results.data(), results.size())));
  Tensors outputs;
  for (const gt_tensor& result : results) outputs.push_back(AdoptResult(outputs.size(), result));
  return outputs;
}

absl::StatusOr<Json> Model::Profile(const InputViews& inputs, int repeats) const {
  return FetchReport({}, [&](const gt_options*, char** text) {
    return gt_model_profile(model_.get(), inputs.data(), inputs.size(), repeats, text);
  });
}

absl::StatusOr<std::string> Model::Trace(const InputViews& inputs, int repeats) const {
  return FetchText({}, [&](const gt_options*, char** text) {
    return gt_model_trace(model_.get(), inputs.data(), inputs.size(), repeats, text);
  });
}

absl::StatusOr<Json> Model::Report(gt_status* (*report)(const gt_model*, char**)) const {
  return FetchReport({},
                     [&](const gt_options*, char** text) { return report(model_.get(), text); });
}

}  // namespace geartrain::cli
