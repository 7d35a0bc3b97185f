// geartrain.h: checks what C hands over, and keeps exceptions on this side.
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

#include "core/api/reports.h"
#include "core/base/sized_table.h"
#include "core/base/status.h"
#include "core/model/analysis.h"
#include "core/model/model.h"
#include "core/plugin/host.h"
#include "core/runtime/tensor.h"
#include "geartrain/geartrain.h"

struct gt_model {
  std::unique_ptr<geartrain::Model> model;
};

namespace geartrain {
namespace {

using Text = absl::StatusOr<std::string>;

absl::StatusOr<Options> ReadOptions(const gt_options* given) {
  Options options;
  if (given == nullptr) return options;
  GT_REQUIRE(given->struct_size >= sizeof(size_t), "gt_options.struct_size is not set");
  const gt_options table = ReadSizedTable(given);
  if (table.device != nullptr) options.device = table.device;
  if (table.config != nullptr) options.config = table.config;
  options.threads = table.threads;
  for (size_t i = 0; i < table.plugin_dir_count; ++i) {
    GT_REQUIRE(table.plugin_dirs != nullptr && table.plugin_dirs[i] != nullptr,
               "gt_options.plugin_dirs has a null entry");
    options.plugin_dirs.emplace_back(table.plugin_dirs[i]);
  }
  return options;
}

gt_status* GiveText(char** out, absl::FunctionRef<Text()> produce) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(out != nullptr, "the pointer that receives the text is null");
    GT_ASSIGN_OR_RETURN(const std::string text, produce());
    char* copy = strdup(text.c_str());
    if (copy == nullptr) return OutOfMemoryError(text.size());
    *out = copy;
    return absl::OkStatus();
  });
}

gt_status* ReportOnModel(const gt_model* model, char** out,
                         absl::FunctionRef<Text(Model&)> report) {
  return GiveText(out, [&]() -> Text {
    GT_REQUIRE(model != nullptr, "the model is null");
    return report(*model->model);
  });
}

gt_status* ReportOnFile(const char* path, const gt_options* given, char** out,
                        absl::FunctionRef<Text(const Options&)> report) {
  return GiveText(out, [&]() -> Text {
    GT_REQUIRE(path != nullptr, "the path is null");
    GT_ASSIGN_OR_RETURN(const Options options, ReadOptions(given));
    return report(options);
  });
}

gt_status* ReportOnCatalog(const gt_options* given, char** out,
                           std::string (*report)(const Catalog&)) {
  return GiveText(out, [&]() -> Text {
    GT_ASSIGN_OR_RETURN(const Options options, ReadOptions(given));
    GT_ASSIGN_OR_RETURN(const Catalog catalog, Catalog::Discover(options.plugin_dirs));
    return report(catalog);
  });
}

}  // namespace

// C linkage ignores the namespace, so these define what geartrain.h declares.
extern "C" {

GT_EXPORT const char* gt_version(void) { return "0.1.0"; }

GT_EXPORT gt_code gt_status_code(const gt_status* status) {
  return HostTable().status_code(status);
}

GT_EXPORT const char* gt_status_message(const gt_status* status) {
  return HostTable().status_message(status);
}

GT_EXPORT void gt_status_free(gt_status* status) { FreeStatus(status); }

GT_EXPORT void gt_text_free(char* text) { std::free(text); }

GT_EXPORT void gt_tensor_free(gt_tensor* result) {
  if (result != nullptr) FreeResult(*result);
}

GT_EXPORT gt_status* gt_model_load(const char* path, const gt_options* options, gt_model** model) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(path != nullptr && model != nullptr,
               "the path or the pointer that receives the model is null");
    GT_ASSIGN_OR_RETURN(const Options read, ReadOptions(options));
    GT_ASSIGN_OR_RETURN(std::unique_ptr<Model> loaded, Model::Load(path, read));
    *model = new gt_model{std::move(loaded)};
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_model_free(gt_model* model) { delete model; }

GT_EXPORT size_t gt_model_input_count(const gt_model* model) {
  return model != nullptr ? model->model->signature().inputs().size() : 0;
}

GT_EXPORT size_t gt_model_output_count(const gt_model* model) {
  return model != nullptr ? model->model->signature().outputs().size() : 0;
}

GT_EXPORT gt_status* gt_model_run(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                  gt_tensor* outputs, size_t output_count) {
  return Guarded([&] {
    GT_REQUIRE(model != nullptr && (inputs != nullptr || input_count == 0) &&
                   (outputs != nullptr || output_count == 0),
               "the model, the inputs or the outputs are null");
    return model->model->Run({inputs, input_count}, {outputs, output_count});
  });
}

GT_EXPORT gt_status* gt_model_signature(const gt_model* model, char** json) {
  return ReportOnModel(model, json,
                       [](Model& loaded) { return SignatureReport(loaded.signature()); });
}

GT_EXPORT gt_status* gt_model_memory(const gt_model* model, char** json) {
  return ReportOnModel(model, json, [](Model& loaded) { return MemoryReport(loaded.Stats()); });
}

GT_EXPORT gt_status* gt_model_stats(const gt_model* model, char** json) {
  return ReportOnModel(model, json, [](Model& loaded) { return StatsReport(loaded.Stats()); });
}

GT_EXPORT gt_status* gt_model_profile(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                      int32_t repeats, char** json) {
  return ReportOnModel(model, json, [&](Model& loaded) -> Text {
    GT_REQUIRE(inputs != nullptr || input_count == 0, "the inputs are null");
    GT_ASSIGN_OR_RETURN(const Profile profile, loaded.Measure({inputs, input_count}, repeats));
    return ProfileReport(profile);
  });
}

GT_EXPORT gt_status* gt_check(const char* path, const gt_options* options, char** json) {
  return ReportOnFile(path, options, json, [&](const Options& read) -> Text {
    GT_ASSIGN_OR_RETURN(const Support support, CheckSupport(path, read));
    return CheckReport(support);
  });
}

GT_EXPORT gt_status* gt_inspect(const char* path, const gt_options* options, char** json) {
  return ReportOnFile(path, options, json, [&](const Options& read) -> Text {
    GT_ASSIGN_OR_RETURN(const Program program, ImportOnly(path, read));
    const Text report = InspectReport(program);
    return report.ok() ? report : Annotate(report.status(), path);
  });
}

GT_EXPORT gt_status* gt_plugins(const gt_options* options, char** json) {
  return ReportOnCatalog(options, json, PluginsReport);
}

GT_EXPORT gt_status* gt_devices(const gt_options* options, char** json) {
  return ReportOnCatalog(options, json, DevicesReport);
}

GT_EXPORT gt_status* gt_optimize(const char* path, const gt_options* options, const char* passes,
                                 char** text) {
  return ReportOnFile(path, options, text,
                      [&](const Options& read) { return OptimizedText(path, read, passes); });
}

}  // extern "C"
}  // namespace geartrain
