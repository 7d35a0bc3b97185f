#include "tests/support/ir_model.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "geartrain/kit/status_macros.h"

namespace geartrain::testing {

namespace fs = std::filesystem;

absl::Status TakeStatus(gt_status* status) {
  absl::Status taken(static_cast<absl::StatusCode>(gt_status_code(status)),
                     gt_status_message(status));
  gt_status_free(status);
  return taken;
}

absl::StatusOr<std::string> TakeText(absl::FunctionRef<gt_status*(char**)> call) {
  char* text = nullptr;
  GT_RETURN_IF_ERROR(TakeStatus(call(&text)));
  const std::unique_ptr<char, decltype(&gt_text_free)> owner(text, gt_text_free);
  return std::string(text);
}

TemporaryFile::TemporaryFile(std::string_view contents) {
  const char* folder = std::getenv("TEST_TMPDIR");
  path_ = (folder != nullptr ? fs::path(folder) : fs::temp_directory_path()) / "geartrain-XXXXXX";
  const int file = mkstemp(path_.data());
  if (file < 0) throw std::runtime_error("cannot create " + path_);
  close(file);
  std::ofstream(path_, std::ios::binary) << contents;
}

TemporaryFile::~TemporaryFile() { unlink(path_.c_str()); }

std::vector<std::string> PluginDirsInRunfiles() {
  // Bazel starts tests and programs inside their runfiles.
  const fs::path root = fs::current_path();
  std::vector<std::string> dirs;
  for (const char* name : {"plugins", "backends"}) {
    if (fs::is_directory(root / name)) dirs.push_back(root / name);
  }
  return dirs;
}

RawOptions::RawOptions(const ModelOptions& options) {
  for (const std::string& dir : options.plugin_dirs) dirs_.push_back(dir.c_str());
  raw_ = {sizeof(gt_options),     options.device.c_str(), options.threads,
          options.config.c_str(), dirs_.data(),           dirs_.size()};
}

absl::StatusOr<ModelPtr> LoadModel(const char* path, const ModelOptions& options) {
  gt_model* model = nullptr;
  GT_RETURN_IF_ERROR(TakeStatus(gt_model_load(path, RawOptions(options).get(), &model)));
  return ModelPtr(model, gt_model_free);
}

}  // namespace geartrain::testing
