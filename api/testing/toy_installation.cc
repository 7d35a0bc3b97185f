#include "api/testing/toy_installation.h"

#include <fstream>

#include "absl/strings/str_cat.h"

namespace geartrain::testing {
namespace {

namespace fs = std::filesystem;

std::string WithVersion(std::string_view ir) { return absl::StrCat("geartrain-ir 1 ", ir); }

}  // namespace

ToyInstallation::ToyInstallation() : root_(absl::StrCat(TemporaryFile("").path(), ".d")) {
  options_.plugin_dirs = {root_};
  Add("toy", "kind: BACKEND fallback: true");
  Add("bind", "kind: PASS stages: SPECIALIZE");
  Add("floats", "kind: FRONTEND");
}

ToyInstallation::~ToyInstallation() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

void ToyInstallation::Add(const std::string& name, std::string_view fields,
                          const std::string& library) {
  fs::remove_all(root_ / name);
  Write(name + "/manifest.textproto", absl::StrCat("format_version: 1 abi_version: 1 name: '", name,
                                                   "' library: '", library, "' ", fields));
  fs::create_symlink(fs::absolute("api/testing") / library, root_ / name / library);
}

void ToyInstallation::Write(const std::string& relative_path, std::string_view contents) {
  const fs::path path = root_ / relative_path;
  fs::create_directories(path.parent_path());
  fs::remove(path);  // It may be a link to a library.
  std::ofstream(path, std::ios::binary) << contents;
}

absl::StatusOr<ModelPtr> ToyInstallation::Load(std::string_view ir) const {
  return LoadModel(TemporaryFile(WithVersion(ir)).path(), options_);
}

absl::StatusOr<std::string> ToyInstallation::Optimize(std::string_view ir,
                                                      const char* passes) const {
  const TemporaryFile file(WithVersion(ir));
  return TakeText([&](char** text) {
    return gt_optimize(file.path(), RawOptions(options_).get(), passes, text);
  });
}

}  // namespace geartrain::testing
