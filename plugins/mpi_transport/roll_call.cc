#include "roll_call.h"

#include <algorithm>

namespace geartrain::mpi {
namespace {

constexpr int kQuestion = 1;
constexpr int kAnswer = 2;

}  // namespace

void RollCall::Send(const Message& message, int to, int tag) {
  MPI_Request request = MPI_REQUEST_NULL;
  if (mpi_.Isend(message.data(), kFieldCount, MPI_INT64_T, to, tag, communicator_, &request) ==
      MPI_SUCCESS) {
    mpi_.Request_free(&request);
  }
}

void RollCall::Ask(const Channel& channel) {
  for (const int member : channel.members) {
    Peer& peer = peers_[member];
    if (peer.asked) continue;
    peer.asked = Clock::now();
    peer.question = {channel.number};
    Send(peer.question, member, kQuestion);
  }
}

void RollCall::Listen(bool leaving) {
  int found = 0;
  MPI_Status from{};
  while (mpi_.Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator_, &found, &from) == MPI_SUCCESS &&
         found != 0) {
    Message message = {};
    mpi_.Recv(message.data(), kFieldCount, MPI_INT64_T, from.MPI_SOURCE, from.MPI_TAG,
              communicator_, MPI_STATUS_IGNORE);
    Peer& peer = peers_[from.MPI_SOURCE];
    if (from.MPI_TAG == kAnswer) {
      peer.asked.reset();
      peer.their_answer = message;
      continue;
    }
    const auto number = static_cast<size_t>(message[kChannel]);
    const int64_t started = number < channels_.size() ? channels_[number].started : 0;
    peer.our_answer = {message[kChannel], started, leaving ? 1 : 0};
    Send(peer.our_answer, from.MPI_SOURCE, kAnswer);
  }
}

std::optional<int> RollCall::FindDeparted(const Channel& channel, int64_t started) const {
  for (const int member : channel.members) {
    const Message& answer = peers_[member].their_answer;
    if (answer[kLeaving] != 0 && answer[kChannel] == channel.number && answer[kStarted] < started)
      return member;
  }
  return std::nullopt;
}

std::vector<int> RollCall::FindSilent(const Channel& channel, Clock::duration patience) const {
  std::vector<int> silent;
  for (const int member : channel.members) {
    const std::optional<Clock::time_point>& asked = peers_[member].asked;
    if (asked && Clock::now() - *asked >= patience) silent.push_back(member);
  }
  return silent;
}

bool RollCall::HasAllAnswers() const {
  return std::none_of(peers_.begin(), peers_.end(),
                      [](const Peer& peer) { return peer.asked.has_value(); });
}

}  // namespace geartrain::mpi
