// A temporary plugin folder, filled with manifests for the plugins of this package.
#ifndef API_TESTING_TOY_INSTALLATION_H_
#define API_TESTING_TOY_INSTALLATION_H_

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "tests/support/ir_model.h"

namespace geartrain::testing {

// Starts with the back end "toy", the pass "bind" and the front end "floats".
class ToyInstallation {
 public:
  ToyInstallation();
  ToyInstallation(const ToyInstallation&) = delete;
  ToyInstallation& operator=(const ToyInstallation&) = delete;
  ~ToyInstallation();

  const std::filesystem::path& root() const { return root_; }
  // What Load and Optimize use.
  ModelOptions& options() { return options_; }

  // `fields` are the manifest's, besides the versions, the name and the library.
  void Add(const std::string& name, std::string_view fields,
           const std::string& library = "libtoy.so");
  void Write(const std::string& relative_path, std::string_view contents);

  // The IR has no version line.
  absl::StatusOr<ModelPtr> Load(std::string_view ir) const;
  absl::StatusOr<std::string> Optimize(std::string_view ir, const char* passes = nullptr) const;

 private:
  std::filesystem::path root_;
  ModelOptions options_;
};

}  // namespace geartrain::testing

#endif  // API_TESTING_TOY_INSTALLATION_H_
