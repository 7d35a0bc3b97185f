#include "api/layouts/search.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "core/base/cancel.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

constexpr int64_t kMostTensorRanks = 8;
constexpr int64_t kMostStages = 64;
constexpr int64_t kMostMicrobatches = 256;
// Of the computation beside it, what can hide an exchange between hosts. Within a host, the cores
// that compute also copy.
constexpr double kHidingShare = 0.8;
// A gathered weight and its gradient, and as much again in flight.
constexpr double kWholeWeightsAtOnce = 4;

std::vector<int64_t> Divisors(int64_t number, int64_t most = INT64_MAX) {
  std::vector<int64_t> divisors;
  for (int64_t divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

double Sent(const Probe& probe, const char* op) {
  const auto found = probe.sent.find(op);
  return found != probe.sent.end() ? found->second : 0;
}

// What each member of a ring sends, as a share of the whole.
double RingShare(double members) { return (members - 1) / members; }

struct Probes {
  std::map<int64_t, Probe> by_tp_size;
  // Each with two ranks, where the model allows it.
  std::optional<Probe> stages;
  std::optional<Probe> context;
  std::optional<Probe> experts;
  bool has_microbatches = false;
};

class Estimator {
 public:
  Estimator(const Probes& probes, const Cluster& cluster, const Layout& layout)
      : probes_(probes),
        cluster_(cluster),
        one_(probes.by_tp_size.at(1)),
        own_(probes.by_tp_size.at(layout.tp_size)),
        stages_(static_cast<double>(layout.pp_size)),
        microbatches_(static_cast<double>(layout.microbatches)),
        context_(static_cast<double>(layout.cp_size)),
        tensor_(static_cast<double>(layout.tp_size)),
        experts_(static_cast<double>(layout.ep_size)),
        shards_(static_cast<double>(layout.fsdp_degree)),
        estimate_{layout, cluster.ranks / (layout.pp_size * layout.cp_size * layout.tp_size)},
        data_(static_cast<double>(estimate_.data_ranks)),
        load_(static_cast<double>(cluster.batch_size) / static_cast<double>(one_.rows) /
              (data_ * context_ * stages_)) {}

  Estimate Run() && {
    // A stage's weights are read twice and its gradients added to, for each microbatch.
    const double weight_traffic = (2 * own_.weights + own_.gradients);
    const double passes =
        load_ * Seconds({own_.passes.flops, std::max(own_.passes.bytes - weight_traffic, 0.0)}) +
        Seconds(
            {0, (microbatches_ * weight_traffic + (microbatches_ - 1) * own_.gradients) * Held(1)});
    estimate_.compute_seconds = passes + Seconds(own_.update) * Held(shards_);
    const double exchanges = ExchangeOfActivations();
    estimate_.idle_seconds = (passes + exchanges) * (stages_ - 1) / microbatches_;
    estimate_.communication_seconds = exchanges + ExchangeOfWeights(passes / microbatches_);
    estimate_.bytes = Memory();
    return estimate_;
  }

 private:
  double Seconds(Work work) const {
    return work.flops / cluster_.flops + work.bytes / cluster_.memory_speed;
  }

  bool CrossesHosts(double span) const {
    return span > static_cast<double>(cluster_.ranks_per_host);
  }

  // For a group that reaches over `span` consecutive ranks.
  double Travel(double bytes, double messages, double span) const {
    return bytes / (CrossesHosts(span) ? cluster_.network_speed : cluster_.host_link_speed) +
           messages * cluster_.latency;
  }

  double ShareOfExperts() const {
    if (!probes_.experts) return 0;
    return std::min(1.0, 2 * (one_.weights - probes_.experts->weights) / own_.weights);
  }

  // The share of the probe's weights that a rank holds, if so many shard them.
  double Held(double shards) const {
    return ((1 - ShareOfExperts()) / shards + ShareOfExperts() / std::max(shards, experts_)) /
           stages_;
  }

  double ExchangeOfActivations() const {
    const double rounds = microbatches_ / stages_;
    double sent = 0;
    for (const auto& [op, bytes] : own_.sent) sent += bytes;
    double seconds = Travel(load_ * sent, rounds * own_.collectives * std::log2(tensor_), tensor_);
    if (context_ > 1 && probes_.context) {
      const double keys =
          Sent(*probes_.context, "all_gather") + Sent(*probes_.context, "reduce_scatter");
      seconds += Travel(2 * keys * (context_ - 1) * load_ / tensor_,
                        rounds * probes_.context->collectives, tensor_ * context_);
    }
    if (experts_ > 1 && probes_.experts) {
      seconds += Travel(2 * Sent(*probes_.experts, "all_to_all") * RingShare(experts_) * load_,
                        rounds * probes_.experts->collectives, tensor_ * context_ * experts_);
    }
    if (stages_ > 1 && probes_.stages) {
      // A stage in the middle sends both ways.
      seconds +=
          Travel(Sent(*probes_.stages, "send") * load_ * stages_ * (stages_ > 2 ? 2 : 1) / tensor_,
                 2 * microbatches_, static_cast<double>(cluster_.ranks));
    }
    return seconds;
  }

  double ExchangeOfWeights(double seconds_beside) const {
    const double gathers = stages_ * microbatches_ > 1 ? 1 : 2;
    const double stride = tensor_ * context_;
    const double gradients = own_.gradients * Held(1);
    const auto hidden = [&](double bytes, double members, double span) {
      const double seconds = Travel(bytes, 2 * std::log2(members), span);
      if (!CrossesHosts(span)) return seconds;
      const double hides = std::min(seconds, kHidingShare * seconds_beside);
      seconds_beside -= hides / kHidingShare;
      return seconds - hides;
    };
    double seconds = hidden((gathers * own_.weights * Held(1) + gradients) * RingShare(shards_),
                            shards_, stride * shards_);
    seconds += hidden(2 * gradients * RingShare(context_), context_, stride);
    const double replicas = data_ / shards_;
    return seconds + hidden(2 * own_.gradients * Held(shards_) * RingShare(replicas), replicas,
                            stride * data_);
  }

  double Memory() const {
    double bytes = (own_.weights + own_.optimizer_state + own_.gradients) * Held(shards_);
    if (shards_ > 1) {
      bytes += stages_ * microbatches_ > 1 ? (own_.weights + own_.gradients) * Held(1)
                                           : kWholeWeightsAtOnce * own_.largest_weight;
    }
    double activations = own_.activations;
    if (probes_.experts)
      activations +=
          std::max(probes_.experts->activations - one_.activations, 0.0) * (experts_ - 1);
    return bytes + activations * load_ * std::min(stages_, microbatches_) / microbatches_;
  }

  const Probes& probes_;
  const Cluster& cluster_;
  const Probe& one_;
  const Probe& own_;
  double stages_;
  double microbatches_;
  double context_;
  double tensor_;
  double experts_;
  double shards_;
  Estimate estimate_;
  double data_;
  double load_;  // This rank's share of the work, as a multiple of the probe's.
};

// Leaves fsdp_degree and microbatches open.
std::vector<Layout> ListMeshes(const Probes& probes, const Cluster& cluster) {
  const Probe& one = probes.by_tp_size.at(1);
  std::vector<Layout> meshes;
  for (const auto& [tensor, probe] : probes.by_tp_size) {
    for (const int64_t stages : Divisors(cluster.ranks / tensor, probes.stages ? kMostStages : 1)) {
      const int64_t rest = cluster.ranks / (tensor * stages);
      for (const int64_t context : Divisors(rest, probes.context ? one.length : 1)) {
        if (cluster.batch_size % (rest / context) != 0 ||
            (context > 1 && one.length % (2 * context) != 0))
          continue;
        for (const int64_t experts : Divisors(rest / context, probes.experts ? one.experts : 1)) {
          if (one.experts % experts == 0) meshes.push_back({stages, 1, context, tensor, experts});
        }
      }
    }
  }
  return meshes;
}

absl::Status CheckCluster(const Cluster& cluster) {
  constexpr int64_t kMostRanks = 1 << 20;
  GT_REQUIRE(cluster.ranks > 0 && cluster.ranks <= kMostRanks,
             "a search needs a world size from 1 to ", kMostRanks);
  GT_REQUIRE(cluster.batch_size >= 0 && cluster.ranks_per_host >= 0 && cluster.latency >= 0,
             "batch_size, ranks_per_host and latency cannot be negative");
  for (const auto& [name, number] : {std::pair("memory", cluster.memory),
                                     {"flops", cluster.flops},
                                     {"memory_speed", cluster.memory_speed},
                                     {"host_link_speed", cluster.host_link_speed},
                                     {"network_speed", cluster.network_speed}})
    GT_REQUIRE(number > 0 && std::isfinite(number), name, " must be a number above 0");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SearchResult> SearchLayouts(const std::string& path, const Options& options,
                                           const std::map<std::string, Shape>& shapes,
                                           const Cluster& given) {
  GT_RETURN_IF_ERROR(CheckCluster(given));
  GT_ASSIGN_OR_RETURN(const auto setup, ReadSetup(options));
  const Config& config = *setup.second;
  GT_REQUIRE(config.has_optimizer(), "a search needs a configuration with an optimizer");
  for (const char* key :
       {"pp_size", "microbatches", "cp_size", "tp_size", "ep_size", "fsdp_degree", "fsdp_modules"})
    GT_REQUIRE(!config.IsSet(key), "the search chooses the layout; leave out ", key);

  SearchResult result;
  Probes probes;
  GT_ASSIGN_OR_RETURN(const Probe one, RunProbe(path, options, shapes, {}));
  probes.by_tp_size[1] = one;
  Cluster cluster = given;
  if (cluster.ranks_per_host == 0) cluster.ranks_per_host = cluster.ranks;
  if (cluster.batch_size == 0) cluster.batch_size = one.rows;
  result.batch_size = cluster.batch_size;

  const auto probe = [&](const Layout& layout) -> std::optional<Probe> {
    absl::StatusOr<Probe> found = RunProbe(path, options, shapes, layout);
    if (found.ok()) return *std::move(found);
    result.obstacles.emplace_back(found.status().message());
    return std::nullopt;
  };
  for (const int64_t size : Divisors(cluster.ranks, kMostTensorRanks)) {
    if (const auto found = size > 1 ? probe({.tp_size = size}) : std::nullopt)
      probes.by_tp_size[size] = *found;
  }
  // One row cannot show whether rows mix, so then it is left to the trainer to refuse.
  probes.has_microbatches = one.rows == 1 || probe({.microbatches = Divisors(one.rows)[1]});
  if (cluster.ranks > 1) {
    probes.stages = probe({.pp_size = 2});
    if (one.length > 0) probes.context = probe({.cp_size = 2});
    if (one.experts > 0) probes.experts = probe({.ep_size = 2});
  }

  for (Layout layout : ListMeshes(probes, cluster)) {
    GT_RETURN_IF_ERROR(Poll());
    const int64_t data = cluster.ranks / (layout.pp_size * layout.cp_size * layout.tp_size);
    for (const int64_t degree : Divisors(data, config.Flag("fsdp_enabled") ? data : 1)) {
      if (degree % layout.ep_size != 0 && layout.ep_size % degree != 0) continue;
      layout.fsdp_degree = degree;
      // Only the best number of microbatches is listed.
      std::optional<Estimate> best;
      const auto rank = [&](const Estimate& estimate) {
        return std::pair(std::max(estimate.bytes, cluster.memory), estimate.seconds());
      };
      for (const int64_t count :
           Divisors(cluster.batch_size / data, probes.has_microbatches ? kMostMicrobatches : 1)) {
        layout.microbatches = count;
        const Estimate estimate = Estimator(probes, cluster, layout).Run();
        if (!best || rank(estimate) < rank(*best)) best = estimate;
      }
      if (best)
        (best->bytes <= cluster.memory ? result.fitting : result.too_large).push_back(*best);
    }
  }
  std::ranges::stable_sort(result.fitting, {}, &Estimate::seconds);
  std::ranges::stable_sort(result.too_large, {}, &Estimate::bytes);
  return result;
}

}  // namespace geartrain
