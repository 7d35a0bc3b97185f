// geartrain.h: models, sessions and their reports.
#include <cstdlib>
#include <memory>
#include <string>
#include <vector>

#include "api/c_api/boundary.h"
#include "api/c_api/reports.h"
#include "api/model/analysis.h"
#include "api/model/call_group.h"
#include "api/model/model.h"
#include "api/verify/verify.h"
#include "core/base/cancel.h"
#include "core/base/fork.h"
#include "core/base/status.h"
#include "core/plugin/host.h"
#include "core/runtime/tensor.h"
#include "geartrain/geartrain.h"

namespace geartrain {
namespace {

absl::Status CheckLists(const gt_tensor* inputs, size_t input_count, const gt_tensor* outputs,
                        size_t output_count) {
  GT_REQUIRE((inputs != nullptr || input_count == 0) && (outputs != nullptr || output_count == 0),
             "the inputs or the outputs are null");
  return absl::OkStatus();
}

absl::Status RunWithState(Model& model, State& state, const gt_tensor* inputs, size_t input_count,
                          gt_tensor* outputs, size_t output_count) {
  GT_RETURN_IF_ERROR(CheckLists(inputs, input_count, outputs, output_count));
  return model.Run(model.UsedPartOf(state), {inputs, input_count}, {outputs, output_count});
}

gt_status* ReportOnCatalog(const gt_options* given, char** out,
                           std::string (*report)(const Catalog&)) {
  return GiveText(out, [&]() -> Text {
    GT_ASSIGN_OR_RETURN(const Options options, ReadOptions(given));
    GT_ASSIGN_OR_RETURN(const Catalog catalog, Catalog::Discover(options.plugin_dirs));
    return report(catalog);
  });
}

absl::StatusOr<std::pair<std::string, int32_t>> FindDevice(const gt_options* given) {
  GT_ASSIGN_OR_RETURN(const Options options, ReadOptions(given));
  GT_ASSIGN_OR_RETURN(const Catalog catalog, Catalog::Discover(options.plugin_dirs));
  return Device::Find(catalog, options.device);
}

}  // namespace

// C linkage ignores the namespace, so these define what geartrain.h declares.
extern "C" {

GT_EXPORT const char* gt_version(void) { return "0.2.0"; }

GT_EXPORT gt_code gt_status_code(const gt_status* status) {
  return HostTable().status_code(status);
}

GT_EXPORT const char* gt_status_message(const gt_status* status) {
  return HostTable().status_message(status);
}

GT_EXPORT void gt_status_free(gt_status* status) { FreeStatus(status); }

GT_EXPORT void gt_text_free(char* text) { std::free(text); }

GT_EXPORT const gt_canceller* gt_set_canceller(const gt_canceller* canceller) {
  return SetCanceller(canceller);
}

GT_EXPORT void gt_tensor_free(gt_tensor* result) {
  if (result != nullptr) FreeResult(*result);
}

GT_EXPORT gt_status* gt_model_load(const char* path, const gt_options* options, gt_model** model) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(path != nullptr && model != nullptr,
               "the path or the pointer that receives the model is null");
    GT_ASSIGN_OR_RETURN(std::unique_ptr<Model> loaded,
                        LoadModel(path, options, /*training=*/false));
    *model = new gt_model{std::move(loaded)};
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_model_free(gt_model* model) { delete model; }

GT_EXPORT size_t gt_model_input_count(const gt_model* model) {
  return model != nullptr ? model->model->signature().inputs().size() : 0;
}

GT_EXPORT size_t gt_model_output_count(const gt_model* model) {
  return model != nullptr ? model->model->signature().result_count() : 0;
}

GT_EXPORT gt_status* gt_model_run(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                  gt_tensor* outputs, size_t output_count) {
  return Guarded([&] {
    GT_RETURN_IF_ERROR(CheckRunnable(model));
    return RunWithState(*model->model, model->model->state(), inputs, input_count, outputs,
                        output_count);
  });
}

GT_EXPORT gt_status* gt_model_check_inputs(gt_model* model, const gt_tensor* inputs,
                                           size_t input_count) {
  return Guarded([&] {
    GT_REQUIRE(model != nullptr && (inputs != nullptr || input_count == 0),
               "the model or the inputs are null");
    return model->model->CheckInputs({inputs, input_count});
  });
}

GT_EXPORT gt_status* gt_model_reset(gt_model* model) {
  return Guarded([&] {
    GT_RETURN_IF_ERROR(CheckRunnable(model));
    return model->model->Reset(model->model->state());
  });
}

GT_EXPORT gt_status* gt_session_create(gt_model* model, gt_session** session) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(model != nullptr && session != nullptr,
               "the model or the pointer that receives the session is null");
    GT_RETURN_IF_ERROR(CheckRunnable(model));
    GT_ASSIGN_OR_RETURN(auto state, model->model->OpenSession(/*original=*/nullptr));
    *session = new gt_session{*model, std::move(state)};
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_session_copy(gt_session* session, gt_session** copy) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(session != nullptr && copy != nullptr,
               "the session or the pointer that receives its copy is null");
    GT_ASSIGN_OR_RETURN(auto state, session->of.model->OpenSession(&session->state->state()));
    *copy = new gt_session{session->of, std::move(state)};
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_session_free(gt_session* session) { delete session; }

GT_EXPORT gt_status* gt_session_run(gt_session* session, const gt_tensor* inputs,
                                    size_t input_count, gt_tensor* outputs, size_t output_count) {
  return Guarded([&] {
    GT_REQUIRE(session != nullptr, "the session is null");
    return RunWithState(*session->of.model, session->state->state(), inputs, input_count, outputs,
                        output_count);
  });
}

GT_EXPORT gt_status* gt_session_reset(gt_session* session) {
  return Guarded([&] {
    GT_REQUIRE(session != nullptr, "the session is null");
    return session->of.model->Reset(session->state->state());
  });
}

GT_EXPORT gt_status* gt_model_run_many(gt_model* model, gt_call* calls, size_t count) {
  return Guarded([&]() -> absl::Status {
    GT_RETURN_IF_ERROR(CheckRunnable(model));
    GT_REQUIRE(calls != nullptr || count == 0, "the calls are null");
    std::vector<ListedCall> listed;
    listed.reserve(count);
    for (gt_call& call : absl::MakeSpan(calls, count)) {
      call.status = Caught([&]() -> absl::Status {
        GT_REQUIRE(call.session == nullptr || call.session->of.model == model->model,
                   "the session belongs to another model");
        return CheckLists(call.inputs, call.input_count, call.outputs, call.output_count);
      });
      if (call.status != nullptr) continue;
      State& state = call.session != nullptr ? call.session->state->state() : model->model->state();
      listed.push_back({&model->model->UsedPartOf(state),
                        {call.inputs, call.input_count},
                        {call.outputs, call.output_count},
                        &call.status});
    }
    RunTogether(*model->model, listed);
    return absl::OkStatus();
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

GT_EXPORT gt_status* gt_model_ceilings(const gt_model* model, char** json) {
  return ReportOnModel(model, json, [](Model& loaded) -> Text {
    GT_ASSIGN_OR_RETURN(const gt_ceilings ceilings, loaded.device().Measure());
    return CeilingsReport(ceilings);
  });
}

GT_EXPORT gt_status* gt_model_profile(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                      int32_t repeats, char** json) {
  return ReportOnModel(model, json, [&](Model& loaded) -> Text {
    GT_REQUIRE(inputs != nullptr || input_count == 0, "the inputs are null");
    GT_ASSIGN_OR_RETURN(const Profile profile, loaded.Measure({inputs, input_count}, repeats));
    return ProfileReport(profile);
  });
}

GT_EXPORT gt_status* gt_model_trace(gt_model* model, const gt_tensor* inputs, size_t input_count,
                                    int32_t repeats, char** json) {
  return ReportOnModel(model, json, [&](Model& loaded) -> Text {
    GT_REQUIRE(inputs != nullptr || input_count == 0, "the inputs are null");
    GT_ASSIGN_OR_RETURN(const Profile profile,
                        loaded.Measure({inputs, input_count}, repeats, /*trace_helpers=*/true));
    return TraceReport(profile);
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

GT_EXPORT gt_status* gt_verify(const char* path, const gt_options* options, const gt_tensor* inputs,
                               size_t input_count, double tolerance, char** json) {
  return ReportOnFile(path, options, json, [&](Options read) -> Text {
    GT_REQUIRE(inputs != nullptr || input_count == 0, "the inputs are null");
    read.training = false;
    GT_ASSIGN_OR_RETURN(const Verdict verdict,
                        VerifyCall(path, read, {inputs, input_count}, tolerance));
    return VerifyReport(verdict);
  });
}

GT_EXPORT gt_status* gt_plugins(const gt_options* options, char** json) {
  return ReportOnCatalog(options, json, PluginsReport);
}

GT_EXPORT gt_status* gt_devices(const gt_options* options, char** json) {
  return ReportOnCatalog(options, json, DevicesReport);
}

GT_EXPORT gt_status* gt_device_current(const gt_options* options, char** name) {
  return GiveText(name, [&]() -> Text {
    GT_ASSIGN_OR_RETURN(const auto found, FindDevice(options));
    return found.first;
  });
}

GT_EXPORT gt_status* gt_device_count(const gt_options* options, int32_t* count) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(count != nullptr, "the pointer that receives the count is null");
    GT_ASSIGN_OR_RETURN(const auto found, FindDevice(options));
    *count = found.second;
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_device_empty_cache(void) {
  const ForkBarrier barrier;
  Accelerator::EmptyCache();
}

}  // extern "C"
}  // namespace geartrain
