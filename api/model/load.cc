// Loads a model: imports it, runs the stages at load, and compiles its first plan.
#include "api/model/load.h"

#include <utility>

#include "api/compile/source_files.h"
#include "api/model/agreement.h"
#include "api/model/model.h"
#include "api/model/shared_tensors.h"
#include "core/base/fork.h"
#include "core/base/logging.h"
#include "core/base/reserve.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

absl::Status CallTogether(Team& team, uint32_t loaded_in, absl::FunctionRef<absl::Status()> work) {
  if (loaded_in != ForkGeneration()) {
    return absl::FailedPreconditionError(
        "the model is shared among ranks, and a forked child is not one of them");
  }
  return Cancellable([&] {
    NoteWorkIsShared();
    return team.Do(work);
  });
}

std::unique_ptr<Dispatcher> MakeDispatcher(const Signature& signature, PreparedModel prepared,
                                           SharedCompiler& shared) {
  if (!prepared.gearing) return MakeExactDispatcher(signature, std::move(prepared.graph), shared);
  return MakeGearedDispatcher(signature, std::move(prepared.graph), *std::move(prepared.gearing),
                              shared);
}

absl::Status LoadHere(const std::string& path, const Options& options, Loader load) {
  const MemoryReserve reserve;
  GT_RETURN_IF_ERROR(MemoryReserve::Check());
  const Stopwatch stopwatch;
  Options running = options;
  running.runs = true;
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> created, Compiler::Create(running));
  auto commons = std::make_shared<Commons>(std::move(created));
  Compiler& compiler = *commons->compiler;
  std::optional<Team> team;
  Team* everyone =
      compiler.team() != nullptr ? &team.emplace(compiler.team()->Everyone()) : nullptr;
  std::string delegate;
  absl::Status status = DoTogether(everyone, [&]() -> absl::Status {
    GT_RETURN_IF_ERROR(compiler.OpenDevice());
    const Device& device = compiler.target().device();
    if (device.accelerator() != nullptr) delegate = device.delegate();
    GT_RETURN_IF_ERROR(WhileFilesStay(path, compiler.config().String("weights"),
                                      [&] { return load(commons, everyone); }));
    return Meet(everyone, "the end of loading");
  });
  if (absl::IsResourceExhausted(status) && options.device == "auto" && everyone == nullptr &&
      !delegate.empty()) {
    GT_LOG(WARNING, "device 'auto' is '", delegate, "' for this model: ", status.message());
    commons.reset();
    running.device = delegate;
    return LoadHere(path, running, load);
  }
  if (!status.ok()) return status;
  GT_LOG(INFO, "loaded ", path, " for ", compiler.target().device().name(), " in ",
         stopwatch.milliseconds(), " ms");
  return absl::OkStatus();
}

}  // namespace

absl::Status LoadOnBestDevice(const std::string& path, const Options& options, Loader load) {
  return Cancellable([&] { return LoadHere(path, options, load); });
}

absl::StatusOr<std::unique_ptr<Model>> Model::Load(const std::string& path, const Options& options,
                                                   std::shared_ptr<Lender> lender) {
  std::unique_ptr<Model> model;
  GT_RETURN_IF_ERROR(LoadOnBestDevice(
      path, options, [&](const std::shared_ptr<Commons>& commons, Team* everyone) -> absl::Status {
        GT_ASSIGN_OR_RETURN(Program program, commons->compiler->Import(path));
        std::unique_ptr<Model> loading(new Model(commons));
        loading->lender_ = lender;
        GT_RETURN_IF_ERROR(Annotate(loading->Initialize(std::move(program), everyone), path));
        model = std::move(loading);
        return absl::OkStatus();
      }));
  return model;
}

absl::StatusOr<std::unique_ptr<Model>> Model::Create(std::unique_ptr<Compiler> compiler,
                                                     Program program) {
  GT_REQUIRE(compiler->target().environment().rank_count == 1, "this runs on one rank only");
  std::unique_ptr<Model> model(new Model(std::make_shared<Commons>(std::move(compiler))));
  GT_RETURN_IF_ERROR(model->Initialize(std::move(program), /*everyone=*/nullptr));
  return model;
}

absl::Status Model::Initialize(Program program, Team* everyone) {
  GT_RETURN_IF_ERROR(RefusalError(program.refusals));
  if (everyone != nullptr) GT_RETURN_IF_ERROR(CompareImports(*everyone, config(), *program.graph));
  outline_ = std::move(program.outline);
  Compiler& compiler = *commons_->compiler;
  ImportedWeights imported;
  if (config().training()) {
    GT_ASSIGN_OR_RETURN(imported, ImportedWeights::Of(*program.graph));
  }
  if (borrows()) GT_RETURN_IF_ERROR(lender_->Claim(config(), *program.graph));
  GT_ASSIGN_OR_RETURN(PreparedModel prepared, PrepareModel(compiler, std::move(program.graph)));
  if (config().training()) {
    GT_ASSIGN_OR_RETURN(
        training_, TrainingState::Take(std::move(imported), prepared, compiler, everyone, state()));
  } else {
    std::vector<bool> is_lent;
    if (borrows()) {
      GT_ASSIGN_OR_RETURN(is_lent, lender_->Settle(*prepared.graph));
    }
    GT_ASSIGN_OR_RETURN(commons_->initial_state,
                        InitialState::Take(GraphsOf(prepared), device().accelerator(), is_lent));
  }
  if (everyone != nullptr) {
    const std::vector<StateSpec> specs = training_ ? training_->specs : std::vector<StateSpec>();
    GT_RETURN_IF_ERROR(OpenChannels(*everyone, compiler, *prepared.graph, specs));
    if (training_) GT_RETURN_IF_ERROR(CompareReplicas(*everyone, specs, state()));
    around_call_ = std::bind_front(CallTogether, std::ref(*team()), ForkGeneration());
  }
  GT_RETURN_IF_ERROR(Compile(std::move(prepared)));
  return commons_->CreateOwnState();
}

absl::Status Model::Compile(PreparedModel prepared) {
  signature_ = std::move(prepared.signature);
  has_state_ = !StatesOf(*prepared.graph).empty();
  GT_RETURN_IF_ERROR(
      Annotate(signature_.Bind(signature_.ExampleShapes()).status(), "the example sizes"));
  SharedCompiler& shared = commons_->shared;
  if (signature_.rooms().empty()) {
    dispatcher_ = MakeDispatcher(signature_, std::move(prepared), shared);
  } else {
    const auto make = [prepared = std::move(prepared), &shared](const Signature& signature) {
      return MakeDispatcher(signature, prepared, shared);
    };
    dispatcher_ = MakeGrowingDispatcher(signature_, make, shared);
  }
  commons_->dispatchers.push_back(dispatcher_.get());
  return dispatcher_->CompileAtLoad();
}

}  // namespace geartrain
