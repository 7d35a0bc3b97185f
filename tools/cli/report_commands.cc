// The commands that describe a file or the installation.
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/api.h"
#include "tools/cli/commands.h"
#include "tools/cli/text.h"
#include "tools/cli/verification.h"

namespace geartrain::cli {
namespace {

void PrintUnsupported(const Json& unsupported) {
  if (unsupported.empty()) return;
  PrintLine("\nUnsupported");
  for (const Json& item : unsupported) {
    PrintLine(absl::StrCat("  ", Field(item, "what"), ": ", Field(item, "reason")));
    for (const auto& [key, label] :
         {std::pair{"name", "node    "}, {"module", "module  "}, {"line", "source  "}}) {
      if (!Field(item, key).empty()) PrintLine(absl::StrCat("    ", label, Field(item, key)));
    }
  }
}

void PrintCheck(const std::string& path, const Json& report) {
  PrintLine(path + (report.at("ok").get<bool>() ? " can run." : " cannot run."));
  PrintUnsupported(report.at("unsupported"));
  PrintTable("On the slow fallback back end", "llll",
             Columns(report.at("fallback"), {"op", "name", "module", "line"}));
  if (report.contains("accuracy")) PrintAccuracy(report.at("accuracy"));
}

std::vector<Row> TensorRows(const Json& tensors) {
  std::vector<Row> rows;
  for (const Json& tensor : tensors) {
    std::string notes;
    if (tensor.contains("example") && tensor.at("example") != tensor.at("shape")) {
      absl::StrAppend(&notes, "exported at [", Joined(tensor.at("example")), "]  ");
    }
    if (tensor.value("mutated", false)) notes += "changed by the model";
    rows.push_back({NameText(tensor), TypeText(tensor), notes});
  }
  return rows;
}

std::vector<Row> CountRows(const Json& counts) {
  std::vector<std::pair<int64_t, std::string>> ranked;
  for (const auto& [name, count] : counts.items()) ranked.emplace_back(-count.get<int64_t>(), name);
  std::ranges::sort(ranked);
  std::vector<Row> rows;
  rows.reserve(ranked.size());
  for (const auto& [negated, name] : ranked) rows.push_back({absl::StrCat(-negated), name});
  return rows;
}

void PrintInspection(const std::string& path, const Json& report) {
  const std::string producer = Field(report, "producer");
  PrintLine(absl::StrCat(path, producer.empty() ? "" : ", written by ", producer));
  PrintLine(absl::StrCat(Field(report, "nodes"), " nodes, ", report.at("weights").size(),
                         " weights (", FormatBytes(report.at("weights_bytes")), ")"));
  PrintTable("Inputs", "lll", TensorRows(report.at("inputs")));
  PrintTable("Outputs", "lll", TensorRows(report.at("outputs")));
  std::vector<Row> ranges;
  for (const Json& symbol : report.at("symbols")) {
    const std::string max = Field(symbol, "max");
    const bool labelled = symbol.contains("label");
    ranges.push_back({Field(symbol, labelled ? "label" : "name"),
                      Field(symbol, "min") + (max.empty() ? " or more" : " to " + max),
                      labelled ? Field(symbol, "name") + " in the IR" : ""});
  }
  PrintTable("Dynamic sizes", "lll", ranges);
  PrintTable("Operators in the file", "rl", CountRows(report.at("source_ops")));
  PrintTable("Ops after import", "rl", CountRows(report.at("ops")));
  PrintUnsupported(report.at("unsupported"));
}

absl::Status PrintIr(const Flags& flags) {
  const char* passes = flags.ir == "optimized" ? nullptr : "";
  GT_ASSIGN_OR_RETURN(const std::string ir, FetchText(flags, [&](auto* options, char** text) {
                        return gt_optimize(flags.model.c_str(), options, passes, text);
                      }));
  flags.json ? PrintJson({{"ir", ir}}) : PrintLine(absl::StripTrailingAsciiWhitespace(ir));
  return absl::OkStatus();
}

absl::Status PrintPartitions(const Flags& flags) {
  std::vector<const char*> sources;
  sources.reserve(flags.partitions.size());
  for (const std::string& source : flags.partitions) sources.push_back(source.c_str());
  GT_ASSIGN_OR_RETURN(const Json report, FetchReport(flags, [&](auto* options, char** text) {
                        return gt_partitions(flags.model.c_str(), options, sources.data(),
                                             sources.size(),
                                             flags.enclosing ? GT_PARTITIONS_ENCLOSING : 0, text);
                      }));
  if (flags.json) {
    PrintJson(report);
    return absl::OkStatus();
  }
  for (const std::string& source : flags.partitions) {
    const Json partitions = report.at("partitions").value(source, Json::array());
    PrintLine(absl::StrCat(source, ": ", partitions.size(),
                           partitions.size() == 1 ? " partition" : " partitions"));
    for (const Json& partition : partitions) {
      PrintLine("  nodes    " + Joined(partition.at("nodes")));
      PrintLine("  inputs   " + Joined(partition.at("input_nodes")));
      PrintLine("  outputs  " + Joined(partition.at("output_nodes")));
      PrintLine("  params   " + Joined(partition.at("params")) + "\n");
    }
  }
  return absl::OkStatus();
}

void PrintGears(const Json& report) {
  std::vector<Row> rows = {{"input", "axis", "size", "gears", "verdict"}};
  for (const Json& axis : report.at("axes")) {
    rows.push_back({Field(axis, "input"), Field(axis, "axis"), Field(axis, "labelled_size"),
                    Joined(axis.at("gears")),
                    axis.at("pads").get<bool>()
                        ? "padded, with the exact answer"
                        : "compiled for each size: " + Field(axis, "reason")});
  }
  const Json& batch = report.at("batch");
  if (batch.is_null()) {
    PrintLine("No rule finds a batch.");
  } else if (!batch.at("splits").get<bool>()) {
    PrintLine("The batch is never split: " + Field(batch, "reason"));
  } else if (batch.at("fixed_size").is_null()) {
    PrintLine("The rows are independent, so a batch above the top gear is split.");
  } else {
    PrintLine("The rows are independent, so any batch is served in pieces of " +
              Field(batch, "fixed_size") + ".");
  }
  if (rows.size() > 1) PrintTable("Dynamic axes", "lrlll", rows);
}

void PrintPlugins(const Json& report) {
  PrintLine("Search path");
  for (const Json& folder : report.at("search_path")) PrintLine("  " + Plain(folder));
  Json usable, unusable;
  for (const Json& plugin : report.at("plugins")) {
    (plugin.at("error").is_null() ? usable : unusable).push_back(plugin);
  }
  PrintTable("Plugins", "llll", Columns(usable, {"name", "kind", "version", "description"}));
  std::vector<Row> options;
  for (const Json& plugin : usable) {
    for (const Json& option : plugin.at("options")) {
      options.push_back({Field(plugin, "name") + "." + Field(option, "name"), Field(option, "type"),
                         option.at("default").dump(), Field(option, "description")});
    }
  }
  PrintTable("Options, for plugin_options in the configuration", "llll", options);
  std::vector<Row> keys;
  for (const Json& plugin : report.at("plugins")) {
    for (const Json& key : plugin.at("keys"))
      keys.push_back({Field(key, "name"), Field(plugin, "name"), Field(key, "description")});
  }
  PrintTable("Keys of the configuration, and the plugins that own them", "lll", keys);
  PrintTable("Unusable", "ll", Columns(unusable, {"name", "error"}));
}

absl::Status PrintFolder(const Flags& flags, const char* key, const char* relative) {
  Dl_info library;
  if (dladdr(gt_version(), &library) == 0) return absl::NotFoundError("cannot find libgeartrain");
  const std::string folder =
      std::filesystem::canonical(library.dli_fname).parent_path().parent_path() / relative;
  flags.json ? PrintJson({{key, folder}}) : PrintLine(folder);
  return absl::OkStatus();
}

void PrintDevices(const Json& report) {
  PrintLine("Default device: " + Field(report, "default"));
  PrintTable("Devices", "ll", Columns(report.at("devices"), {"name", "description"}));
  PrintTable("Unavailable", "ll", Columns(report.at("unavailable"), {"backend", "reason"}));
}

}  // namespace

absl::Status Check(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(Json report, FetchReport(flags, [&](auto* options, char** text) {
                        return gt_check(flags.model.c_str(), options, text);
                      }));
  if (report.at("ok").get<bool>() && !flags.input_files.empty()) {
    GT_ASSIGN_OR_RETURN(report["accuracy"], MeasureAccuracy(flags));
  }
  flags.json ? PrintJson(report) : PrintCheck(flags.model, report);
  // The report is the message.
  return report.at("ok").get<bool>() ? absl::OkStatus() : absl::UnimplementedError("");
}

absl::Status Inspect(const Flags& flags) {
  if (!flags.ir.empty()) return PrintIr(flags);
  if (!flags.partitions.empty()) return PrintPartitions(flags);
  GT_ASSIGN_OR_RETURN(const Json report, FetchReport(flags, [&](auto* options, char** text) {
                        return (flags.gears ? gt_inspect_gears : gt_inspect)(flags.model.c_str(),
                                                                             options, text);
                      }));
  if (flags.json) {
    PrintJson(report);
  } else {
    flags.gears ? PrintGears(report) : PrintInspection(flags.model, report);
  }
  return absl::OkStatus();
}

absl::Status ListPlugins(const Flags& flags) {
  if (flags.include_dir) return PrintFolder(flags, "include_dir", "include");
  if (flags.cmake_dir) return PrintFolder(flags, "cmake_dir", "lib/cmake/geartrain");
  GT_ASSIGN_OR_RETURN(const Json report, FetchReport(flags, gt_plugins));
  flags.json ? PrintJson(report) : PrintPlugins(report);
  return absl::OkStatus();
}

absl::Status ListDevices(const Flags& flags) {
  GT_ASSIGN_OR_RETURN(const Json report, FetchReport(flags, gt_devices));
  flags.json ? PrintJson(report) : PrintDevices(report);
  return absl::OkStatus();
}

}  // namespace geartrain::cli
