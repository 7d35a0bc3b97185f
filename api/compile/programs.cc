#include "api/compile/programs.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/str_join.h"
#include "api/compile/labels.h"
#include "api/compile/state_dict.h"
#include "api/compile/weight_files.h"
#include "api/records/records.h"
#include "core/base/cancel.h"
#include "core/base/status.h"
#include "geartrain/kit/programs.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

constexpr std::string_view kProgramKey = "program";

// A configuration in which one key of text has another value.
class WithText : public Settings {
 public:
  WithText(const Settings& others, std::string_view key, std::string text)
      : others_(others), key_(key), text_(std::move(text)) {}

  std::optional<Setting> Find(std::string_view key) const override {
    return key == key_ ? Setting{text_} : others_.Find(key);
  }
  std::optional<std::string> FindJson(std::string_view key) const override {
    if (key != key_) return others_.FindJson(key);
    return nlohmann::json(text_).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  }
  std::optional<Setting> FindOption(std::string_view plugin, std::string_view name) const override {
    return others_.FindOption(plugin, name);
  }
  bool IsSet(std::string_view key) const override { return key == key_ || others_.IsSet(key); }

 private:
  const Settings& others_;
  const std::string_view key_;
  const std::string text_;
};

struct Imported {
  Program program;
  std::optional<std::string> name;  // Empty if the front end took none.
  std::vector<std::string> all_names;
};

void RefuseAbsentWeights(Program& program) {
  for (const Node& node : *program.graph) {
    if (!node.Has(GT_TRAIT_STORED) || !node.data().absent()) continue;
    program.refusals.push_back({"weight " + node.String("name"),
                                "it has no values, as on the meta device; export with real "
                                "weights",
                                node.source});
  }
}

// A packed file or IR text holds the seed that its model was imported with.
absl::Status ReplaceSeed(int64_t seed, Graph& graph) {
  for (Node& node : graph) {
    if (node.role() != OpRole::kState || node.String("name") != "training/seed" ||
        node.result_type().bytes() != sizeof(seed))
      continue;
    GT_ASSIGN_OR_RETURN(Block block, AllocateBlock(sizeof(seed)));
    std::memcpy(block.data(), &seed, sizeof(seed));
    SetData(node, Buffer::Own(std::move(block)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Imported> RunImport(const Compiler& compiler, const Environment& environment,
                                   const std::string& path) {
  absl::StatusOr<Program> program;
  LetPluginPoll([&] {
    program = Import(path, compiler.catalog(), environment, compiler.config().Int("max_nodes"));
  });
  if (!program.ok()) {
    // A front end may have named the file already.
    const absl::Status& status = program.status();
    return status.message().starts_with(path + ":") ? status : Annotate(status, path);
  }
  Imported imported = {*std::move(program)};
  if (!compiler.options().plans_only) RefuseAbsentWeights(imported.program);
  Graph& graph = *imported.program.graph;
  if (compiler.config().IsSet("seed"))
    GT_RETURN_IF_ERROR(ReplaceSeed(compiler.config().Int("seed"), graph));
  if (!imported.program.refusals.empty()) {
    const SizeLabels labels(graph);
    for (Refusal& refusal : imported.program.refusals)
      refusal.reason = labels.Reword(refusal.reason);
  }
  absl::StatusOr<std::vector<record::Program>> listed = ReadRecords<record::Program>(graph);
  GT_RETURN_IF_ERROR(Annotate(listed.status(), path));
  graph.metadata().erase(record::Program::kKey);
  if (listed->empty()) listed->push_back({sdk::kDefaultProgram, 1});
  for (const auto& [name, was_imported] : *listed) {
    imported.all_names.push_back(name);
    if (was_imported != 0) imported.name = name;
  }
  return imported;
}

absl::Status CheckChoice(const Imported& imported, const std::string& chosen,
                         const std::string& path) {
  const std::string names = absl::StrJoin(imported.all_names, "', '");
  GT_REQUIRE(imported.name || !chosen.empty(), path, ": this is a package of the programs '", names,
             "'; choose one with `program`, or load them all as a package");
  GT_REQUIRE(chosen.empty() || imported.name == chosen, path, ": there is no program '", chosen,
             "', only '", names, "'");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Program> ImportChosenProgram(const Compiler& compiler,
                                            const Environment& environment,
                                            const std::string& path) {
  // A front end lists the keys of the weights only if they are to be replaced.
  const WithText replacing(compiler.config(), "weights", "borrowed");
  const Environment borrowing = {replacing, environment.backend, environment.device};
  GT_ASSIGN_OR_RETURN(
      Imported imported,
      RunImport(compiler, compiler.options().borrows_weights ? borrowing : environment, path));
  GT_RETURN_IF_ERROR(CheckChoice(imported, compiler.config().String(kProgramKey), path));
  Graph* graph = imported.program.graph.get();
  EraseRecords<record::TensorName>(*graph);
  if (imported.program.refusals.empty())
    GT_RETURN_IF_ERROR(ReplaceWeights(compiler.config(), {graph}));
  return std::move(imported.program);
}

absl::StatusOr<std::vector<NamedProgram>> ImportAllPrograms(const Compiler& compiler,
                                                            const std::string& path) {
  const Config& config = compiler.config();
  GT_REQUIRE(config.String(kProgramKey).empty(),
             "configuration: a package loads all its programs, so it takes no `program`");
  const Environment& given = compiler.target().environment();
  GT_ASSIGN_OR_RETURN(const Imported first, RunImport(compiler, given, path));
  std::vector<NamedProgram> programs;
  std::vector<Graph*> graphs;
  for (const std::string& name : first.all_names) {
    const WithText settings(config, kProgramKey, name);
    const Environment environment = {settings, given.backend, given.device};
    const absl::StatusOr<Imported> imported =
        first.name == name ? first : RunImport(compiler, environment, path);
    GT_RETURN_IF_ERROR(InProgram(imported.status(), name, first.all_names.size()));
    GT_RETURN_IF_ERROR(CheckChoice(*imported, name, path));
    GT_RETURN_IF_ERROR(Annotate(
        InProgram(RefusalError(imported->program.refusals), name, first.all_names.size()), path));
    programs.push_back({name, imported->program});
    graphs.push_back(imported->program.graph.get());
  }
  GT_RETURN_IF_ERROR(ReplaceWeights(config, graphs));
  return programs;
}

absl::Status InProgram(const absl::Status& status, const std::string& name, size_t program_count) {
  return program_count > 1 ? Annotate(status, absl::StrCat("program '", name, "'")) : status;
}

}  // namespace geartrain
