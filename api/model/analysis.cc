#include "api/model/analysis.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "api/compile/plan_set.h"
#include "api/compile/trial.h"
#include "api/gears/router.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {
namespace {

using NamedShapes = std::map<std::string, Shape>;

absl::StatusOr<Piece> ExactPiece(const Signature& signature, const std::vector<Shape>& shapes) {
  Piece piece;
  GT_ASSIGN_OR_RETURN(piece.bindings, signature.Bind(shapes));
  for (const InputSpec& input : signature.inputs())
    piece.padded_inputs.push_back(input.type.Substitute(piece.bindings));
  return piece;
}

absl::StatusOr<GraphRef> OptimizePiece(Compiler& compiler, const PreparedModel& model,
                                       const Piece& piece) {
  if (!model.gearing) return GraphOfPlan(compiler, model.graph, model.signature, piece.bindings);
  GraphRef graph = (piece.geared ? model.gearing->graph : model.graph)->Clone();
  GT_RETURN_IF_ERROR(OptimizeForPlan(compiler, *graph, piece.bindings));
  return graph;
}

absl::StatusOr<GraphRef> RunPipeline(Compiler& compiler, GraphRef graph) {
  GT_ASSIGN_OR_RETURN(const PreparedModel model, PrepareModel(compiler, std::move(graph)));
  GT_ASSIGN_OR_RETURN(const Piece piece,
                      model.gearing ? Router(model.signature, *model.gearing).ExampleGear()
                                    : ExactPiece(model.signature, model.signature.ExampleShapes()));
  return OptimizePiece(compiler, model, piece);
}

absl::StatusOr<GraphRef> RunListed(const std::vector<Pass>& passes, const Compiler& compiler,
                                   GraphRef graph, const PassObserver& observer) {
  if (passes.empty()) return graph;
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(*graph));
  GT_ASSIGN_OR_RETURN(const Bindings bindings, signature.Bind(signature.ExampleShapes()));
  TrialRunner runner(compiler);
  GT_RETURN_IF_ERROR(RunPasses(passes, *graph, compiler.target(), bindings, observer));
  return graph;
}

void PlaceNodes(const Graph& graph, Target& target, Support& support) {
  for (const Node& node : graph) {
    if (!NeedsKernel(node) || node.Has(GT_TRAIT_COLLECTIVE)) continue;
    if (node.Has(GT_TRAIT_CONTROL_FLOW)) {
      for (const Graph* body : node.bodies()) PlaceNodes(*body, target, support);
    } else if (const absl::StatusOr<const Device*> device = target.Place(node); !device.ok()) {
      support.program.refusals.push_back(
          {node.def->name, std::string(device.status().message()), node.source});
    } else if (target.IsFallback(**device)) {
      support.fallback.push_back(&node);
    }
  }
}

// Inputs that are not named follow those that are, where they share a size.
absl::StatusOr<std::vector<Shape>> CompleteShapes(const Signature& signature,
                                                  const NamedShapes& chosen) {
  const std::vector<InputSpec>& inputs = signature.inputs();
  std::map<gt_dim, int64_t> sizes;
  for (const auto& [name, shape] : chosen) {
    const auto input = std::ranges::find(inputs, name, &InputSpec::name);
    std::vector<std::string> names(inputs.size());
    std::ranges::transform(inputs, names.begin(), &InputSpec::name);
    GT_REQUIRE(input != inputs.end(), "'", name, "' is not an input", SuggestNearest(name, names));
    GT_REQUIRE(std::ssize(shape) == input->type.rank(), "input '", name, "' has the shape ",
               signature.size_labels().Of(input->type.shape));
    for (size_t axis = 0; axis < shape.size(); ++axis) sizes[input->type.shape[axis]] = shape[axis];
  }
  std::vector<Shape> shapes = signature.ExampleShapes();
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (int axis = 0; axis < inputs[i].type.rank(); ++axis) {
      const Dim size = inputs[i].type.dim(axis);
      if (!size.fixed() && sizes.contains(size.raw())) shapes[i][axis] = sizes[size.raw()];
    }
    if (chosen.contains(inputs[i].name)) shapes[i] = chosen.at(inputs[i].name);
  }
  return shapes;
}

absl::StatusOr<std::vector<Piece>> PiecesFor(const PreparedModel& model,
                                             const NamedShapes& chosen) {
  GT_ASSIGN_OR_RETURN(const std::vector<Shape> shapes, CompleteShapes(model.signature, chosen));
  if (!model.gearing) {
    GT_ASSIGN_OR_RETURN(Piece piece, ExactPiece(model.signature, shapes));
    return std::vector{std::move(piece)};
  }
  const Router router(model.signature, *model.gearing);
  if (chosen.empty()) return router.AllGears();
  GT_ASSIGN_OR_RETURN(Route route,
                      router.RouteFor(shapes, [](const Piece&) { return absl::OkStatus(); }));
  if (route.pieces.size() == 2 && route.pieces[0].bindings == route.pieces[1].bindings)
    route.pieces.pop_back();
  return std::move(route.pieces);
}

absl::StatusOr<PlanProfile> ProfilePiece(Compiler& compiler, const PreparedModel& model,
                                         const Piece& piece) {
  GT_ASSIGN_OR_RETURN(const GraphRef graph, OptimizePiece(compiler, model, piece));
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Plan> plan, CountPlan(*graph, compiler));
  PlanProfile profile = ProfileOf(*plan);
  for (size_t i = 0; i < piece.padded_inputs.size(); ++i) {
    absl::StrAppend(&profile.label, i == 0 ? "" : ", ", model.signature.inputs()[i].name,
                    ShapeText(piece.padded_inputs[i].shape));
  }
  return profile;
}

}  // namespace

absl::StatusOr<Support> CheckSupport(const std::string& path, const Options& options) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_RETURN_IF_ERROR(compiler->OpenDevice(IfAbsent::kImagine));
  Support support;
  GT_ASSIGN_OR_RETURN(support.program, compiler->Import(path));
  if (!support.program.refusals.empty()) return support;
  absl::StatusOr<GraphRef> graph = RunPipeline(*compiler, support.program.graph);
  GT_RETURN_IF_ERROR(Annotate(graph.status(), path));
  support.program.graph = *std::move(graph);
  PlaceNodes(*support.program.graph, compiler->target(), support);
  return support;
}

absl::StatusOr<Program> ImportOnly(const std::string& path, const Options& options) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  return compiler->Import(path);
}

absl::StatusOr<GraphRef> RunChosenPasses(const std::string& path, const Options& options,
                                         const char* passes,
                                         absl::FunctionRef<absl::Status(const Graph&)> imported,
                                         const PassObserver& observer) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_ASSIGN_OR_RETURN(std::vector<Pass> chosen,
                      FindPasses(compiler->catalog(), passes != nullptr ? passes : ""));
  std::erase_if(chosen, [&](const Pass& pass) {
    return std::ranges::count(compiler->config().List<std::string>("disabled_passes"), pass.name) >
           0;
  });
  if (passes == nullptr || !chosen.empty()) GT_RETURN_IF_ERROR(compiler->OpenDevice());
  GT_ASSIGN_OR_RETURN(Program program, compiler->Import(path));
  GT_RETURN_IF_ERROR(Annotate(RefusalError(program.refusals), path));
  GT_RETURN_IF_ERROR(imported(*program.graph));
  compiler->set_observer(observer);
  absl::StatusOr<GraphRef> graph =
      passes == nullptr ? RunPipeline(*compiler, std::move(program.graph))
                        : RunListed(chosen, *compiler, std::move(program.graph), observer);
  return graph.ok() ? graph : Annotate(graph.status(), path);
}

absl::Status WithPreparedModel(
    const std::string& path, const Options& options,
    absl::FunctionRef<absl::Status(Compiler&, const PreparedModel&)> use) {
  Options planning = options;
  planning.plans_only = true;
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(planning));
  GT_RETURN_IF_ERROR(compiler->OpenDevice(IfAbsent::kImagine));
  GT_ASSIGN_OR_RETURN(Program program, compiler->Import(path));
  GT_RETURN_IF_ERROR(Annotate(RefusalError(program.refusals), path));
  const absl::StatusOr<PreparedModel> model = PrepareModel(*compiler, std::move(program.graph));
  return Annotate(model.ok() ? use(*compiler, *model) : model.status(), path);
}

absl::Status WithCountedPlan(const std::string& path, const Options& options,
                             const NamedShapes& shapes,
                             absl::FunctionRef<absl::Status(const Graph&, const Plan&)> use) {
  return WithPreparedModel(
      path, options, [&](Compiler& compiler, const PreparedModel& model) -> absl::Status {
        GT_ASSIGN_OR_RETURN(const std::vector<Piece> pieces, PiecesFor(model, shapes));
        GT_REQUIRE(!model.gearing, "this takes one shape; leave out shape_handling");
        GT_ASSIGN_OR_RETURN(const GraphRef graph, OptimizePiece(compiler, model, pieces[0]));
        GT_ASSIGN_OR_RETURN(const std::unique_ptr<Plan> plan, CountPlan(*graph, compiler));
        return use(*graph, *plan);
      });
}

absl::StatusOr<MemoryProfile> PlanMemory(const std::string& path, const Options& options,
                                         const NamedShapes& shapes) {
  MemoryProfile profile;
  GT_RETURN_IF_ERROR(WithPreparedModel(
      path, options, [&](Compiler& compiler, const PreparedModel& model) -> absl::Status {
        const Target& target = compiler.target();
        const uint64_t budget = compiler.config().Int("memory_budget");
        profile = {target.device().name(), target.environment().rank,
                   budget > 0 ? budget : target.device().capacity()};
        profile.rank_count = target.environment().rank_count;
        GT_ASSIGN_OR_RETURN(const std::vector<Piece> pieces, PiecesFor(model, shapes));
        absl::Status failure =
            absl::InvalidArgumentError("no combination of gears suits the model");
        for (const Piece& piece : pieces) {
          absl::StatusOr<PlanProfile> plan = ProfilePiece(compiler, model, piece);
          if (plan.ok()) {
            profile.plans.push_back(*std::move(plan));
          } else if (failure = plan.status(); pieces.size() > 1) {
            GT_LOG_RANK0(WARNING, "leaving out a gear: ", failure.message());
          }
        }
        return profile.plans.empty() ? failure : absl::OkStatus();
      }));
  return profile;
}

}  // namespace geartrain
