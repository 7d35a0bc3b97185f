// What every function of the C API needs: checks what C hands over, and keeps exceptions inside.
#ifndef API_C_API_BOUNDARY_H_
#define API_C_API_BOUNDARY_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/model/model.h"
#include "api/model/package.h"
#include "geartrain/geartrain.h"

struct gt_model {
  std::shared_ptr<geartrain::Model> model;
  std::shared_ptr<geartrain::Package> package;  // Null for a lone model.
};

struct gt_session {
  gt_model of;
  // The sessions of a package's other programs may have it too.
  std::shared_ptr<geartrain::SessionState> state;
};

namespace geartrain {

using Text = absl::StatusOr<std::string>;

absl::StatusOr<Options> ReadOptions(const gt_options* given);

// Gives the model that a model's or a trainer's handle holds.
absl::StatusOr<std::unique_ptr<Model>> LoadModel(const char* path, const gt_options* given,
                                                 bool training);

// Does cancellable work on a model's file, with the options that hold for it.
absl::Status WorkOnFile(const char* path, const gt_options* given,
                        absl::FunctionRef<absl::Status(const Options&)> work);

// Refuses a null model, and a trainer's.
absl::Status CheckRunnable(const gt_model* model);

// Each stores a copy of the text in `*out`, for the caller to free with gt_text_free.
gt_status* GiveText(char** out, absl::FunctionRef<Text()> produce, size_t* size = nullptr);
gt_status* ReportOnModel(const gt_model* model, char** out, absl::FunctionRef<Text(Model&)> report);
gt_status* ReportOnFile(const char* path, const gt_options* given, char** out,
                        absl::FunctionRef<Text(const Options&)> report);

}  // namespace geartrain

#endif  // API_C_API_BOUNDARY_H_
