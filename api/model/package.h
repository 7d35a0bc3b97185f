// The programs of one file, loaded as models that share their weights and their state.
#ifndef API_MODEL_PACKAGE_H_
#define API_MODEL_PACKAGE_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "api/compile/programs.h"
#include "api/model/model.h"

namespace geartrain {

// Thread-safe. Its models must not outlive it.
class Package {
 public:
  static absl::StatusOr<std::unique_ptr<Package>> Load(const std::string& path,
                                                       const Options& options);

  // In alphabetical order.
  const std::vector<std::string>& names() const { return names_; }
  absl::StatusOr<Model*> Find(std::string_view name) const;
  // Only the figures on memory. The arena is the largest of the programs'.
  ModelStats Memory() const;

 private:
  absl::Status Initialize(const std::shared_ptr<Commons>& commons,
                          std::vector<NamedProgram> programs);

  std::vector<std::string> names_;
  std::vector<std::unique_ptr<Model>> models_;
};

}  // namespace geartrain

#endif  // API_MODEL_PACKAGE_H_
