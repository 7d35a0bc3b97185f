// geartrain.h: what the authors of passes and back ends use.
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "api/c_api/boundary.h"
#include "api/c_api/json.h"
#include "api/model/analysis.h"
#include "api/selftest/selftest.h"
#include "core/base/status.h"
#include "core/text/text.h"

namespace geartrain {
namespace {

constexpr size_t kMaxPrintedElements = 256;

Text OptimizeReport(const char* path, const Options& options, const char* passes, uint32_t flags) {
  const auto print = [&](const Graph& graph, Json& place) -> absl::Status {
    GT_ASSIGN_OR_RETURN(place, PrintGraph(graph, kMaxPrintedElements));
    return absl::OkStatus();
  };
  Json report = {{"before", nullptr}, {"passes", Json::array()}};
  const auto observe = [&](const PassRun& run) {
    Json& entry = report["passes"].emplace_back(Json{{"name", run.pass.name},
                                                     {"stage", StageName(run.pass.stage)},
                                                     {"seconds", run.seconds},
                                                     {"changed", run.changed},
                                                     {"nodes_before", run.nodes_before},
                                                     {"nodes_after", run.graph.size()}});
    return run.changed && (flags & GT_OPTIMIZE_EACH_PASS) != 0 ? print(run.graph, entry["ir"])
                                                               : absl::OkStatus();
  };
  GT_ASSIGN_OR_RETURN(
      const GraphRef graph,
      RunChosenPasses(
          path, options, passes,
          [&](const Graph& imported) { return print(imported, report["before"]); }, observe));
  GT_ASSIGN_OR_RETURN(
      const std::string after,
      PrintGraph(*graph,
                 (flags & GT_OPTIMIZE_ALL_CONSTANTS) != 0 ? SIZE_MAX : kMaxPrintedElements));
  report["after"] = after;
  if ((flags & GT_OPTIMIZE_DOT) != 0) report["dot"] = DrawGraph(*graph);
  return Dump(report);
}

Text PartitionsReport(const Outline& outline, const char* const* sources, size_t count,
                      uint32_t flags) {
  std::vector<std::string> wanted;
  for (size_t i = 0; i < count; ++i) {
    GT_REQUIRE(sources != nullptr && sources[i] != nullptr, "a source is null");
    wanted.emplace_back(sources[i]);
  }
  const auto names = [&](const std::vector<size_t>& places) {
    Json list = Json::array();
    for (const size_t place : places) list.push_back(outline.entries[place].name);
    return list;
  };
  Json partitions = Json::object();
  std::set<size_t> members;
  for (const auto& [source, groups] :
       outline.Partitions(wanted, {.enclosing = (flags & GT_PARTITIONS_ENCLOSING) != 0})) {
    for (const sdk::source_matcher::Group& group : groups) {
      partitions[source].push_back({{"nodes", names(group.nodes)},
                                    {"input_nodes", names(group.inputs)},
                                    {"output_nodes", names(group.outputs)},
                                    {"params", names(group.params)}});
      members.insert(group.nodes.begin(), group.nodes.end());
    }
  }
  Json nodes = Json::array();
  for (const size_t place : members) {
    const Outline::Entry& entry = outline.entries[place];
    nodes.emplace_back(WithSource({{"target", SourceValue(entry.source, "target")}},
                                  entry.source))["name"] = entry.name;
  }
  return Dump({{"partitions", std::move(partitions)}, {"nodes", std::move(nodes)}});
}

std::string SelftestReport(const selftest::Summary& summary) {
  selftest::Tally total;
  Json ops = Json::array();
  for (const auto& [op, tally] : summary.ops) {
    ops.push_back({{"op", op},
                   {"passed", tally.passed},
                   {"failed", tally.failed},
                   {"declined", tally.declined}});
    total = {total.passed + tally.passed, total.failed + tally.failed,
             total.declined + tally.declined};
  }
  Json failures = Json::array();
  for (const selftest::Failure& failure : summary.failures) {
    failures.push_back({{"op", failure.op}, {"problem", failure.problem}, {"ir", failure.ir}});
  }
  return Dump({{"device", summary.device},
               {"description", summary.description},
               {"passed", total.passed},
               {"failed", total.failed},
               {"declined", total.declined},
               {"ops", std::move(ops)},
               {"failures", std::move(failures)}});
}

}  // namespace

extern "C" {

GT_EXPORT gt_status* gt_optimize(const char* path, const gt_options* options, const char* passes,
                                 char** text) {
  return ReportOnFile(path, options, text, [&](const Options& read) -> Text {
    GT_ASSIGN_OR_RETURN(
        const GraphRef graph,
        RunChosenPasses(
            path, read, passes, [](const Graph&) { return absl::OkStatus(); }, nullptr));
    return PrintGraph(*graph, kMaxPrintedElements);
  });
}

GT_EXPORT gt_status* gt_optimize_report(const char* path, const gt_options* options,
                                        const char* passes, uint32_t flags, char** json) {
  return ReportOnFile(path, options, json, [&](const Options& read) {
    return OptimizeReport(path, read, passes, flags);
  });
}

GT_EXPORT gt_status* gt_model_partitions(const gt_model* model, const char* const* sources,
                                         size_t source_count, uint32_t flags, char** json) {
  return ReportOnModel(model, json, [&](Model& loaded) {
    return PartitionsReport(loaded.outline(), sources, source_count, flags);
  });
}

GT_EXPORT gt_status* gt_partitions(const char* path, const gt_options* options,
                                   const char* const* sources, size_t source_count, uint32_t flags,
                                   char** json) {
  return ReportOnFile(path, options, json, [&](const Options& read) -> Text {
    GT_ASSIGN_OR_RETURN(const Program program, ImportOnly(path, read));
    return PartitionsReport(program.outline, sources, source_count, flags);
  });
}

GT_EXPORT gt_status* gt_selftest(const gt_options* options, const char* ops, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_ASSIGN_OR_RETURN(const Options read, ReadOptions(options));
    GT_ASSIGN_OR_RETURN(const selftest::Summary summary,
                        selftest::Run(read, ops != nullptr ? ops : ""));
    return SelftestReport(summary);
  });
}

}  // extern "C"
}  // namespace geartrain
