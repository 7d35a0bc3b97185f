#include "api/model/package.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/model/load.h"
#include "api/model/shared_tensors.h"
#include "core/base/status.h"

namespace geartrain {

absl::StatusOr<std::unique_ptr<Package>> Package::Load(const std::string& path,
                                                       const Options& options) {
  std::unique_ptr<Package> package;
  GT_RETURN_IF_ERROR(LoadOnBestDevice(
      path, options, [&](const std::shared_ptr<Commons>& commons, Team* everyone) -> absl::Status {
        GT_REQUIRE(everyone == nullptr,
                   "configuration: tp_size cannot split a package; load one program with "
                   "`program`");
        GT_ASSIGN_OR_RETURN(std::vector<NamedProgram> programs,
                            ImportAllPrograms(*commons->compiler, path));
        auto loading = std::make_unique<Package>();
        GT_RETURN_IF_ERROR(Annotate(loading->Initialize(commons, std::move(programs)), path));
        package = std::move(loading);
        return absl::OkStatus();
      }));
  return package;
}

absl::Status Package::Initialize(const std::shared_ptr<Commons>& commons,
                                 std::vector<NamedProgram> programs) {
  GT_ASSIGN_OR_RETURN(const SharedBuffers buffers, SharedBuffers::Join(programs));
  std::vector<PreparedModel> prepared;
  {
    SharedWeights weights;
    for (NamedProgram& named : programs) {
      names_.push_back(named.name);
      absl::StatusOr<PreparedModel> model =
          PrepareModel(*commons->compiler, std::move(named.program.graph));
      GT_RETURN_IF_ERROR(InProgram(model.status(), named.name, programs.size()));
      if (programs.size() > 1) GT_RETURN_IF_ERROR(weights.Share(*model));
      prepared.push_back(*std::move(model));
    }
  }
  GT_RETURN_IF_ERROR(buffers.Align(prepared));
  std::vector<Graph*> graphs;
  for (const PreparedModel& model : prepared)
    std::ranges::copy(GraphsOf(model), std::back_inserter(graphs));
  GT_ASSIGN_OR_RETURN(
      commons->initial_state,
      InitialState::Take(graphs, commons->compiler->target().device().accelerator()));
  for (size_t i = 0; i < programs.size(); ++i) {
    Model& model = *models_.emplace_back(new Model(commons));
    model.outline_ = std::move(programs[i].program.outline);
    GT_RETURN_IF_ERROR(InProgram(model.Compile(std::move(prepared[i])), names_[i], names_.size()));
  }
  return commons->CreateOwnState();
}

absl::StatusOr<Model*> Package::Find(std::string_view name) const {
  const auto found = std::ranges::find(names_, name);
  if (found != names_.end()) return models_[found - names_.begin()].get();
  return absl::NotFoundError(
      absl::StrCat("there is no program '", name, "', only '", absl::StrJoin(names_, "', '"), "'"));
}

ModelStats Package::Memory() const {
  ModelStats largest;
  for (const std::unique_ptr<Model>& model : models_) {
    ModelStats stats = model->Stats();
    if (stats.arena_bytes >= largest.arena_bytes) largest = std::move(stats);
  }
  return largest;
}

}  // namespace geartrain
