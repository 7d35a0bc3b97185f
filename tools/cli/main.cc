// The geartrain command: its options and exit codes.
//
// It uses the library through the C API alone, which api.h wraps. Options are parsed into Flags and
// handed to a subcommand (commands.h). Most subcommands fetch a JSON *report* from the library, and
// print it as tables or, with --json, as it is.
#include <cstdlib>
#include <exception>
#include <iostream>
#include <limits>
#include <map>
#include <new>
#include <string>
#include <string_view>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "geartrain/geartrain.h"
#include "geartrain/kit/status_macros.h"
#include "tools/cli/commands.h"
#include "tools/cli/files.h"
#include "tools/cli/overwrites.h"
#include "tools/cli/text.h"

namespace geartrain::cli {
namespace {

constexpr int kWorkFailed = 1;
constexpr int kWrongCall = 2;

using Command = absl::Status (*)(const Flags&);

CLI::Validator AtLeast(int lowest) {
  return CLI::Range(lowest, std::numeric_limits<int>::max()).description("");
}

// An unset shell variable must not read as "no file".
CLI::Validator NotEmpty() {
  return {[](const std::string& text) { return text.empty() ? "must not be empty" : ""; }, ""};
}

void ParseShapes(const std::vector<std::string>& texts, Flags& flags) {
  for (const std::string& text : texts) {
    const size_t equals = text.rfind('=');
    bool valid = equals != std::string::npos;
    std::vector<int64_t> shape;
    for (std::string_view size : absl::StrSplit(text.substr(equals + 1), 'x')) {
      valid = valid && absl::SimpleAtoi(size, &shape.emplace_back()) && shape.back() >= 0;
    }
    if (!valid) throw CLI::ValidationError("--shape", "'" + text + "' is not like NAME=2x64");
    flags.shapes[text.substr(0, equals)] = shape;
  }
}

void AddProgram(CLI::App& command, Flags& flags) {
  command.add_option("--program", flags.program, "Which program of a file that has several")
      ->type_name("NAME")
      ->check(NotEmpty());
}

void AddModel(CLI::App& command, Flags& flags) {
  command
      .add_option("model", flags.model,
                  "A file from torch.export.save or `geartrain pack`, or IR text")
      ->type_name("FILE")
      ->required();
  AddProgram(command, flags);
}

void AddWeights(CLI::App& command, Flags& flags) {
  CLI::Option* file = command
                          .add_option("--weights", flags.weights_file,
                                      "Use the weights of this safetensors file or folder")
                          ->type_name("PATH")
                          ->check(NotEmpty());
  command
      .add_option("--weights-prefix", flags.weights_prefix,
                  "A prefix to strip from the names in the weights' file")
      ->type_name("TEXT")
      ->needs(file);
}

void AddTrainFlag(CLI::App& command, Flags& flags) {
  command.add_flag("--train", flags.train, "Take the model's training step in its place");
}

void AddPlannedRanks(CLI::App& command, Flags& flags) {
  command
      .add_option("--world-size", flags.world_size,
                  "Plan for a job of this many ranks, without MPI")
      ->type_name("N")
      ->check(AtLeast(1));
  command.add_option("--rank", flags.rank, "The rank to plan for")
      ->type_name("N")
      ->capture_default_str()
      ->check(AtLeast(0));
}

void AddCommonOptions(CLI::App& command, Flags& flags) {
  command.option_defaults()->group("COMMON OPTIONS");
  command.add_option("--device", flags.device, "auto, or a name from `geartrain devices`")
      ->type_name("NAME")
      ->capture_default_str();
  command.add_option("--threads", flags.threads, "Default: the cores that this process may use")
      ->type_name("N")
      ->check(AtLeast(1));
  command.add_option("--config", flags.config_file, "Configuration, as JSON or Protobuf text")
      ->type_name("FILE")
      ->check(NotEmpty());
  command.add_option("--plugin-dir", flags.plugin_dirs, "Also look for plugins here; repeatable")
      ->type_name("DIR")
      ->allow_extra_args(false);
  command.add_option("--disable-pass", flags.disabled_passes, "Leave out a pass; repeatable")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command
      .add_option("--enable-pass", flags.enabled_passes, "Run a pass that is opt-in; repeatable")
      ->type_name("NAME")
      ->allow_extra_args(false);
  command.add_flag("--json", flags.json, "Print the report as JSON");
}

CLI::Option* AddShapes(CLI::App& command, Flags& flags, const std::string& help) {
  return command
      .add_option_function<std::vector<std::string>>(
          "--shape", [&flags](const auto& texts) { ParseShapes(texts, flags); }, help)
      ->type_name("NAME=2x64")
      ->allow_extra_args(false);
}

CLI::Option* AddOutput(CLI::App& command, const std::string& name, std::string& path,
                       const std::string& help) {
  return command.add_option(name, path, help)->type_name("FILE")->check(NotEmpty());
}

void AddInputOptions(CLI::App& command, Flags& flags, bool required) {
  CLI::Option* files =
      command
          .add_option(
              "--inputs", flags.input_files,
              "Tensors under the model's input names: safetensors, .npz or .npy; repeatable")
          ->type_name("FILE")
          ->allow_extra_args(false);
  CLI::Option* random =
      command.add_flag("--random-inputs", "Normal floats, and integers of 0 and 1")
          ->excludes(files);
  command.add_option("--seed", flags.seed, "Seed of the random inputs")
      ->type_name("N")
      ->capture_default_str()
      ->excludes(files);
  AddShapes(command, flags, "Size of a random input, if not the exported one; repeatable")
      ->excludes(files);
  command.callback([=] {
    if (required && files->empty() && random->empty()) {
      throw CLI::RequiredError("--inputs or --random-inputs");
    }
  });
}

void AddRunOptions(CLI::App& command, Flags& flags) {
  AddModel(command, flags);
  AddInputOptions(command, flags, /*required=*/true);
  AddWeights(command, flags);
  command
      .add_option("--outputs", flags.output_file,
                  "Write output_0, output_1, ... and changed inputs here instead of printing a "
                  "summary: .npz or .npy by extension, otherwise safetensors")
      ->type_name("FILE")
      ->check(NotEmpty());
  CLI::Option* verify = command.add_flag(
      "--verify", flags.verify,
      "First compare with the unoptimized model on the reference back end. If they differ, name "
      "the pass or kernel at fault and exit with 1");
  command.add_option("--tolerance", flags.tolerance, "The relative error that --verify allows")
      ->type_name("X")
      ->check(CLI::Range(1e-300, 1e300).description(""))
      ->needs(verify);
  command.footer("Example: geartrain run model.pt2 --inputs in.npz --outputs out.npz");
}

void AddBenchOptions(CLI::App& command, Flags& flags) {
  AddModel(command, flags);
  AddInputOptions(command, flags, /*required=*/false);
  AddTrainFlag(command, flags);
  command.add_option("--warmup", flags.warmup, "Untimed runs at the start")
      ->type_name("N")
      ->capture_default_str()
      ->check(AtLeast(0));
  CLI::Option* seconds =
      command.add_option("--seconds", flags.seconds, "How long to time runs for")
          ->type_name("S")
          ->capture_default_str()
          ->check(CLI::Range(0.0, 86400.0).description(""));
  command.add_option("--runs", flags.runs, "Time exactly this many runs")
      ->type_name("N")
      ->check(AtLeast(1))
      ->excludes(seconds);
  command
      .add_option("--top", flags.top,
                  "Show the N steps that lose the most time; 0 shows all, in order")
      ->type_name("N")
      ->capture_default_str()
      ->check(AtLeast(0));
  AddOutput(
      command, "--trace", flags.trace_file,
      "Write a Chrome trace of three runs, which Perfetto opens. Other ranks than 0 add .rankN");
  command.footer("Inputs are random unless --inputs is given.");
}

void AddValidation(CLI::App& command, Flags& flags) {
  CLI::Option* model = command
                           .add_option("--validate", flags.validation_model,
                                       "An export after eval() whose first result is a loss")
                           ->type_name("MODEL")
                           ->check(NotEmpty());
  CLI::Option* data =
      command.add_option("--validation-data", flags.validation_files, "Its samples; repeatable")
          ->type_name("FILE")
          ->allow_extra_args(false)
          ->needs(model);
  model->needs(data);
  command
      .add_option("--validation-prefix", flags.validation_prefix,
                  "A prefix to strip from the trained weights' names to match its own")
      ->type_name("TEXT")
      ->needs(model);
  command
      .add_option("--validate-every", flags.validate_every,
                  "After every N batches, and at the end. Default: after each epoch")
      ->type_name("N")
      ->check(AtLeast(1))
      ->needs(model);
  AddOutput(command, "--best", flags.best_checkpoint,
            "Keep the checkpoint with the lowest validation loss here")
      ->type_name("DIR")
      ->needs(model);
}

void AddTrainOptions(CLI::App& command, Flags& flags) {
  AddModel(command, flags);
  const auto add_count = [&](const char* name, int& count, const char* help) {
    return command.add_option(name, count, help)->type_name("N")->check(AtLeast(1));
  };
  command
      .add_option("--data", flags.input_files,
                  "All samples, along the first axis and under the model's input names; repeatable")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->required();
  AddOutput(command, "--checkpoint", flags.checkpoint, "Save here at the end, and on Ctrl-C")
      ->type_name("DIR")
      ->required();
  add_count("--save-every", flags.save_every, "Also save after every N batches");
  command.add_flag("--resume", flags.resume, "Go on from the checkpoint, if there is one");
  add_count("--batch-size", flags.batch_size,
            "For each data-parallel rank. Default: the one that the model was exported with");
  CLI::Option* epochs =
      add_count("--epochs", flags.epochs, "Passes over the data")->capture_default_str();
  add_count("--steps", flags.steps, "Stop after N batches in all")->excludes(epochs);
  command.add_option("--seed", flags.training_seed, "Seed of the order of samples, and of dropout")
      ->type_name("N")
      ->check(CLI::Range(int64_t{0}, std::numeric_limits<int64_t>::max()).description(""));
  command.add_flag("--no-shuffle", flags.in_order, "Take the samples in the file's order");
  AddOutput(command, "--log", flags.log_file, "Add a line of JSON for each batch to this file");
  command.add_flag("--trained-only", flags.trained_only, "Save without the frozen weights");
  AddValidation(command, flags);
  AddWeights(command, flags);
  command.callback([&flags] { flags.train = true; });
  command.footer(
      "The configuration names the optimizer. Example: geartrain train loss.pt2 --data "
      "samples.safetensors --config adamw.json --checkpoint run");
}

void AddCheckOptions(CLI::App& command, Flags& flags) {
  AddModel(command, flags);
  AddTrainFlag(command, flags);
  AddPlannedRanks(command, flags);
  command
      .add_option("--inputs", flags.input_files,
                  "Also report what quantize and compute_dtype cost on these tensors; repeatable")
      ->type_name("FILE")
      ->allow_extra_args(false)
      ->excludes("--train");
  command.footer("Exits with 1 if the model cannot run.");
}

void AddInspectOptions(CLI::App& command, Flags& flags) {
  AddModel(command, flags);
  CLI::Option* ir =
      command
          .add_flag("--ir{imported}", flags.ir,
                    "Print the IR as imported, or with --ir=optimized as the device would run it")
          ->check(CLI::IsMember({"imported", "optimized"}));
  CLI::Option* partitions =
      command
          .add_option("--partitions", flags.partitions,
                      "List the nodes of each call of a module class or function; repeatable")
          ->type_name("SOURCE")
          ->allow_extra_args(false)
          ->excludes(ir);
  command
      .add_flag("--enclosing", flags.enclosing,
                "Also match enclosing modules, and part repeated calls")
      ->needs(partitions);
  command
      .add_flag("--gears", flags.gears,
                "Show how the configuration's shape_handling treats each axis, and why")
      ->excludes(ir)
      ->excludes(partitions);
}

void AddOptOptions(CLI::App& command, Flags& flags) {
  AddModel(command, flags);
  AddTrainFlag(command, flags);
  AddPlannedRanks(command, flags);
  command
      .add_option_function<std::string>(
          "--passes", [&flags](const std::string& names) { flags.passes = names; },
          "Run these, in this order, instead of the device's pipeline")
      ->type_name("A,B");
  command.add_option("--print", flags.print, "Which IR to print")
      ->capture_default_str()
      ->check(CLI::IsMember({"both", "after", "each", "none"}));
  AddOutput(command, "--dot", flags.dot_file,
            "Draw the resulting graph for Graphviz, clustered by module");
  AddOutput(command, "--output", flags.output_file,
            "Write the resulting IR with all its constants, so that it loads");
  command.footer("Example: geartrain opt model.pt2 --passes simplify --dot model.dot");
}

void AddPackOptions(CLI::App& command, Flags& flags) {
  AddModel(command, flags);
  AddOutput(command, "--output", flags.output_file, "The packed file, which loads on any device")
      ->required();
  AddWeights(command, flags);
  command.footer("Example: geartrain pack model.pt2 --config int4.json --output model.gt");
}

void AddSearchOptions(CLI::App& command, Flags& flags) {
  constexpr char kGroup[] = "SEARCH OPTIONS";
  CLI::Option* search =
      command
          .add_flag("--search", flags.search, "List the layouts that fit, by estimated step time")
          ->group(kGroup)
          ->needs("--world-size")
          ->excludes("--html", "--profile", "--rank");
  const auto add = [&](const std::string& key, const char* unit, const char* help) {
    const auto keep = [&flags, key](double number) { flags.cluster[key] = number; };
    return command
        .add_option_function<double>("--" + absl::StrReplaceAll(key, {{"_", "-"}}), keep, help)
        ->type_name(unit)
        ->check(CLI::NonNegativeNumber.description(""))
        ->group(kGroup)
        ->needs(search);
  };
  search->needs(add("memory", "BYTES", "Of one rank, as in 80e9"));
  search->needs(add("flops", "RATE", "What one rank reaches on products, per second"));
  search->needs(
      add("host_link_speed", "RATE", "Bytes per second that a rank sends within its host"));
  CLI::Option* network = add("network_speed", "RATE", "The same to other hosts");
  network->needs(add("ranks_per_host", "N", "Default: all")->needs(network));
  add("memory_speed", "RATE", "Bytes per second of one rank. Default: an eighth of --flops");
  add("latency", "SECONDS", "Of one message. Default: 1e-5");
  add("batch_size", "N", "Of all ranks together. Default: the exported one");
}

void AddMemoryOptions(CLI::App& command, Flags& flags) {
  command
      .add_option("model", flags.model, "A model, or a MindSpore profile whose name ends in .pb")
      ->type_name("FILE")
      ->required();
  AddProgram(command, flags);
  AddTrainFlag(command, flags);
  AddPlannedRanks(command, flags);
  AddShapes(command, flags, "Size of an input, if not the exported one or every gear; repeatable");
  command
      .add_option("--top", flags.top,
                  "Show the N largest tensors at the peak, or best layouts; 0 shows all")
      ->type_name("N")
      ->capture_default_str()
      ->check(AtLeast(0));
  AddOutput(command, "--html", flags.html_file, "Write a page with charts, which needs no network");
  AddOutput(command, "--profile", flags.profile_folder,
            "Write MindSpore's memory_usage_<rank>.pb into this folder")
      ->type_name("DIR");
  AddSearchOptions(command, flags);
  command.footer("Nothing is run, no weight is packed, and the device need not be present.");
}

void AddSelftestOptions(CLI::App& command, Flags& flags) {
  command.add_option("--ops", flags.ops, "Only the cases of these ops")->type_name("A,B");
  command.add_option("--share", flags.share, "Only every Nth case, from the Ith on")
      ->type_name("I/N");
  command.footer("Exits with 1 if a case fails, or the device takes none.");
}

void AddPluginsOptions(CLI::App& command, Flags& flags) {
  CLI::Option* include = command.add_flag("--include-dir", flags.include_dir,
                                          "Print the folder of the C API's and the plugin SDK's "
                                          "headers, which is also a Bazel repository");
  command.add_flag("--cmake-dir", flags.cmake_dir, "Print the folder of the CMake package")
      ->excludes(include);
}

struct Subcommand {
  const char* name;
  const char* description;
  void (*add_options)(CLI::App&, Flags&);
  Command run;
};

constexpr Subcommand kSubcommands[] = {
    {"run", "Run a model once", AddRunOptions, Run},
    {"train", "Train a model whose first result is its loss", AddTrainOptions, Train},
    {"pack", "Save a model with its weights as the configuration leaves them", AddPackOptions,
     Pack},
    {"check", "List everything in a model that cannot run", AddCheckOptions, Check},
    {"inspect", "Show a model's inputs, outputs and operators, or its IR", AddInspectOptions,
     Inspect},
    {"opt", "Run passes on a model, and show what each does", AddOptOptions, Optimize},
    {"bench", "Time a model, and each of its steps", AddBenchOptions, Bench},
    {"memory", "Show the memory that a model will need", AddMemoryOptions, Memory},
    {"plugins", "List the plugins that are installed", AddPluginsOptions, ListPlugins},
    {"devices", "List the devices that a model can run on", nullptr, ListDevices},
    {"selftest", "Compare a device with the reference on every op", AddSelftestOptions, Selftest},
};

int Fail(std::string_view message, int exit_code = kWorkFailed) {
  std::cout.flush();
  if (!message.empty()) std::cerr << "geartrain: " << Printable(message) << '\n';
  return exit_code;
}

absl::Status ReadConfig(Flags& flags) {
  if (flags.config_file.empty()) return absl::OkStatus();
  GT_ASSIGN_OR_RETURN(flags.config, ReadFile(flags.config_file));
  if (flags.config.starts_with("\xFF\xFE") || flags.config.starts_with("\xFE\xFF") ||
      (flags.config.size() > 1 && (flags.config[0] == 0) != (flags.config[1] == 0))) {
    return absl::InvalidArgumentError("this looks like UTF-16; save it as UTF-8");
  }
  if (flags.config.find('\0') == std::string::npos) return absl::OkStatus();
  return absl::InvalidArgumentError("a configuration is JSON or Protobuf text, not binary");
}

absl::Status Execute(Command command, Flags& flags) {
  GT_RETURN_IF_ERROR(Annotate(ReadConfig(flags), flags.config_file));
  GT_RETURN_IF_ERROR(RefuseOverwrites(flags));
  return command(flags);
}

int Main(int argc, char** argv) {
  // The command forks no workers, which a started driver would be lost to.
  setenv("GEARTRAIN_AUTO_STARTS_DRIVERS", "1", /*replace=*/0);
  CLI::App app("Runs and trains PyTorch programs, as saved by torch.export.save, without PyTorch.",
               "geartrain");
  app.set_version_flag("--version", std::string("geartrain ") + gt_version());
  app.require_subcommand(0, 1);
  app.footer(
      "`geartrain SUBCOMMAND --help` lists a subcommand's options. GEARTRAIN_LOG sets the log "
      "level, and GEARTRAIN_PLUGIN_PATH adds plugin folders. The exit code is 1 when the work "
      "fails and 2 for a wrong call.");
  Flags flags;
  for (const Subcommand& subcommand : kSubcommands) {
    CLI::App& command = *app.add_subcommand(subcommand.name, subcommand.description);
    command.footer("");
    if (subcommand.add_options != nullptr) subcommand.add_options(command, flags);
    AddCommonOptions(command, flags);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const std::string_view problem = absl::StripPrefix(error.what(), "geartrain: ");
    return Fail(std::string(problem) + "; see --help", kWrongCall);
  }
  for (const Subcommand& subcommand : kSubcommands) {
    if (!app.got_subcommand(subcommand.name)) continue;
    const absl::Status status = Execute(subcommand.run, flags);
    if (!status.ok()) return Fail(status.message());
    return std::cout.flush() ? 0 : Fail("cannot write to standard output");
  }
  std::cerr << app.help();
  return kWrongCall;
}

}  // namespace
}  // namespace geartrain::cli

int main(int argc, char** argv) {
  try {
    return geartrain::cli::Main(argc, argv);
  } catch (const std::bad_alloc&) {
    return geartrain::cli::Fail("out of memory");
  } catch (const std::exception& error) {
    return geartrain::cli::Fail(error.what());
  }
}
