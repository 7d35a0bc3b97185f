#include "api/ranks/launcher.h"

#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <optional>
#include <string>
#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "core/base/logging.h"
#include "core/base/placement.h"

namespace geartrain {
namespace {

using namespace std::chrono_literals;

constexpr auto kWatchPeriod = 500ms;
// The launcher may still be starting ranks, so one is gone only if it is missed this often.
constexpr int kMissesOfAGoneRank = 6;

// The process that started this host's ranks, and the socket over which a rank speaks PMI to it.
struct Launcher {
  static std::optional<Launcher> Find() {
    const char* descriptor = std::getenv("PMI_FD");
    Launcher launcher;
    ucred peer = {};
    socklen_t size = sizeof(peer);
    // Slurm sets the first of these variables, but not the second.
    if (descriptor == nullptr || std::getenv("MPI_LOCALNRANKS") == nullptr ||
        Placement().rank_count == 1 || !absl::SimpleAtoi(descriptor, &launcher.socket) ||
        getsockopt(launcher.socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
      return std::nullopt;
    }
    launcher.process = peer.pid;
    return launcher;
  }

  // Empty where the system does not list a process's children.
  std::optional<int32_t> CountLiveRanks() const {
    std::ifstream children(absl::StrCat("/proc/", process, "/task/", process, "/children"));
    if (!children) return std::nullopt;
    int32_t count = 0;
    for (pid_t child = 0; children >> child;) {
      std::string line;
      std::getline(std::ifstream(absl::StrCat("/proc/", child, "/stat")), line);
      // The state follows the name, which is in brackets.
      const size_t name_end = line.rfind(") ");
      if (name_end != std::string::npos && line[name_end + 2] != 'Z') ++count;
    }
    return count;
  }

  void EndJob(int exit_status) const {
    std::fflush(nullptr);
    // The launcher drops what it has not read of the error message.
    int unread = 0;
    for (int i = 0; i < 100 && ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0; ++i)
      std::this_thread::sleep_for(10ms);
    std::this_thread::sleep_for(100ms);
    const std::string command = absl::StrCat("cmd=abort exitcode=", exit_status, "\n");
    send(socket, command.data(), command.size(), MSG_NOSIGNAL);
  }

  int socket = -1;
  pid_t process = 0;
};

}  // namespace

void EndJobOnExit(int exit_status) {
  const std::optional<Launcher> launcher = Launcher::Find();
  // A rank's own children inherit the socket, and may fail without harm.
  if (exit_status == 0 || !launcher || launcher->process != getppid()) return;
  GT_LOG(ERROR, "rank ", Placement().rank, " exits with status ", exit_status,
         ", which ends the job");
  launcher->EndJob(exit_status);
}

absl::Status WatchNeighboursDuring(absl::FunctionRef<absl::Status()> join) {
  const std::optional<Launcher> launcher = Launcher::Find();
  if (!launcher) return join();
  const int32_t launched = Placement().local_rank_count;
  std::jthread watch;
  std::promise<void> done;  // Its end wakes the thread, however this function is left.
  watch = std::jthread([&, finished = done.get_future()] {
    int misses = 0;
    while (finished.wait_for(kWatchPeriod) == std::future_status::timeout) {
      misses = launcher->CountLiveRanks().value_or(launched) < launched ? misses + 1 : 0;
      if (misses < kMissesOfAGoneRank) continue;
      GT_LOG(ERROR, "a rank of this host exited before it started MPI, which ends the job");
      launcher->EndJob(1);
      std::_Exit(1);
    }
  });
  return join();
}

}  // namespace geartrain
