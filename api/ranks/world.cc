#include "api/ranks/world.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "absl/strings/str_join.h"
#include "api/ranks/launcher.h"
#include "core/base/logging.h"
#include "core/base/placement.h"
#include "core/base/status.h"
#include "core/base/text.h"
#include "core/plugin/library.h"
#include "nlohmann/json.hpp"

namespace geartrain {
namespace {

constexpr char kEnableKey[] = "enable_mpi";
constexpr char kTimeoutKey[] = "mpi_timeout_seconds";

std::mutex joining;  // Held to change `enabled` or `joined`.
std::atomic<bool> enabled = false;
std::atomic<World*> joined = nullptr;
std::atomic<double> timeout_seconds = 600;
// It has loaded a model with MPI off, so no rank waits for it.
std::atomic<bool> works_alone = false;

// From the moment that the library is loaded, since a rank may fail before its first call.
[[maybe_unused]] const int kExitHook = on_exit(
    [](int status, void*) {
      if (joined == nullptr && (enabled || !works_alone)) EndJobOnExit(status);
    },
    nullptr);

absl::Status CheckKey(std::string_view key) {
  GT_REQUIRE(key == kEnableKey || key == kTimeoutKey, "there is no MPI setting '", key, "'",
             SuggestNearest(key, {kEnableKey, kTimeoutKey}));
  return absl::OkStatus();
}

absl::Status SetTimeout(double seconds) {
  GT_REQUIRE(seconds > 0 && seconds <= 1e9, kTimeoutKey, " must be above 0, and at most 1e9");
  timeout_seconds = seconds;
  return absl::OkStatus();
}

void WarnIfLaunchedWithOthers() {
  const int32_t count = Placement().rank_count;
  if (count == 1 || works_alone.exchange(true)) return;
  GT_LOG_RANK0(WARNING, count,
               " ranks were launched, but enable_mpi is off, so each works on its own");
}

}  // namespace

absl::Status SetMpiSetting(std::string_view key, std::string_view json) {
  GT_RETURN_IF_ERROR(CheckKey(key));
  const auto value = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (key == kTimeoutKey) {
    GT_REQUIRE(value.is_number(), key, " must be a number, not ", json);
    return SetTimeout(value.get<double>());
  }
  GT_REQUIRE(value.is_boolean(), key, " must be true or false, not ", json);
  const std::scoped_lock lock(joining);
  if (joined != nullptr && !value.get<bool>())
    return absl::FailedPreconditionError("enable_mpi cannot change once MPI has started");
  enabled = value.get<bool>();
  return absl::OkStatus();
}

absl::StatusOr<std::string> GetMpiSetting(std::string_view key) {
  GT_RETURN_IF_ERROR(CheckKey(key));
  using Json = nlohmann::json;
  return (key == kEnableKey ? Json(enabled.load()) : Json(timeout_seconds.load())).dump();
}

World* World::Joined() { return joined; }

absl::StatusOr<World*> World::JoinIfEnabled(const Config& config, const Catalog& catalog) {
  if (const auto seconds = config.Optional<double>("mpi_timeout_seconds"))
    GT_RETURN_IF_ERROR(SetTimeout(*seconds));
  const std::optional<bool> enable = config.Optional<bool>("enable_mpi");
  const std::scoped_lock lock(joining);
  if (!enable.value_or(enabled)) {
    if (!enable) WarnIfLaunchedWithOthers();
    return nullptr;
  }
  if (joined == nullptr) {
    const absl::StatusOr<World*> world = Join(catalog);
    GT_RETURN_IF_ERROR(Annotate(world.status(), kEnableKey));
    joined = *world;
    enabled = true;
  }
  return joined.load();
}

absl::StatusOr<World*> World::Join(const Catalog& catalog) {
  const std::vector<const Plugin*> plugins = catalog.OfKind(PluginKind::kTransport);
  if (plugins.empty()) {
    return absl::NotFoundError("there is no transport in " +
                               absl::StrJoin(catalog.search_path(), ":"));
  }
  std::vector<std::string> reasons;
  for (const Plugin* plugin : plugins) {
    absl::StatusOr<World*> world = JoinThrough(*plugin);
    if (!absl::IsNotFound(world.status())) return world;
    if (std::ranges::count(reasons, world.status().message()) == 0)
      reasons.emplace_back(world.status().message());
  }
  return absl::NotFoundError(absl::StrJoin(reasons, "\n"));
}

absl::StatusOr<World*> World::JoinThrough(const Plugin& plugin) {
  GT_ASSIGN_OR_RETURN(const gt_transport transport, LoadTransport(plugin));
  std::unique_ptr<World> world(new World(transport));
  const int32_t launched = Placement().rank_count;
  int32_t owned = 0;
  GT_RETURN_IF_ERROR(WatchNeighboursDuring([&] {
    return AdoptStatus(transport.join(timeout_seconds, &world->rank_, &world->rank_count_, &owned));
  }));
  if (world->rank_count_ == 1 && launched > 1) {
    return absl::FailedPreconditionError(absl::StrCat(
        launched,
        " ranks were launched, but MPI sees one; start them with the mpiexec of the MPI "
        "library that is in use"));
  }
  world->process_ = getpid();
  if (owned != 0)
    on_exit([](int status, void* self) { static_cast<World*>(self)->Leave(status); }, world.get());
  world->Open({world->everyone(), GT_ALL_GATHER});
  world->Open({world->everyone(), GT_ALL_SUM});
  world->FindNeighbours();
  return world.release();
}

void World::FindNeighbours() {
  std::array<char, 256> name = {};
  gethostname(name.data(), name.size() - 1);
  cpu_set_t cores;
  CPU_ZERO(&cores);
  sched_getaffinity(0, sizeof(cores), &cores);
  const std::string host = absl::StrCat(name.data(), "\n");
  const std::string mine = host + std::string(reinterpret_cast<char*>(&cores), sizeof(cores));
  const std::vector<std::string> all = Exchange(everyone(), mine);
  const auto is_local = [&](const std::string& other) { return other.starts_with(host); };
  SetPlacement({sizeof(gt_placement), rank_, rank_count_,
                static_cast<int32_t>(std::count_if(all.begin(), all.begin() + rank_, is_local)),
                static_cast<int32_t>(std::ranges::count_if(all, is_local)),
                static_cast<int32_t>(std::ranges::count(all, mine))});
  GT_LOG(INFO, "this is process ", process_, " on ", name.data());
}

// The launcher ends the job when a rank goes without leaving, unless it is Slurm's.
void World::Leave(int exit_status) {
  if (getpid() != process_) return;  // A forked child.
  if (exit_status == 0 && turn_.try_lock()) {
    std::fflush(nullptr);
    return transport_.leave();
  }
  if (rank_count_ == 1) return;
  GT_LOG(ERROR, "rank ", rank_, " exits with status ", exit_status, ", which ends the job");
  if (std::getenv("SLURM_STEP_ID") != nullptr) transport_.abort();
}

void World::EndJobIfFailed(gt_status* status) const {
  if (status != nullptr) EndJob(AdoptStatus(status));
}

void World::EndJob(const absl::Status& failure) const {
  GT_LOG(ERROR, failure.message(), "; ending the job");
  std::fflush(nullptr);
  transport_.abort();
  std::_Exit(1);
}

void World::Open(Channel channel) {
  const auto [slot, is_new] = channels_.try_emplace(channel);
  if (is_new)
    EndJobIfFailed(transport_.open(channel.group.size, channel.group.stride, &slot->second));
}

void* World::Start(Channel channel, gt_dtype dtype, const void* operand, void* result,
                   size_t count) {
  void* request = nullptr;
  EndJobIfFailed(transport_.start(channels_.at(channel), channel.kind, dtype, operand, result,
                                  count, &request));
  return request;
}

void World::Wait(void* request) { EndJobIfFailed(transport_.wait(request, timeout_seconds)); }

absl::Status World::CheckCanTransfer() const {
  GT_REQUIRE(transport_.transfer != nullptr, "this layout sends messages between ranks, which '",
             transport_.name, "' cannot; build it from the current sources");
  return absl::OkStatus();
}

void* World::Transfer(Group group, absl::Span<const gt_message> messages) {
  void* request = nullptr;
  EndJobIfFailed(transport_.transfer(channels_.at({group, kTransfers}), messages.data(),
                                     messages.size(), &request));
  return request;
}

void World::Spread(Group group, int32_t from, void* data, size_t bytes) {
  const bool sends = group.MemberOf(rank_) == from;
  std::vector<gt_message> messages;
  for (int32_t member = 0; member < group.size; ++member) {
    if (sends != (member == from)) messages.push_back({member, 0, sends ? 0 : 1, data, bytes});
  }
  Wait(Transfer(group, messages));
}

absl::Status World::OpenLink(Accelerator& device, Group group) {
  const gt_accelerator& table = device.table();
  const std::string& name = device.identity().name;
  GT_REQUIRE(table.token_bytes > 0, "device '", name, "' cannot run collectives");
  Open({group});
  const auto known = links_.find({name, group});
  if (std::ranges::count(Exchange(group, known != links_.end() ? "open" : ""), "") == 0)
    return absl::OkStatus();
  // Making a token starts a server that waits for all members, so only the first makes one.
  std::string token;
  absl::Status made;
  if (group.MemberOf(rank_) == 0) {
    token.resize(table.token_bytes);
    made = AdoptStatus(table.link_token(device.device(), token.data()));
  }
  const std::vector<std::string> tokens = Exchange(group, made.ok() ? token : "");
  GT_RETURN_IF_ERROR(Annotate(made, name));
  GT_REQUIRE(!tokens[0].empty(), "another rank cannot link its device");
  EndJobIfFailed(table.link_open(device.device(), tokens[0].data(), group.MemberOf(rank_),
                                 group.size, &links_[{name, group}]));
  return absl::OkStatus();
}

gt_status* World::Start(Accelerator& device, void* queue, Channel channel, gt_dtype dtype,
                        const void* operand, void* result, size_t count) {
  return device.table().start(queue, links_.at({device.identity().name, channel.group}),
                              channel.kind, dtype, operand, result, count, timeout_seconds);
}

std::vector<std::string> World::Exchange(Group group, std::string_view mine) {
  const int64_t size = std::ssize(mine);
  std::vector<int64_t> sizes(group.size);
  Run({group}, GT_I64, &size, sizes.data(), 1);
  std::string padded(mine);
  padded.resize(std::ranges::max(sizes) + 1);
  std::string all(padded.size() * group.size, '\0');
  Run({group}, GT_U8, padded.data(), all.data(), padded.size());
  std::vector<std::string> each;
  each.reserve(sizes.size());
  for (const int64_t length : sizes)
    each.push_back(all.substr(each.size() * padded.size(), length));
  return each;
}

// The other ranks add zeros.
std::string World::Broadcast(int32_t from, std::string_view bytes) {
  const Channel sum = {everyone(), GT_ALL_SUM};
  const int64_t mine = rank_ == from ? std::ssize(bytes) : 0;
  int64_t size = 0;
  Run(sum, GT_I64, &mine, &size, 1);
  std::vector<int64_t> words(size / sizeof(int64_t) + 1);
  std::vector<int64_t> sums(words.size());
  std::copy_n(bytes.data(), mine, reinterpret_cast<char*>(words.data()));
  Run(sum, GT_I64, words.data(), sums.data(), words.size());
  return {reinterpret_cast<const char*>(sums.data()), static_cast<size_t>(size)};
}

}  // namespace geartrain
