#include "api/model/agreement.h"

#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "absl/crc/crc32c.h"
#include "api/ranks/collectives.h"
#include "api/ranks/description.h"
#include "core/base/status.h"

namespace geartrain {
namespace {

// All ranks open a channel together, also those whose stage has no use for it.
std::set<Channel> OfAllRanks(World& world, const std::set<Channel>& mine) {
  const std::vector<Channel> list(mine.begin(), mine.end());
  std::set<Channel> all;
  for (const std::string& bytes : world.Exchange(
           world.everyone(),
           {reinterpret_cast<const char*>(list.data()), list.size() * sizeof(Channel)})) {
    for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Channel)) {
      Channel channel;
      std::memcpy(&channel, bytes.data() + offset, sizeof(channel));
      all.insert(channel);
    }
  }
  return all;
}

}  // namespace

absl::Status CompareImports(Team& everyone, const Config& config, const Graph& graph) {
  GT_RETURN_IF_ERROR(everyone.Compare("configuration", DescribeConfig(config)));
  GT_ASSIGN_OR_RETURN(const Lines weights, DescribeWeights(graph));
  GT_RETURN_IF_ERROR(everyone.Compare("weights", weights));
  return everyone.Compare("graphs", DescribeNodes(graph));
}

absl::Status OpenChannels(Team& everyone, const Compiler& compiler, const Graph& graph,
                          const std::vector<StateSpec>& specs) {
  const Device& device = compiler.target().device();
  Lines lines = DescribeCollectives(graph);
  lines.push_back("on the back end " +
                  (device.accelerator() != nullptr ? device.backend() : "of the host"));
  std::set<Group> groups;
  std::set<Channel> channels = {{compiler.team()->group()}};
  for (const Node& node : graph) {
    if (!node.Has(GT_TRAIT_COLLECTIVE)) continue;
    channels.insert(ChannelOf(node));
    if (device.accelerator() != nullptr) groups.insert(ChannelOf(node).group);
  }
  for (const StateSpec& spec : specs) {
    std::string& line = lines.emplace_back("state " + spec.name);
    for (const Cut& cut : spec.cuts) {
      channels.insert({cut.group});
      absl::StrAppend(&line, ", cut among ", cut.group.size, " ranks ", cut.group.stride, " apart");
    }
  }
  GT_RETURN_IF_ERROR(everyone.Compare("collectives", lines, compiler.stages().stride));
  absl::Status can_open;
  for (const Channel channel : OfAllRanks(everyone.world(), channels)) {
    if (channel.kind == kTransfers) can_open = everyone.world().CheckCanTransfer();
    everyone.world().Open(channel);
  }
  GT_RETURN_IF_ERROR(everyone.Meet("opening channels", can_open));
  for (const Group group : groups) {
    GT_RETURN_IF_ERROR(
        everyone.Meet("linking devices", everyone.world().OpenLink(*device.accelerator(), group)));
  }
  return absl::OkStatus();
}

absl::Status CompareReplicas(Team& everyone, const std::vector<StateSpec>& specs,
                             const State& state) {
  // By name, which all stages of a pipeline agree on.
  std::map<std::string_view, size_t> places;
  for (const StateSpec& spec : specs) places[spec.name];
  std::vector<int32_t> mine;
  for (auto& [name, place] : places) {
    place = mine.size();
    mine.push_back(0);
  }
  for (size_t i = 0; i < state.blocks.size(); ++i) {
    GT_ASSIGN_OR_RETURN(const Block block, OnHost(state.blocks[i]));
    const std::string_view bytes(reinterpret_cast<const char*>(block.data()), block.size);
    mine[places.at(specs[i].name)] =
        static_cast<int32_t>(static_cast<uint32_t>(absl::ComputeCrc32c(bytes)));
  }
  const int32_t count = everyone.group().size;
  std::vector<int32_t> all(mine.size() * count);
  GT_RETURN_IF_ERROR(everyone.Meet("comparing the state"));
  everyone.world().Run({everyone.group()}, GT_I32, mine.data(), all.data(), mine.size());
  absl::Status status;
  for (size_t i = 0; i < state.blocks.size() && status.ok(); ++i) {
    const int32_t rank = everyone.world().rank();
    int32_t first = 0;  // That holds this rank's piece.
    for (const Cut& cut : specs[i].cuts) first += cut.group.MemberOf(rank) * cut.group.stride;
    if (const std::optional<Holder>& holder = specs[i].holder)
      first += holder->first * holder->stages.stride;
    const size_t place = places.at(specs[i].name);
    if (first >= count || all[first * mine.size() + place] == mine[place]) continue;
    status = absl::FailedPreconditionError(
        absl::StrCat("its values of '", specs[i].name, "' differ from those of rank ", first));
  }
  return everyone.Meet("comparing the state", status);
}

}  // namespace geartrain
