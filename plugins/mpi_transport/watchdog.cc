#include "watchdog.h"

#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

namespace geartrain::mpi {
namespace {

// It reads from what is given as its output, since a background job has no input. In the background
// it is no child that the program would have to wait for.
constexpr char kScript[] =
    R"({ read -r line || { echo "$0" >&2; [ -z "$1" ] || scancel --signal=KILL "$1" >&2; }; } <&1 &)";

int watchdog_socket = -1;
pid_t watched_process = 0;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Empty unless srun has started exactly these ranks. Any other step may be the user's own shell.
std::string SlurmStep(int rank, int rank_count) {
  if (Variable("SLURM_STEP_NUM_TASKS") != std::to_string(rank_count) ||
      Variable("SLURM_PROCID") != std::to_string(rank) || Variable("SLURM_STEP_ID").empty())
    return "";
  return Variable("SLURM_JOB_ID") + "." + Variable("SLURM_STEP_ID");
}

}  // namespace

void StartWatchdog(int rank, int rank_count) {
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
  watched_process = getpid();
  const std::string name = "rank " + std::to_string(rank);
  const std::string message = "[geartrain error " + name + "] " + name + " died (process " +
                              std::to_string(watched_process) + "), which ends the job";
  const std::string step = SlurmStep(rank, rank_count);
  const std::array<const char*, 6> words = {"sh",         "-c",   kScript, message.c_str(),
                                            step.c_str(), nullptr};
  const std::array<char*, 1> no_variables = {};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDOUT_FILENO);
  pid_t shell = 0;
  if (posix_spawn(&shell, "/bin/sh", &actions, nullptr, const_cast<char* const*>(words.data()),
                  step.empty() ? no_variables.data() : environ) == 0) {
    waitpid(shell, nullptr, 0);
  }
  posix_spawn_file_actions_destroy(&actions);
  close(ends[0]);
  watchdog_socket = ends[1];
  std::atexit(StopWatchdog);
}

void StopWatchdog() {
  if (getpid() == watched_process) send(watchdog_socket, "\n", 1, MSG_NOSIGNAL);
}

}  // namespace geartrain::mpi
