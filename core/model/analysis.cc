#include "core/model/analysis.h"

#include <memory>

#include "core/base/status.h"
#include "core/compile/signature.h"
#include "core/text/text.h"

namespace geartrain {
namespace {

constexpr size_t kMaxPrintedElements = 256;

absl::StatusOr<Bindings> ExampleBindings(const Graph& graph) {
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(graph));
  return signature.Bind(signature.ExampleShapes());
}

absl::Status RunPipeline(Compiler& compiler, Graph& graph) {
  GT_RETURN_IF_ERROR(compiler.Prepare(graph));
  GT_ASSIGN_OR_RETURN(const Bindings bindings, ExampleBindings(graph));
  return compiler.Optimize(graph, bindings);
}

absl::Status RunChosen(const std::vector<Pass>& passes, const Compiler& compiler, Graph& graph) {
  if (passes.empty()) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(const Bindings bindings, ExampleBindings(graph));
  return RunPasses(passes, graph, compiler.target(), bindings);
}

}  // namespace

absl::StatusOr<Support> CheckSupport(const std::string& path, const Options& options) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_RETURN_IF_ERROR(compiler->OpenDevice());
  Support support;
  GT_ASSIGN_OR_RETURN(support.program, compiler->Import(path));
  if (!support.program.refusals.empty()) return support;
  GT_RETURN_IF_ERROR(Annotate(RunPipeline(*compiler, *support.program.graph), path));
  for (const Node& node : *support.program.graph) {
    if (!NeedsKernel(node)) continue;
    const absl::StatusOr<const Device*> device = compiler->target().Place(node);
    if (!device.ok()) {
      support.program.refusals.push_back(
          {node.def->name, std::string(device.status().message()), node.source});
    } else if (*device != &compiler->target().device()) {
      support.fallback.push_back(&node);
    }
  }
  return support;
}

absl::StatusOr<Program> ImportOnly(const std::string& path, const Options& options) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  return compiler->Import(path);
}

absl::StatusOr<std::string> OptimizedText(const std::string& path, const Options& options,
                                          const char* passes) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_ASSIGN_OR_RETURN(const std::vector<Pass> chosen,
                      FindPasses(compiler->catalog(), passes != nullptr ? passes : ""));
  if (passes == nullptr || !chosen.empty()) GT_RETURN_IF_ERROR(compiler->OpenDevice());
  GT_ASSIGN_OR_RETURN(const Program program, compiler->Import(path));
  GT_RETURN_IF_ERROR(Annotate(RefusalError(program.refusals), path));
  Graph& graph = *program.graph;
  GT_RETURN_IF_ERROR(Annotate(
      passes == nullptr ? RunPipeline(*compiler, graph) : RunChosen(chosen, *compiler, graph),
      path));
  return PrintGraph(graph, kMaxPrintedElements);
}

}  // namespace geartrain
