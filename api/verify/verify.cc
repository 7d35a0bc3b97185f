// The *interpreter* runs the graph as it was imported, a node at a time, on the reference back end.
// Its *effects* are the outputs and the new values of inputs and state. Where the compiled model's
// differ by more than the tolerance, that is a *divergence*, and blame.cc looks for the pass or
// the kernel that caused it.
//
// A model that is quantized, or computes in bfloat16, is meant to differ. It is right if every
// other pass and every kernel is, and its effects stay near those of its own rounded graph.
#include "api/verify/verify.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "api/compile/signature.h"
#include "api/compile/trial.h"
#include "api/model/model.h"
#include "api/verify/accuracy.h"
#include "api/verify/blame.h"
#include "api/verify/interpreter.h"
#include "core/base/status.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

// Room for the rounding errors of a deep network.
double ToleranceFor(gt_dtype dtype) {
  switch (dtype) {
    case GT_BF16:
      return 1e-1;
    case GT_F16:
      return 2e-2;
    case GT_F32:
      return 1e-3;
    case GT_F64:
      return 1e-9;
    default:
      return 0;
  }
}

double DefaultTolerance(const Graph& graph) {
  double tolerance = ToleranceFor(GT_F64);
  for (const Node& node : graph) {
    if (NeedsKernel(node)) tolerance = std::max(tolerance, ToleranceFor(node.result_type().dtype));
  }
  return tolerance;
}

// How far a step's results may be off as a whole, for the kernel's rounding of its inputs. It is 0
// if the step allows none.
double AllowedRounding(const Node& node) {
  double allowed = 0;
  if (node.role() == OpRole::kFusion) {
    for (const Node& inner : node.body()) allowed = std::max(allowed, AllowedRounding(inner));
  } else if (std::string_view(node.def->name).starts_with("quantized_") &&
             IsFloat(node.operand_type(0).dtype)) {
    allowed = node.Int("x_bits") == 8 ? 1e-1 : 1e-3;
  }
  return allowed;
}

// The same for the effects, in which the steps' roundings add up.
constexpr double kAllowedRoundingOfEffects = 0.25;

absl::StatusOr<Arrays> CopyInputs(const Signature& signature, absl::Span<const gt_tensor> inputs) {
  Arrays copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const absl::StatusOr<Array> copy = Array::CopyOf(inputs[i]);
    GT_RETURN_IF_ERROR(
        Annotate(copy.status(), absl::StrCat("input '", signature.inputs()[i].name, "'")));
    copies.push_back(*copy);
  }
  return copies;
}

// Calls the model as a user would. Its states take their types from the expected effects.
absl::StatusOr<std::vector<Effect>> CallModel(Model& model, absl::Span<const gt_tensor> given,
                                              std::vector<Effect> effects) {
  GT_ASSIGN_OR_RETURN(const Arrays inputs, CopyInputs(model.signature(), given));
  std::vector<gt_tensor> views;
  for (const Array& input : inputs) views.push_back(input.View());
  std::vector<gt_tensor> outputs(model.signature().result_count());
  const absl::Cleanup deleter = [&] { std::ranges::for_each(outputs, FreeResult); };
  GT_RETURN_IF_ERROR(model.Run(model.state(), views, absl::MakeSpan(outputs)));

  const std::vector<Block>& states = model.state().blocks;
  GT_REQUIRE(outputs.size() + inputs.size() + states.size() == effects.size(),
             "the model has other outputs or states than its file");
  auto effect = effects.begin();
  for (const gt_tensor& output : outputs) {
    GT_ASSIGN_OR_RETURN((effect++)->array, Array::CopyOf(output));
  }
  for (const Array& input : inputs) (effect++)->array = input;
  for (const Block& state : states) {
    GT_REQUIRE(state.size == effect->array.type.bytes(), effect->name, " has changed its size");
    GT_ASSIGN_OR_RETURN((effect++)->array.block, OnHost(state));
  }
  return effects;
}

void NoteNode(const Node* node, Divergence& divergence) {
  if (node == nullptr) return;
  divergence.op = node->def->name;
  divergence.source = node->source;
}

bool HoldsOpWithoutKernel(const Graph& graph) {
  for (const Node& node : graph) {
    if (node.Has(GT_TRAIT_FROM_PLUGIN) && node.def->table->prepare == nullptr) return true;
    for (const Graph* body : node.bodies()) {
      if (HoldsOpWithoutKernel(*body)) return true;
    }
  }
  return false;
}

class Verifier {
 public:
  Verifier(Compiler& compiler, Pipeline pipeline, Bindings bindings, Arrays inputs)
      : catalog_(compiler.catalog()),
        target_(compiler.target()),
        pipeline_(std::move(pipeline)),
        bindings_(std::move(bindings)),
        inputs_(std::move(inputs)) {}

  double tolerance() const { return tolerance_; }
  bool rounds() const { return rounds_; }
  const std::vector<Effect>& expected() const { return expected_; }

  absl::Status RunReference(const Graph& imported, double tolerance) {
    GT_ASSIGN_OR_RETURN(last_right_, FixedCopy(imported));
    given_tolerance_ = tolerance;
    tolerance_ = tolerance > 0 ? tolerance : DefaultTolerance(*last_right_);
    Outcome outcome = Interpret(*last_right_, target_, inputs_);
    if (!outcome.status.ok()) return Annotate(outcome.status, outcome.stopped_at->Describe());
    expected_ = std::move(outcome.effects);
    return absl::OkStatus();
  }

  struct Mismatch {
    std::string text;
    std::optional<size_t> effect;
  };

  std::optional<Mismatch> Compare(const absl::StatusOr<std::vector<Effect>>& effects) const {
    if (!effects.ok()) return Mismatch{std::string(effects.status().message())};
    if (effects->size() != expected_.size()) return Mismatch{"the outputs or states have changed"};
    for (size_t i = 0; i < expected_.size(); ++i) {
      if (const auto text = Difference((*effects)[i].array, expected_[i].array, tolerance_)) {
        return Mismatch{absl::StrCat(expected_[i].name, ": ", *text), i};
      }
    }
    return std::nullopt;
  }

  // Integers are left out, since rounding may break a tie.
  bool AreNear(const std::vector<Effect>& effects) const {
    return std::ranges::equal(effects, expected_, [](const Effect& got, const Effect& want) {
      return got.array.type == want.array.type &&
             (!IsFloat(want.array.type.dtype) ||
              Distance(got.array, want.array) <= kAllowedRoundingOfEffects);
    });
  }

  // Compiles the imported graph again, one pass at a time, and then tries its kernels.
  absl::Status Explain(Graph& graph, Divergence& divergence) {
    for (const auto* stage : {&pipeline_.once, &pipeline_.specialize, &pipeline_.per_plan}) {
      for (const Pass& pass : *stage) {
        const uint64_t revision = graph.revision();
        GT_RETURN_IF_ERROR(
            RunPasses({pass}, graph, target_, stage == &pipeline_.once ? Bindings() : bindings_));
        if (graph.revision() == revision) continue;
        if (RoundsOnPurpose(catalog_, pass)) {
          rounds_ = true;
          GT_RETURN_IF_ERROR(RunReference(graph, given_tolerance_));
        } else if (!IsStillRight(graph, divergence)) {
          divergence.pass = pass.name;
          return absl::OkStatus();
        }
      }
    }
    const Outcome outcome =
        Interpret(*last_right_, target_, inputs_,
                  [&](const Node& node, const Arrays& operands, const Arrays& results) {
                    return CheckKernel(node, operands, results, divergence);
                  });
    return divergence.backend.empty() ? outcome.status : absl::OkStatus();
  }

 private:
  // Symbolic sizes cannot run, so the passes that bind them are taken on trust.
  absl::StatusOr<GraphRef> FixedCopy(const Graph& graph) const {
    GraphRef copy = graph.Clone();
    // The reference cannot run a size that depends on data until that is padded.
    for (const Pass& pass : pipeline_.once) {
      if (pass.name == "data_sizes") GT_RETURN_IF_ERROR(RunPasses({pass}, *copy, target_, {}));
    }
    if (!SymbolsOf(*copy).empty()) {
      const Pipeline exact = WithoutRounding(catalog_, pipeline_);
      GT_RETURN_IF_ERROR(RunPasses(exact.specialize, *copy, target_, bindings_));
    }
    GT_RETURN_IF_ERROR(CheckFixed(*copy));
    // Nor can a plugin's op that has only a decomposition.
    for (const Pass& pass : pipeline_.per_plan) {
      if (pass.stage == GT_STAGE_DECOMPOSE && HoldsOpWithoutKernel(*copy))
        GT_RETURN_IF_ERROR(RunPasses({pass}, *copy, target_, bindings_));
    }
    return copy;
  }

  bool IsStillRight(const Graph& graph, Divergence& divergence) {
    const absl::StatusOr<GraphRef> fixed = FixedCopy(graph);
    const Outcome outcome =
        fixed.ok() ? Interpret(**fixed, target_, inputs_) : Outcome{fixed.status()};
    const std::optional<Mismatch> mismatch =
        outcome.status.ok() ? Compare(outcome.effects) : Compare(outcome.status);
    if (!mismatch) {
      last_right_ = *fixed;
      return true;
    }
    divergence.detail = mismatch->text;
    NoteNode(mismatch->effect ? FirstWrongNode(*last_right_, **fixed, *mismatch->effect, target_,
                                               inputs_, tolerance_)
                              : outcome.stopped_at,
             divergence);
    return false;
  }

  // The kernel gets the reference's operands, so that it answers for its own errors only.
  absl::Status CheckKernel(const Node& node, const Arrays& operands, const Arrays& results,
                           Divergence& divergence) {
    if (node.graph->is_body() || node.Has(GT_TRAIT_CONTROL_FLOW) || !NeedsKernel(node))
      return absl::OkStatus();
    GT_ASSIGN_OR_RETURN(const Device* device, target_.Place(node));
    const KernelRun run = RunKernel(node, target_, *device, operands);
    std::optional<std::string> fault;
    if (!run.results.ok()) fault = run.results.status().message();
    const double allowed = AllowedRounding(node);
    for (size_t i = 0; i < results.size() && !fault; ++i) {
      fault = Difference((*run.results)[i], results[i], tolerance_);
      if (!fault || allowed == 0 || Distance((*run.results)[i], results[i]) > allowed) continue;
      fault.reset();
      rounds_ = true;
    }
    if (!fault) return absl::OkStatus();
    divergence.backend = device->backend();
    divergence.kernel = run.kernel;
    divergence.detail = *fault;
    NoteNode(&node, divergence);
    return absl::AbortedError(*fault);
  }

  const Catalog& catalog_;
  Target& target_;
  const Pipeline pipeline_;
  const Bindings bindings_;
  const Arrays inputs_;
  double tolerance_ = 0;
  double given_tolerance_ = 0;
  bool rounds_ = false;
  std::vector<Effect> expected_;
  GraphRef last_right_;  // With fixed shapes.
};

absl::StatusOr<Verdict> VerifyProgram(const std::string& path, Compiler& compiler, Graph& graph,
                                      absl::Span<const gt_tensor> inputs, double tolerance) {
  GT_ASSIGN_OR_RETURN(const Signature signature, Signature::Of(graph));
  GT_RETURN_IF_ERROR(signature.CheckTypes(inputs));
  GT_ASSIGN_OR_RETURN(Bindings bindings, signature.Bind(ShapesOf(inputs)));
  GT_ASSIGN_OR_RETURN(Arrays copies, CopyInputs(signature, inputs));
  GT_ASSIGN_OR_RETURN(Pipeline pipeline, compiler.ChoosePasses());
  Verifier verifier(compiler, std::move(pipeline), std::move(bindings), std::move(copies));
  GT_RETURN_IF_ERROR(verifier.RunReference(graph, tolerance));
  Verdict verdict = {.tolerance = verifier.tolerance(), .sources = graph.sources()};

  GT_ASSIGN_OR_RETURN(std::unique_ptr<Model> model, Model::Load(path, compiler.options()));
  const absl::StatusOr<std::vector<Effect>> effects =
      CallModel(*model, inputs, verifier.expected());
  const auto mismatch = verifier.Compare(effects);
  if (!mismatch) return verdict;
  model.reset();
  verdict.divergence = {.symptom = mismatch->text};
  TrialRunner runner(compiler);
  GT_RETURN_IF_ERROR(verifier.Explain(graph, *verdict.divergence));
  verdict.tolerance = verifier.tolerance();
  verdict.rounds = verifier.rounds();
  const bool has_culprit =
      !verdict.divergence->pass.empty() || !verdict.divergence->backend.empty();
  if (verdict.rounds && !has_culprit && effects.ok() && verifier.AreNear(*effects))
    verdict.divergence.reset();
  return verdict;
}

}  // namespace

absl::StatusOr<Verdict> VerifyCall(const std::string& path, const Options& options,
                                   absl::Span<const gt_tensor> inputs, double tolerance) {
  GT_REQUIRE(tolerance >= 0 && std::isfinite(tolerance),
             "the tolerance must be finite and not negative");
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_REQUIRE(compiler->config().tp_size() == 1, "verifying takes one rank; leave out tp_size");
  GT_RETURN_IF_ERROR(compiler->OpenDevice());
  GT_ASSIGN_OR_RETURN(const Program program, compiler->Import(path));
  GT_RETURN_IF_ERROR(Annotate(RefusalError(program.refusals), path));
  return VerifyProgram(path, *compiler, *program.graph, inputs, tolerance);
}

}  // namespace geartrain
