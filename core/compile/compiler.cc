#include "core/compile/compiler.h"

#include "core/base/status.h"

namespace geartrain {

absl::Status CheckFixed(const Graph& graph) {
  for (const Node& node : graph) {
    if (node.fixed()) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        "the model has dynamic shapes, but no pass of the stage ", StageName(kSpecializeStage),
        " fixed the sizes of ", node.Describe(), "; install or enable one"));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Compiler>> Compiler::Create(const Options& options) {
  GT_REQUIRE(options.threads >= 0, "the number of threads cannot be negative");
  absl::StatusOr<Config> config = ParseConfig(options.config);
  if (!config.ok()) return Annotate(config.status(), "configuration");
  GT_ASSIGN_OR_RETURN(Catalog catalog, Catalog::Discover(options.plugin_dirs));
  return std::unique_ptr<Compiler>(new Compiler(options, *std::move(config), std::move(catalog)));
}

absl::Status Compiler::OpenDevice() {
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Device> device,
                      Device::Open(catalog_, options_.device, options_.threads));
  target_ = std::make_unique<Target>(catalog_, config_, std::move(device), options_.threads);
  return absl::OkStatus();
}

absl::StatusOr<Program> Compiler::Import(const std::string& path) const {
  absl::StatusOr<Program> program = geartrain::Import(
      path, catalog_, config_, target_ != nullptr ? target_->device().backend() : "");
  // A front end may have named the file already.
  if (program.ok() || program.status().message().starts_with(path + ":")) return program;
  return Annotate(program.status(), path);
}

absl::Status Compiler::Prepare(Graph& graph) {
  GT_ASSIGN_OR_RETURN(pipeline_, BuildPipeline(catalog_, config_, target_->device().backend()));
  return RunPasses(pipeline_.once, graph, *target_, {});
}

absl::Status Compiler::Optimize(Graph& graph, const Bindings& bindings) {
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.specialize, graph, *target_, bindings));
  GT_RETURN_IF_ERROR(CheckFixed(graph));
  GT_RETURN_IF_ERROR(RunPasses(pipeline_.per_plan, graph, *target_, bindings));
  return CheckFixed(graph);
}

}  // namespace geartrain
