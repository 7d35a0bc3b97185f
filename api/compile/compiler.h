// The way from a file to a plan, for one set of options. It reads the configuration, finds this
// process's place among the ranks, and tells the core's compiler what follows from both.
#ifndef API_COMPILE_COMPILER_H_
#define API_COMPILE_COMPILER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "api/config/config.h"
#include "api/ranks/meetings.h"
#include "api/ranks/team.h"
#include "core/compile/import.h"
#include "core/compile/lowering.h"
#include "core/compile/pipeline.h"
#include "core/compile/target.h"
#include "core/plugin/catalog.h"

namespace geartrain {

struct Options {
  std::string device = "auto";
  int32_t threads = 0;
  std::string config;
  std::string config_overrides;
  std::vector<std::string> plugin_dirs;
  std::function<void(size_t done, size_t total)> progress;
  // Whether the caller trains, where that is not for the configuration to say.
  std::optional<bool> training;
  // Whether the model is to run, and so takes its ranks from the job rather than from these.
  bool runs = false;
  int32_t planned_rank_count = 0;
  int32_t planned_rank = 0;
  // Whether only memory is planned, for which weights need no values.
  bool plans_only = false;
  // Whether another model will lend the weights.
  bool borrows_weights = false;
  // Whether it lends pieces, which all ranks join in each call.
  bool gathers_weights = false;
  // Of the pipeline that lends them.
  int32_t lender_stages = 1;
};

// The plugins that the options lead to, and the configuration as they and the library read it.
absl::StatusOr<std::pair<Catalog, std::unique_ptr<Config>>> ReadSetup(const Options& options);

// Loads no plugin until a method needs it. Not thread-safe, and must outlive the plans made with
// it.
class Compiler {
 public:
  static absl::StatusOr<std::unique_ptr<Compiler>> Create(const Options& options);

  const Options& options() const { return options_; }
  const Config& config() const { return *config_; }
  const Catalog& catalog() const { return catalog_; }
  // The ranks that run each call together. Null if this one is alone, or only plans.
  Team* team() const { return team_.get(); }
  // How many those are, also where it only plans.
  int32_t team_size() const;
  // This rank and its counterparts in the other stages of a pipeline.
  Group stages() const;
  CallMeetings* meetings() const { return meetings_.get(); }

  // Front ends learn the back end's name if this comes first. The methods below Import need it.
  absl::Status OpenDevice(IfAbsent if_absent = IfAbsent::kFail);
  absl::StatusOr<Program> Import(const std::string& path) const;

  Target& target() const { return *target_; }
  const PlanOptions& plan_options() const { return plan_options_; }
  absl::StatusOr<Pipeline> ChoosePasses() const;
  // Those that Prepare chose.
  const Pipeline& pipeline() const { return pipeline_; }
  const PassObserver& observer() const { return observer_; }
  void set_observer(PassObserver observer) { observer_ = std::move(observer); }
  // Runs the stages that see symbolic sizes, up to that of the gears.
  absl::Status Prepare(Graph& graph);
  absl::Status RunGearPasses(Graph& graph);
  // Runs the other stages on a prepared graph, which then has fixed shapes.
  absl::Status Optimize(Graph& graph, const Bindings& bindings);

 private:
  Compiler(Options options, Catalog catalog, std::unique_ptr<Config> config)
      : options_(std::move(options)), catalog_(std::move(catalog)), config_(std::move(config)) {}

  absl::Status PlaceAmongRanks();
  CallRules ChooseCallRules() const;
  PlanOptions ChoosePlanOptions() const;
  absl::Status CheckWorkIsShared(const Graph& graph) const;

  Options options_;
  Catalog catalog_;
  std::unique_ptr<Config> config_;
  Environment environment_ = {*config_};
  std::unique_ptr<Team> team_;
  std::unique_ptr<CallMeetings> meetings_;
  PlanOptions plan_options_;
  std::unique_ptr<Target> target_;
  Pipeline pipeline_;
  int64_t collective_count_ = 0;
  PassObserver observer_;
};

}  // namespace geartrain

#endif  // API_COMPILE_COMPILER_H_
