#include "core/compile/source_files.h"

#include <fcntl.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "core/base/status.h"
#include "support/files.h"

namespace geartrain {

absl::Status WhileFilesStay(const std::string& path, const Options& options,
                            absl::FunctionRef<absl::Status()> work) {
  // The work itself says what is wrong with a configuration, or a file that does not open.
  const absl::StatusOr<Config> config = ParseConfig(options.config, options.config_overrides);
  std::vector<std::pair<std::string, OpenFile>> files;
  for (const std::string& name : {path, config.ok() ? config->weights : ""}) {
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
