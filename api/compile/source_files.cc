#include "api/compile/source_files.h"

#include <fcntl.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "api/compile/weight_files.h"
#include "core/base/status.h"
#include "geartrain/kit/files.h"

namespace geartrain {

absl::Status WhileFilesStay(const std::string& path, const Options& options,
                            absl::FunctionRef<absl::Status()> work) {
  GT_ASSIGN_OR_RETURN(const auto setup, ReadSetup(options));
  return WhileFilesStay(path, setup.second->String("weights"), work);
}

absl::Status WhileFilesStay(const std::string& path, const std::string& weights,
                            absl::FunctionRef<absl::Status()> work) {
  // The work itself says what is wrong with a file that does not open.
  std::vector<std::pair<std::string, OpenFile>> files;
  std::vector<std::string> names = WeightFiles(weights);
  names.insert(names.begin(), path);
  for (const std::string& name : names) {
    if (absl::StatusOr<OpenFile> file = OpenFile::Open(name, O_PATH); file.ok())
      files.emplace_back(name, *std::move(file));
  }
  const int64_t tripped = MappingGuard::TrippedSoFar();
  absl::Status status = work();
  if (absl::IsCancelled(status)) return status;
  for (const auto& [name, file] : files) GT_RETURN_IF_ERROR(Annotate(file.CheckUnchanged(), name));
  return MappingGuard::TrippedSoFar() == tripped ? status : Annotate(LostPagesError(), path);
}

}  // namespace geartrain
