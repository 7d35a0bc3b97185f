// Finds out whom a collective waits for, which MPI does not tell. A rank that has waited for a
// while asks the others, and each answers whenever it waits too. So the silent ones hold up the
// job.
#ifndef PLUGINS_MPI_TRANSPORT_ROLL_CALL_H_
#define PLUGINS_MPI_TRANSPORT_ROLL_CALL_H_

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "library.h"

namespace geartrain::mpi {

using Clock = std::chrono::steady_clock;

struct Channel {
  int64_t number = 0;  // The same on all ranks.
  MPI_Comm communicator = {};
  int own = 0;               // This rank's place in it.
  std::vector<int> members;  // The ranks of the others.
  int64_t started = 0;
  int running = 0;
};

// Not thread-safe.
class RollCall {
 public:
  RollCall(const Library& mpi, MPI_Comm communicator, int rank_count,
           const std::deque<Channel>& channels)
      : mpi_(mpi), communicator_(communicator), channels_(channels), peers_(rank_count) {}

  // Asks those members who owe no answer.
  void Ask(const Channel& channel);
  // Answers questions, and takes in answers.
  void Listen(bool leaving);

  // A member that is leaving without having started this many collectives.
  std::optional<int> FindDeparted(const Channel& channel, int64_t started) const;
  // The members who have owed an answer for this long.
  std::vector<int> FindSilent(const Channel& channel, Clock::duration patience) const;
  bool HasAllAnswers() const;

 private:
  enum Field : uint8_t { kChannel, kStarted, kLeaving, kFieldCount };
  using Message = std::array<int64_t, kFieldCount>;

  // A message stays in place until the reply to it, which shows that it was sent.
  struct Peer {
    std::optional<Clock::time_point> asked;
    Message question = {};
    Message our_answer = {};
    Message their_answer = {};
  };

  void Send(const Message& message, int to, int tag);

  const Library& mpi_;
  MPI_Comm communicator_;
  const std::deque<Channel>& channels_;
  std::vector<Peer> peers_;
};

}  // namespace geartrain::mpi

#endif  // PLUGINS_MPI_TRANSPORT_ROLL_CALL_H_
