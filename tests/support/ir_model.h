// The C API with C++ ownership, for tests and benchmarks.
#ifndef TESTS_SUPPORT_IR_MODEL_H_
#define TESTS_SUPPORT_IR_MODEL_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "geartrain/geartrain.h"

namespace geartrain::testing {

// Converts and frees a status.
absl::Status TakeStatus(gt_status* status);
// Calls a function that gives text through its last parameter.
absl::StatusOr<std::string> TakeText(absl::FunctionRef<gt_status*(char**)> call);

// A file that lasts as long as the object.
class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view contents);
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  const char* path() const { return path_.c_str(); }

 private:
  std::string path_;
};

// The folders of the plugins that the program lists in its `data`.
std::vector<std::string> PluginDirsInRunfiles();

struct ModelOptions {
  std::string device = "auto";
  int threads = 1;
  std::string config;
  std::vector<std::string> plugin_dirs = PluginDirsInRunfiles();
};

// A gt_options that borrows from a ModelOptions.
class RawOptions {
 public:
  explicit RawOptions(const ModelOptions& options);
  RawOptions(const RawOptions&) = delete;
  RawOptions& operator=(const RawOptions&) = delete;

  const gt_options* get() const { return &raw_; }

 private:
  std::vector<const char*> dirs_;
  gt_options raw_;
};

using ModelPtr = std::unique_ptr<gt_model, decltype(&gt_model_free)>;

absl::StatusOr<ModelPtr> LoadModel(const char* path, const ModelOptions& options);

}  // namespace geartrain::testing

#endif  // TESTS_SUPPORT_IR_MODEL_H_
