// The roll call, with mailboxes in place of MPI, and the watchdog.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "plugins/mpi_transport/roll_call.h"
#include "plugins/mpi_transport/watchdog.h"

namespace geartrain::mpi {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int kRanks = 3;

struct Letter {
  int from;
  int tag;
  std::vector<int64_t> contents;
};

int calling_rank = 0;
std::array<std::deque<Letter>, kRanks> mailboxes;

Library MailboxLibrary() {
  Library mpi;
  mpi.Isend = [](const void* data, int count, MPI_Datatype, int to, int tag, MPI_Comm,
                 MPI_Request*) {
    const auto* first = static_cast<const int64_t*>(data);
    mailboxes[to].push_back({calling_rank, tag, {first, first + count}});
    return MPI_SUCCESS;
  };
  mpi.Request_free = [](MPI_Request*) { return MPI_SUCCESS; };
  mpi.Iprobe = [](int, int, MPI_Comm, int* found, MPI_Status* status) {
    *found = mailboxes[calling_rank].empty() ? 0 : 1;
    if (*found == 0) return MPI_SUCCESS;
    status->MPI_SOURCE = mailboxes[calling_rank].front().from;
    status->MPI_TAG = mailboxes[calling_rank].front().tag;
    return MPI_SUCCESS;
  };
  mpi.Recv = [](void* data, int, MPI_Datatype, int, int, MPI_Comm, MPI_Status*) {
    std::ranges::copy(mailboxes[calling_rank].front().contents, static_cast<int64_t*>(data));
    mailboxes[calling_rank].pop_front();
    return MPI_SUCCESS;
  };
  return mpi;
}

// Rank 0 has asked the others about their one channel.
class RollCallTest : public ::testing::Test {
 protected:
  RollCallTest() {
    mailboxes = {};
    for (std::deque<Channel>& channels : channels_) {
      channels.emplace_back();
      calls_.emplace_back(mpi_, MPI_COMM_NULL, kRanks, channels);
    }
    channel().members = {1, 2};
    On(0).Ask(channel());
  }

  RollCall& On(int rank) { return calls_[calling_rank = rank]; }
  Channel& channel(int rank = 0) { return channels_[rank][0]; }

 private:
  const Library mpi_ = MailboxLibrary();
  std::array<std::deque<Channel>, kRanks> channels_;
  std::deque<RollCall> calls_;
};

TEST_F(RollCallTest, NamesOnlyWhoHasNotAnsweredInTime) {
  On(1).Listen(/*leaving=*/false);
  On(0).Listen(/*leaving=*/false);
  EXPECT_THAT(On(0).FindSilent(channel(), {}), ElementsAre(2));
  EXPECT_THAT(On(0).FindSilent(channel(), std::chrono::hours(1)), IsEmpty());
  EXPECT_FALSE(On(0).HasAllAnswers());
  On(2).Listen(/*leaving=*/false);
  On(0).Listen(/*leaving=*/false);
  EXPECT_THAT(On(0).FindSilent(channel(), {}), IsEmpty());
  EXPECT_TRUE(On(0).HasAllAnswers());
}

TEST_F(RollCallTest, DoesNotAskAgainWhoOwesAnAnswer) {
  On(0).Ask(channel());
  EXPECT_EQ(mailboxes[1].size(), 1U);
}

TEST_F(RollCallTest, NamesARankThatLeavesOnlyIfItNeverStartedTheCollective) {
  channel(2).started = 4;
  On(1).Listen(/*leaving=*/false);
  On(2).Listen(/*leaving=*/true);
  On(0).Listen(/*leaving=*/false);
  EXPECT_EQ(On(0).FindDeparted(channel(), 5), 2);
  EXPECT_EQ(On(0).FindDeparted(channel(), 4), std::nullopt);
}

// What is printed when a child process is killed after it has started a watchdog.
std::string PrintedAtDeath(bool stops_watchdog) {
  std::array<int, 2> ends = {};
  EXPECT_EQ(pipe(ends.data()), 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDERR_FILENO);
    StartWatchdog(7, 8);
    if (stops_watchdog) StopWatchdog();
    raise(SIGKILL);
  }
  close(ends[1]);
  std::string printed;
  for (char c = 0; read(ends[0], &c, 1) == 1;) printed += c;
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return printed;
}

TEST(Watchdog, NamesARankThatIsKilled) {
  EXPECT_THAT(PrintedAtDeath(/*stops_watchdog=*/false), ::testing::HasSubstr("rank 7 died"));
}

TEST(Watchdog, SaysNothingOnceItIsStopped) {
  EXPECT_EQ(PrintedAtDeath(/*stops_watchdog=*/true), "");
}

}  // namespace
}  // namespace geartrain::mpi
