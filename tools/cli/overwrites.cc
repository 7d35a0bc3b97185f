#include "tools/cli/overwrites.h"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "api/formats/checkpoint_names.h"
#include "geartrain/kit/files.h"
#include "tools/cli/api.h"

namespace geartrain::cli {
namespace {

struct Place {
  Place(std::string_view role, const std::string& path)
      : role(role), label(absl::StrCat(role, " ", path)) {
    // A folder on the way may not be there yet, as in `new/../model.pt2`.
    std::error_code error;
    resolved = std::filesystem::weakly_canonical(
        std::filesystem::absolute(FollowLinks(path).value_or(path), error), error);
    struct stat info{};
    if (stat(path.c_str(), &info) == 0 || stat(resolved.c_str(), &info) == 0) file = info;
  }

  // Writing to a pipe or a device replaces nothing.
  bool Meets(const Place& other) const {
    if (file && other.file) return S_ISREG(file->st_mode) && IsSameFile(*file, *other.file);
    return !resolved.empty() && resolved == other.resolved;
  }

  std::string_view role;
  std::string label;
  std::filesystem::path resolved;
  std::optional<struct stat> file;
};

std::vector<Place> InputPlaces(const Flags& flags) {
  std::vector<Place> inputs;
  for (const auto& [role, path] : {std::pair("the model", flags.model),
                                   {"the configuration", flags.config_file},
                                   {"the weights", flags.weights_file},
                                   {"the validation model", flags.validation_model}}) {
    if (!path.empty()) inputs.emplace_back(role, path);
  }
  for (const std::string& path : flags.input_files) inputs.emplace_back("the input", path);
  for (const std::string& path : flags.validation_files) inputs.emplace_back("the input", path);
  // If this fails, so does the command, before it writes anything.
  if (const absl::StatusOr<Json> report = FetchReport(flags, gt_input_files); report.ok()) {
    for (const Json& path : report->at("files"))
      inputs.emplace_back("the input", path.get<std::string>());
  }
  // A file that is not there is an error of its own.
  std::erase_if(inputs, [](const Place& input) { return !input.file; });
  return inputs;
}

// What a save replaces or deletes.
std::vector<Place> CheckpointPlaces(const std::filesystem::path& folder) {
  if (folder.empty()) return {};
  std::vector<std::filesystem::path> snapshots = {folder / checkpoint::kLatest};
  std::error_code not_there;
  for (const auto& entry : std::filesystem::directory_iterator(folder, not_there)) {
    if (checkpoint::IsSnapshotName(entry.path().filename().string())) snapshots.push_back(entry);
  }
  constexpr char kRole[] = "the checkpoint's";
  std::vector<Place> places = {{kRole, folder / checkpoint::kLock}};
  for (const std::filesystem::path& snapshot : snapshots) {
    places.emplace_back(kRole, snapshot);
    for (const char* name : checkpoint::kSnapshotFiles) places.emplace_back(kRole, snapshot / name);
  }
  return places;
}

}  // namespace

absl::Status RefuseOverwrites(const Flags& flags, const std::vector<std::string>& further_outputs) {
  std::vector<Place> named;
  for (const std::string& path :
       {flags.output_file, flags.trace_file, flags.dot_file, flags.html_file, flags.log_file}) {
    if (!path.empty()) named.emplace_back("the output", path);
  }
  for (const std::string& path : further_outputs) named.emplace_back("the output", path);
  std::vector<Place> outputs = CheckpointPlaces(flags.checkpoint);
  for (const Place& best : CheckpointPlaces(flags.best_checkpoint)) {
    // `latest` and the snapshot that it is may be one file.
    if (std::ranges::none_of(named, [&](const Place& known) {
          return known.role == best.role && known.Meets(best);
        }))
      named.push_back(best);
  }
  // Standard output is added to and not replaced, so outputs may share it.
  const Place printed("standard output,", "/dev/stdout");
  for (const Place& output : named) {
    for (const Place& other : outputs) {
      if (!output.Meets(other) || (output.Meets(printed) && flags.checkpoint.empty())) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(output.label, " is also ", other.label, "; name another file"));
    }
    outputs.push_back(output);
  }
  if (printed.file && S_ISREG(printed.file->st_mode)) outputs.push_back(printed);
  if (outputs.empty()) return absl::OkStatus();
  for (const Place& input : InputPlaces(flags)) {
    for (const Place& output : outputs) {
      if (!output.Meets(input)) continue;
      return absl::InvalidArgumentError(absl::StrCat(output.label, " would overwrite ", input.label,
                                                     ", which this command reads"));
    }
  }
  return absl::OkStatus();
}

}  // namespace geartrain::cli
