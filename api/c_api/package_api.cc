// geartrain.h: packages.
#include <memory>
#include <utility>

#include "api/c_api/boundary.h"
#include "api/c_api/reports.h"
#include "api/model/package.h"
#include "api/pack/packed_settings.h"
#include "core/base/status.h"
#include "geartrain/geartrain.h"

struct gt_package {
  std::shared_ptr<geartrain::Package> package;
};

namespace geartrain {
namespace {

// It keeps the whole package alive.
absl::StatusOr<gt_model> ProgramOf(const std::shared_ptr<Package>& package, const char* name) {
  GT_ASSIGN_OR_RETURN(Model* const model, package->Find(name));
  return gt_model{{package, model}, package};
}

}  // namespace

extern "C" {

GT_EXPORT gt_status* gt_package_load(const char* path, const gt_options* options,
                                     gt_package** package) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(path != nullptr && package != nullptr,
               "the path or the pointer that receives the package is null");
    GT_ASSIGN_OR_RETURN(Options read, ReadOptions(options));
    read.training = false;
    absl::StatusOr<std::unique_ptr<Package>> loaded;
    GT_RETURN_IF_ERROR(WithOptionsFor(path, read, [&](const Options& joined) {
      return (loaded = Package::Load(path, joined)).status();
    }));
    *package = new gt_package{*std::move(loaded)};
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_package_free(gt_package* package) { delete package; }

GT_EXPORT size_t gt_package_program_count(const gt_package* package) {
  return package != nullptr ? package->package->names().size() : 0;
}

GT_EXPORT const char* gt_package_program_name(const gt_package* package, size_t index) {
  if (index >= gt_package_program_count(package)) return nullptr;
  return package->package->names()[index].c_str();
}

GT_EXPORT gt_status* gt_package_model(gt_package* package, const char* program, gt_model** model) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(package != nullptr && program != nullptr && model != nullptr,
               "the package, the program's name or the pointer that receives the model is null");
    GT_ASSIGN_OR_RETURN(gt_model found, ProgramOf(package->package, program));
    *model = new gt_model(std::move(found));
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_session_for_program(gt_session* session, const char* program,
                                            gt_session** sibling) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(session != nullptr && program != nullptr && sibling != nullptr,
               "the session, the program's name or the pointer that receives the sibling is null");
    GT_REQUIRE(session->of.package != nullptr, "the session's model is not of a package");
    GT_ASSIGN_OR_RETURN(gt_model found, ProgramOf(session->of.package, program));
    *sibling = new gt_session{std::move(found), session->state};
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_package_memory(const gt_package* package, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_REQUIRE(package != nullptr, "the package is null");
    return MemoryReport(package->package->Memory());
  });
}

}  // extern "C"
}  // namespace geartrain
