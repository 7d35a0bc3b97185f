#include "core/compile/import.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "core/base/logging.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/ops/ops.h"
#include "core/packed/packed_file.h"
#include "core/plugin/host.h"
#include "core/plugin/library.h"
#include "core/plugin/plugin_ops.h"
#include "core/text/text.h"

namespace geartrain {
namespace {

// Room for the comments ahead of IR text's version line.
constexpr size_t kSniffBytes = size_t{64} << 10;

class ImportContext : public Context {
 public:
  ImportContext(const Environment& environment, const std::string& plugin, Program& program)
      : Context(environment, plugin), program_(program) {}

  void Refuse(const char* what, const char* reason, const Source* source) override {
    program_.refusals.push_back({what, reason, source});
  }

  void Outline(gt_outline_kind kind, const Source* source,
               absl::Span<const char* const> operands) override {
    geartrain::Outline::Entry entry = {kind, SourceValue(source, "name"), source};
    for (const char* name : operands) {
      const auto found = places_.find(name != nullptr ? name : "");
      if (found != places_.end()) entry.operands.push_back(found->second);
    }
    places_[entry.name] = program_.outline.entries.size();
    program_.outline.entries.push_back(std::move(entry));
  }

 private:
  Program& program_;
  absl::flat_hash_map<std::string, size_t> places_;
};

absl::StatusOr<GraphRef> ParseFile(const std::string& path, const GraphSettings& settings) {
  GT_ASSIGN_OR_RETURN(const std::string text, ReadRegularFile(path, SIZE_MAX));
  return ParseGraph(text, settings);
}

absl::StatusOr<Program> RunFrontend(const std::string& path, const Catalog& catalog,
                                    const Environment& environment, const GraphSettings& settings) {
  const std::vector<const Plugin*> frontends = catalog.OfKind(PluginKind::kFrontend);
  if (frontends.empty()) {
    return absl::NotFoundError(
        absl::StrCat("the file is not IR text, and there is no front end to read it in ",
                     absl::StrJoin(catalog.search_path(), ":")));
  }
  GT_ASSIGN_OR_RETURN(const gt_frontend frontend, LoadFrontend(*frontends[0]));
  Program program = {Graph::Create(settings)};
  program.outline.sources = program.graph->sources();
  ImportContext context(environment, frontends[0]->manifest.name, program);
  absl::Status status = CallPlugin(
      context, [&] { return frontend.read(path.c_str(), program.graph.get(), &context); });
  // A full graph makes everything after it fail, and is the one thing worth saying.
  if (!status.ok() || !program.refusals.empty()) GT_RETURN_IF_ERROR(program.graph->CheckRoom());
  if (!status.ok()) return status;
  return program;
}

absl::StatusOr<Program> ReadProgram(const std::string& path, const Catalog& catalog,
                                    const Environment& environment, const GraphSettings& settings) {
  GT_ASSIGN_OR_RETURN(const std::string start, ReadRegularFile(path, kSniffBytes));
  const bool packed = LooksPacked(start);
  if (!packed && !LooksLikeIrText(start)) return RunFrontend(path, catalog, environment, settings);
  GT_ASSIGN_OR_RETURN(GraphRef graph,
                      packed ? ReadPackedGraph(path, settings) : ParseFile(path, settings));
  Outline outline = Outline::Of(*graph);
  return Program{std::move(graph), {}, std::move(outline)};
}

}  // namespace

absl::StatusOr<Program> Import(const std::string& path, const Catalog& catalog,
                               const Environment& environment, size_t max_nodes) {
  const Stopwatch stopwatch;
  const GraphSettings settings = {max_nodes, PluginOpsOf(catalog)};
  GT_ASSIGN_OR_RETURN(Program program, ReadProgram(path, catalog, environment, settings));
  GT_RETURN_IF_ERROR(Annotate(Verify(*program.graph), "the graph is invalid"));
  GT_LOG(INFO, "read ", path, " in ", stopwatch.milliseconds(), " ms: ", program.graph->size(),
         " nodes");
  return program;
}

absl::Status RefusalError(const std::vector<Refusal>& refusals) {
  if (refusals.empty()) return absl::OkStatus();
  // Layers repeat, so each distinct reason shows its first few places.
  constexpr size_t kMaxPlaces = 5;
  std::map<std::string_view, std::map<std::string_view, std::vector<const Source*>>> groups;
  for (const Refusal& refusal : refusals)
    groups[refusal.what][refusal.reason].push_back(refusal.source);
  std::string message = "the model uses what geartrain cannot compute:";
  for (const auto& [what, reasons] : groups) {
    for (const auto& [reason, places] : reasons) {
      absl::StrAppend(&message, "\n  ", what, ": ", reason);
      for (const Source* source : absl::MakeSpan(places).subspan(0, kMaxPlaces)) {
        if (const std::string place = SourceSuffix(source); !place.empty())
          absl::StrAppend(&message, "\n   ", place);
      }
      if (places.size() > kMaxPlaces) {
        absl::StrAppend(&message, "\n    and ", places.size() - kMaxPlaces,
                        " more, which `geartrain check` lists");
      }
    }
  }
  return absl::UnimplementedError(message);
}

}  // namespace geartrain
