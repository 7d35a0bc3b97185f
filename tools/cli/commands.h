// The subcommands. Each prints its report to standard output.
#ifndef TOOLS_CLI_COMMANDS_H_
#define TOOLS_CLI_COMMANDS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace geartrain::cli {

// The command line. main.cc describes each field and says which commands take it.
struct Flags {
  std::string model;
  std::string program;
  std::string device = "auto";
  int threads = 0;
  std::string config_file;
  std::string config;  // Its text, since a pipe can be read only once.
  std::vector<std::string> plugin_dirs;
  std::vector<std::string> disabled_passes;
  std::vector<std::string> enabled_passes;
  std::string weights_file;
  std::string weights_prefix;
  bool train = false;
  bool json = false;
  int world_size = 0;
  int rank = 0;

  std::vector<std::string> input_files;
  uint64_t seed = 0;
  std::map<std::string, std::vector<int64_t>> shapes;
  std::string output_file;
  bool verify = false;
  double tolerance = 0;

  int warmup = 3;
  int runs = 0;
  double seconds = 1;
  int top = 15;
  std::string trace_file;

  std::string ir;
  std::vector<std::string> partitions;
  bool enclosing = false;
  bool gears = false;
  bool include_dir = false;
  bool cmake_dir = false;

  std::optional<std::string> passes;
  std::string print = "both";
  std::string dot_file;
  std::string ops;
  std::string share;

  std::string html_file;
  std::string profile_folder;
  bool search = false;
  std::map<std::string, double> cluster;

  int batch_size = 0;
  int epochs = 1;
  int steps = 0;
  std::optional<int64_t> training_seed;
  bool in_order = false;
  std::string checkpoint;
  int save_every = 0;
  bool resume = false;
  std::string log_file;
  bool trained_only = false;
  std::string validation_model;
  std::string validation_prefix;
  std::vector<std::string> validation_files;
  int validate_every = 0;
  std::string best_checkpoint;
};

absl::Status Run(const Flags& flags);
absl::Status Bench(const Flags& flags);
absl::Status Train(const Flags& flags);
absl::Status Pack(const Flags& flags);
absl::Status Check(const Flags& flags);
absl::Status Inspect(const Flags& flags);
absl::Status Optimize(const Flags& flags);
absl::Status Memory(const Flags& flags);
absl::Status Search(const Flags& flags);
absl::Status Selftest(const Flags& flags);
absl::Status ListPlugins(const Flags& flags);
absl::Status ListDevices(const Flags& flags);

}  // namespace geartrain::cli

#endif  // TOOLS_CLI_COMMANDS_H_
