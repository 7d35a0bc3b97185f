// geartrain.h: memory profiles, and the search for a layout.
#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_replace.h"
#include "api/c_api/boundary.h"
#include "api/c_api/json.h"
#include "api/compile/source_files.h"
#include "api/layouts/search.h"
#include "api/memory/mindspore.h"
#include "api/model/analysis.h"
#include "core/base/reserve.h"
#include "core/base/status.h"
#include "core/base/text.h"

struct gt_memory_profile {
  geartrain::MemoryProfile profile;
};

namespace geartrain {
namespace {

constexpr int kFormatVersion = 1;
// Protobuf reads no more.
constexpr size_t kMaxProfileBytes = INT32_MAX;

constexpr std::string_view kPage =
#include "api/c_api/memory_page.inc"
    ;

Json PeakJson(const PlanProfile& plan, const std::vector<uint64_t>& live) {
  const size_t step = plan.PeakStep();
  std::map<std::string, uint64_t> categories;
  if (plan.weights.empty()) categories["weights"] = plan.weights_bytes;
  for (const ProfileWeight& weight : plan.weights) categories[weight.category] += weight.bytes;
  const std::vector<size_t> tensors = plan.LiveAt(step);
  for (const size_t place : tensors)
    categories[plan.tensors[place].category] += plan.tensors[place].bytes;
  return {{"step", step}, {"bytes", live[step]}, {"categories", categories}, {"tensors", tensors}};
}

Json PlanJson(const PlanProfile& plan) {
  const auto or_null = [](std::optional<uint64_t> number) {
    return number ? Json(*number) : Json();
  };
  const std::vector<uint64_t> live = plan.LiveBytes();
  Json steps = Json::array();
  for (const ProfileStep& step : plan.steps) {
    steps.push_back({{"op", step.op},
                     {"name", step.name},
                     {"module", step.module},
                     {"live_bytes", live[steps.size()]}});
  }
  Json tensors = Json::array();
  for (const ProfileTensor& tensor : plan.tensors) {
    tensors.push_back({{"name", tensor.name},
                       {"module", tensor.module},
                       {"shape", tensor.shape},
                       {"category", tensor.category},
                       {"bytes", tensor.bytes},
                       {"offset", or_null(tensor.offset)},
                       {"first", tensor.first},
                       {"last", tensor.last}});
  }
  Json weights = Json::array();
  for (const ProfileWeight& weight : plan.weights) {
    weights.push_back({{"name", weight.name},
                       {"module", weight.module},
                       {"category", weight.category},
                       {"bytes", weight.bytes}});
  }
  return {{"label", plan.label},
          {"weights_bytes", plan.weights_bytes},
          {"arena_bytes", or_null(plan.arena_bytes)},
          {"lower_bound_bytes", plan.lower_bound_bytes},
          {"results_bytes", plan.results_bytes()},
          {"total_bytes", plan.total_bytes()},
          {"uncounted_tensors", plan.uncounted_tensors},
          {"bytes_sent", plan.bytes_sent},
          {"fp_start", plan.fp_start},
          {"bp_end", plan.bp_end},
          {"peak", PeakJson(plan, live)},
          {"steps", std::move(steps)},
          {"tensors", std::move(tensors)},
          {"weights", std::move(weights)}};
}

std::string ProfileJson(const MemoryProfile& profile) {
  Json plans = Json::array();
  for (const PlanProfile& plan : profile.plans) plans.push_back(PlanJson(plan));
  return Dump({{"format_version", kFormatVersion},
               {"device", profile.device},
               {"rank", profile.rank},
               {"rank_count", profile.rank_count},
               {"capacity_bytes", profile.capacity},
               {"plans", std::move(plans)}});
}

// Without a '<', no name can end the element that holds the data.
std::string ProfilePage(const MemoryProfile& profile) {
  const std::string data = absl::StrReplaceAll(ProfileJson(profile), {{"<", "\\u003c"}});
  return absl::StrReplaceAll(kPage, {{"PROFILE_JSON", data}});
}

absl::StatusOr<std::map<std::string, Shape>> ReadShapes(const char* text) {
  std::map<std::string, Shape> shapes;
  if (text == nullptr) return shapes;
  constexpr int kMaxDepth = 2;
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= kMaxDepth; };
  const Json object = Json::parse(text, shallow, /*allow_exceptions=*/false);
  GT_REQUIRE(object.is_object(), "the shapes must be a JSON object");
  for (const auto& [name, sizes] : object.items()) {
    const auto is_size = [](const Json& size) {
      return size.is_number_unsigned() && size.get<uint64_t>() <= kMaxBytes;
    };
    GT_REQUIRE(sizes.is_array() && std::all_of(sizes.begin(), sizes.end(), is_size),
               "the shape of '", name, "' must be a list of sizes");
    Shape& shape = shapes[name];
    for (const Json& size : sizes) shape.push_back(size.get<int64_t>());
  }
  return shapes;
}

absl::StatusOr<Cluster> ReadCluster(const char* text) {
  constexpr double kFlopsPerByte = 8;
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth <= 1; };
  const Json object = Json::parse(text, shallow, /*allow_exceptions=*/false);
  GT_REQUIRE(object.is_object(), "the cluster must be a JSON object");
  const std::vector<std::string> keys = {"memory",          "flops",         "memory_speed",
                                         "host_link_speed", "network_speed", "latency",
                                         "batch_size",      "ranks_per_host"};
  for (const auto& [key, value] : object.items()) {
    GT_REQUIRE(std::ranges::count(keys, key) > 0, "a cluster has no '", key, "'",
               SuggestNearest(key, keys));
    const bool counts = key == "batch_size" || key == "ranks_per_host";
    GT_REQUIRE(counts ? value.is_number_unsigned() && value <= INT32_MAX : value.is_number(), key,
               counts ? " must be a count" : " must be a number");
  }
  const double flops = object.value("flops", 0.0);
  const double link_speed = object.value("host_link_speed", 0.0);
  GT_REQUIRE(object.contains("network_speed") == object.contains("ranks_per_host"),
             "network_speed and ranks_per_host go together");
  return Cluster{.ranks_per_host = object.value("ranks_per_host", 0),
                 .batch_size = object.value("batch_size", 0),
                 .memory = object.value("memory", 0.0),
                 .flops = flops,
                 .memory_speed = object.value("memory_speed", flops / kFlopsPerByte),
                 .host_link_speed = link_speed,
                 .network_speed = object.value("network_speed", link_speed),
                 .latency = object.value("latency", 1e-5)};
}

Json EstimatesJson(const std::vector<Estimate>& estimates) {
  Json list = Json::array();
  for (const Estimate& estimate : estimates) {
    const Layout& layout = estimate.layout;
    list.push_back({{"config",
                     {{"pp_size", layout.pp_size},
                      {"microbatches", layout.microbatches},
                      {"cp_size", layout.cp_size},
                      {"tp_size", layout.tp_size},
                      {"ep_size", layout.ep_size},
                      {"fsdp_degree", layout.fsdp_degree}}},
                    {"data_ranks", estimate.data_ranks},
                    {"estimated_seconds", estimate.seconds()},
                    {"estimated_idle_seconds", estimate.idle_seconds},
                    {"estimated_communication_seconds", estimate.communication_seconds},
                    {"estimated_bytes", static_cast<uint64_t>(std::min(estimate.bytes, 1e19))}});
  }
  return list;
}

}  // namespace

extern "C" {

GT_EXPORT gt_status* gt_layouts_search(const char* path, const gt_options* options,
                                       const char* shapes, const char* cluster, char** json) {
  return GiveText(json, [&]() -> Text {
    GT_REQUIRE(path != nullptr && cluster != nullptr, "the path or the cluster is null");
    GT_ASSIGN_OR_RETURN(const auto chosen, ReadShapes(shapes));
    GT_ASSIGN_OR_RETURN(Cluster described, ReadCluster(cluster));
    const MemoryReserve reserve;
    absl::StatusOr<SearchResult> found;
    GT_RETURN_IF_ERROR(WorkOnFile(path, options, [&](const Options& read) -> absl::Status {
      GT_REQUIRE(read.planned_rank == 0, "a search is for all ranks");
      described.ranks = read.planned_rank_count;
      return (found = SearchLayouts(path, read, chosen, described)).status();
    }));
    return Dump({{"format_version", 1},
                 {"rank_count", described.ranks},
                 {"batch_size", found->batch_size},
                 {"layouts", EstimatesJson(found->fitting)},
                 {"too_large", EstimatesJson(found->too_large)},
                 {"obstacles", found->obstacles}});
  });
}

GT_EXPORT gt_status* gt_memory_plan(const char* path, const gt_options* options, const char* shapes,
                                    gt_memory_profile** profile) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(path != nullptr && profile != nullptr,
               "the path or the pointer that receives the profile is null");
    GT_ASSIGN_OR_RETURN(const auto chosen, ReadShapes(shapes));
    const MemoryReserve reserve;
    absl::StatusOr<MemoryProfile> planned;
    GT_RETURN_IF_ERROR(WorkOnFile(path, options, [&](const Options& read) {
      return (planned = PlanMemory(path, read, chosen)).status();
    }));
    *profile = new gt_memory_profile{*std::move(planned)};
    return absl::OkStatus();
  });
}

GT_EXPORT gt_status* gt_memory_read(const char* path, gt_memory_profile** profile) {
  return Guarded([&]() -> absl::Status {
    GT_REQUIRE(path != nullptr && profile != nullptr,
               "the path or the pointer that receives the profile is null");
    absl::StatusOr<std::string> bytes;
    GT_RETURN_IF_ERROR(WhileFilesStay(path, /*weights=*/"", [&] {
      bytes = ReadRegularFile(path, kMaxProfileBytes);
      return absl::OkStatus();
    }));
    absl::StatusOr<MemoryProfile> read = bytes.ok() ? ReadMindSporeProfile(*bytes) : bytes.status();
    GT_RETURN_IF_ERROR(Annotate(read.status(), path));
    *profile = new gt_memory_profile{*std::move(read)};
    return absl::OkStatus();
  });
}

GT_EXPORT void gt_memory_free(gt_memory_profile* profile) { delete profile; }

GT_EXPORT gt_status* gt_memory_write(const gt_memory_profile* profile, gt_memory_format format,
                                     char** bytes, size_t* size) {
  const auto write = [&]() -> Text {
    GT_REQUIRE(profile != nullptr && size != nullptr,
               "the profile or the pointer that receives the size is null");
    if (format == GT_MEMORY_JSON) return ProfileJson(profile->profile);
    if (format == GT_MEMORY_HTML) return ProfilePage(profile->profile);
    GT_REQUIRE(format == GT_MEMORY_MINDSPORE, "there is no format ", format);
    return WriteMindSporeProfile(profile->profile);
  };
  return GiveText(bytes, write, size);
}

}  // extern "C"
}  // namespace geartrain
