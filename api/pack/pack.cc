#include "api/pack/pack.h"

#include <sys/stat.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "api/compile/source_files.h"
#include "api/compile/state_dict.h"
#include "api/compile/weight_files.h"
#include "api/gears/prepared_model.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "core/packed/packed_file.h"
#include "geartrain/kit/files.h"

namespace geartrain {
namespace {

// These have done their work once the model is read.
constexpr const char* kImportKeys[] = {"format_version", "max_nodes",      "program",
                                       "weights",        "weights_prefix", "weights_strict"};

absl::Status RefuseOverwrite(const std::string& path, const Options& options,
                             const std::string& output) {
  struct stat written{};
  if (stat(output.c_str(), &written) != 0) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(std::vector<std::string> inputs, InputFiles(options));
  inputs.push_back(path);
  for (const std::string& input : inputs) {
    struct stat read{};
    GT_REQUIRE(stat(input.c_str(), &read) != 0 || !IsSameFile(read, written), "the output ", output,
               " would overwrite ", input, ", which packing reads");
  }
  return absl::OkStatus();
}

// Whether a pass is kept for the loads, if it runs at all.
bool WaitsForLoad(const Manifest& manifest, const Config& config) {
  if (!manifest.backends.empty()) return true;
  if (manifest.needs_key == kComputeDtypeKey) return config.String(kComputeDtypeKey) != "bfloat16";
  const bool is_named =
      std::ranges::count(config.List<std::string>("enabled_passes"), manifest.name) > 0 ||
      std::ranges::count(config.PluginsWithOptions(), manifest.name) > 0;
  if (RewritesOnce(manifest)) return manifest.opt_in && !is_named;
  // Any other runs at each load anyway. Running now too suits one that only looks, and one that
  // serves every model.
  const bool rewrites = std::ranges::any_of(manifest.stages, [](Stage stage) {
    return stage > GT_STAGE_INSPECT && stage < GT_STAGE_GEARS;
  });
  return rewrites && (manifest.opt_in || !manifest.needs_key.empty());
}

// A compiler without the passes that wait.
absl::StatusOr<std::unique_ptr<Compiler>> CompilerForPacking(Options options) {
  GT_ASSIGN_OR_RETURN(const auto setup, ReadSetup(options));
  const auto& [catalog, config] = setup;
  GT_REQUIRE(!config->training(),
             "configuration: training and optimizer cannot be packed, since a packed file is for "
             "inference");
  GT_REQUIRE(config->tp_size() == 1,
             "configuration: tp_size cannot be packed, since a packed file holds the whole model");
  GT_ASSIGN_OR_RETURN(nlohmann::json keys, GivenKeys(catalog, options));
  for (const Plugin* pass : catalog.OfKind(PluginKind::kPass)) {
    if (pass->error.ok() && WaitsForLoad(pass->manifest, *config))
      keys["disabled_passes"].push_back(pass->manifest.name);
  }
  options.config = keys.dump();
  options.config_overrides.clear();
  GT_ASSIGN_OR_RETURN(std::unique_ptr<Compiler> compiler, Compiler::Create(options));
  GT_RETURN_IF_ERROR(compiler->OpenDevice());
  return compiler;
}

// Adds to `settings` what the compiler is about to apply, and stores the other keys of `options`.
absl::Status SortKeys(const Compiler& compiler, const Options& options, PackedSettings& settings) {
  const Catalog& catalog = compiler.catalog();
  GT_ASSIGN_OR_RETURN(nlohmann::json keys, GivenKeys(catalog, options));
  for (const char* key : kImportKeys) keys.erase(key);
  GT_ASSIGN_OR_RETURN(const Pipeline pipeline, compiler.ChoosePasses());
  for (const Pass& pass : pipeline.once) {
    GT_ASSIGN_OR_RETURN(const Plugin* plugin, catalog.Find(PluginKind::kPass, pass.name));
    // This one stays stored as well, since each plan has more to round.
    if (plugin->manifest.needs_key == kComputeDtypeKey)
      settings.applied_keys.insert(kComputeDtypeKey);
    if (!RewritesOnce(plugin->manifest)) continue;
    settings.applied_passes.insert(pass.name);
    for (const KeyDef& key : plugin->manifest.keys) {
      keys.erase(key.name);
      settings.applied_keys.insert(key.name);
    }
  }
  for (const std::string& pass : settings.applied_passes) ForgetPass(pass, keys);
  for (const auto& [key, value] : keys.items()) {
    GT_REQUIRE(CanBeStored(key, catalog), "configuration: ", key,
               " cannot go into a packed file; leave it out, and give it to each load");
  }
  settings.stored_keys = std::move(keys);
  return absl::OkStatus();
}

// State without data starts as zeros.
absl::Status DropZeroState(Graph& graph) {
  for (Node& node : graph) {
    if (node.role() != OpRole::kState) continue;
    GT_ASSIGN_OR_RETURN(const bool zero, node.data().IsAllZero());
    if (zero) GT_RETURN_IF_ERROR(DropData(node));
  }
  return absl::OkStatus();
}

absl::StatusOr<GraphRef> PrepareGraph(const std::string& path, const Options& options,
                                      PackedSettings& settings) {
  GT_ASSIGN_OR_RETURN(const std::unique_ptr<Compiler> compiler, CompilerForPacking(options));
  GT_RETURN_IF_ERROR(SortKeys(*compiler, options, settings));
  GT_ASSIGN_OR_RETURN(Program program, compiler->Import(path));
  GT_RETURN_IF_ERROR(Annotate(RefusalError(program.refusals), path));
  GT_RETURN_IF_ERROR(Annotate(PrepareForStorage(*compiler, *program.graph), path));
  GT_RETURN_IF_ERROR(Annotate(DropZeroState(*program.graph), path));
  return std::move(program.graph);
}

}  // namespace

absl::StatusOr<Packed> PackModel(const std::string& path, const Options& options,
                                 const std::string& output) {
  GT_REQUIRE(!output.empty(), "the output's path is empty");
  GT_REQUIRE(options.planned_rank_count == 0 && options.planned_rank == 0,
             "a packed file holds the whole model, and is not planned for a rank");
  GT_RETURN_IF_ERROR(RefuseOverwrite(path, options, output));
  // A trial spares the wait for the passes, and is not left behind if they are killed.
  GT_RETURN_IF_ERROR(Annotate(Replacement::Start(output).status(), output));
  const absl::StatusOr<std::optional<PackedSettings>> earlier = PackedSettings::Of(path);
  GT_RETURN_IF_ERROR(Annotate(earlier.status(), path));

  Packed packed = {.settings = earlier->value_or(PackedSettings())};
  std::unique_ptr<Replacement> file;
  const auto write = [&](const Graph& graph) -> absl::Status {
    GT_ASSIGN_OR_RETURN(file, Replacement::Start(output));
    GT_ASSIGN_OR_RETURN(packed.bytes,
                        WritePacked(file->descriptor(), graph, packed.settings.Text()));
    return absl::OkStatus();
  };
  GT_RETURN_IF_ERROR(Cancellable([&] {
    return WithOptionsFor(path, options, [&](const Options& joined) {
      return WhileFilesStay(path, joined, [&]() -> absl::Status {
        GT_ASSIGN_OR_RETURN(const GraphRef graph, PrepareGraph(path, joined, packed.settings));
        return Annotate(write(*graph), output);
      });
    });
  }));
  GT_RETURN_IF_ERROR(Annotate(file->Commit(), output));
  return packed;
}

absl::StatusOr<std::vector<std::string>> InputFiles(const Options& options) {
  GT_ASSIGN_OR_RETURN(const auto setup, ReadSetup(options));
  const auto& [catalog, config] = setup;
  std::vector<std::string> files = config->List<std::string>("quantize.calibration");
  for (const std::string& file : WeightFiles(config->String("weights"))) files.push_back(file);
  for (const Plugin& plugin : catalog.plugins())
    files.insert(files.end(), {plugin.manifest_path, plugin.library_path});
  std::erase(files, "");
  return files;
}

}  // namespace geartrain
