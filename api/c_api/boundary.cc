#include "api/c_api/boundary.h"

#include <cstdlib>
#include <cstring>

#include "api/compile/source_files.h"
#include "api/pack/packed_settings.h"
#include "core/base/cancel.h"
#include "core/base/reserve.h"
#include "core/base/sized_table.h"
#include "core/base/status.h"

namespace geartrain {

absl::StatusOr<Options> ReadOptions(const gt_options* given) {
  Options options;
  if (given == nullptr) return options;
  GT_REQUIRE(given->struct_size >= sizeof(size_t), "gt_options.struct_size is not set");
  const gt_options table = ReadSizedTable(given);
  if (table.device != nullptr) options.device = table.device;
  if (table.config != nullptr) options.config = table.config;
  if (table.config_overrides != nullptr) options.config_overrides = table.config_overrides;
  if (table.progress != nullptr) {
    options.progress = [table](size_t done, size_t total) {
      CallOut([&] { table.progress(table.progress_user, done, total); });
    };
  }
  options.threads = table.threads;
  options.planned_rank_count = table.planned_rank_count;
  options.planned_rank = table.planned_rank;
  for (size_t i = 0; i < table.plugin_dir_count; ++i) {
    GT_REQUIRE(table.plugin_dirs != nullptr && table.plugin_dirs[i] != nullptr,
               "gt_options.plugin_dirs has a null entry");
    options.plugin_dirs.emplace_back(table.plugin_dirs[i]);
  }
  return options;
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const char* path, const gt_options* given,
                                                 bool training) {
  GT_ASSIGN_OR_RETURN(Options options, ReadOptions(given));
  options.training = training;
  absl::StatusOr<std::unique_ptr<Model>> model;
  GT_RETURN_IF_ERROR(WithOptionsFor(path, options, [&](const Options& joined) {
    return (model = Model::Load(path, joined)).status();
  }));
  return model;
}

absl::Status WorkOnFile(const char* path, const gt_options* given,
                        absl::FunctionRef<absl::Status(const Options&)> work) {
  GT_ASSIGN_OR_RETURN(const Options options, ReadOptions(given));
  GT_RETURN_IF_ERROR(MemoryReserve::Check());
  return WithOptionsFor(path, options, [&](const Options& joined) {
    return Cancellable([&] { return WhileFilesStay(path, joined, [&] { return work(joined); }); });
  });
}

absl::Status CheckRunnable(const gt_model* model) {
  GT_REQUIRE(model != nullptr, "the model is null");
  GT_REQUIRE(model->model->training() == nullptr,
             "the model is a trainer's, and only gives reports");
  return absl::OkStatus();
}

gt_status* GiveText(char** out, absl::FunctionRef<Text()> produce, size_t* size) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(out != nullptr, "the pointer that receives the text is null");
    const MemoryReserve reserve;
    GT_ASSIGN_OR_RETURN(const std::string text, produce());
    auto* copy = static_cast<char*>(std::malloc(text.size() + 1));
    if (copy == nullptr) return OutOfMemoryError(text.size());
    std::memcpy(copy, text.c_str(), text.size() + 1);
    if (size != nullptr) *size = text.size();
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
    Text text;
    GT_RETURN_IF_ERROR(WorkOnFile(
        path, given, [&](const Options& options) { return (text = report(options)).status(); }));
    return text;
  });
}

}  // namespace geartrain
