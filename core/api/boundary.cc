#include "core/api/boundary.h"

#include <cstring>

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

}  // namespace geartrain
