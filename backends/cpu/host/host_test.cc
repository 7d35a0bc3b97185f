#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "backends/cpu/host/host_info.h"
#include "backends/cpu/host/thread_pool.h"
#include "gtest/gtest.h"

namespace geartrain::cpu {
namespace {

std::optional<int> LimitWith(const std::map<std::string, std::string>& files) {
  const std::string root = ::testing::TempDir() + "/cgroup_root";
  std::filesystem::remove_all(root);
  for (const auto& [name, content] : files) {
    const std::filesystem::path path = root + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << content;
  }
  return CgroupCoreLimit(root);
}

TEST(Cgroup, TakesTheTightestAncestorAndRoundsUp) {
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "0::/a/b\n"},
                       {"/sys/fs/cgroup/a/b/cpu.max", "800000 100000\n"},
                       {"/sys/fs/cgroup/a/cpu.max", "250000 100000\n"},
                       {"/sys/fs/cgroup/cpu.max", "max 100000\n"}}),
            3);
}

TEST(Cgroup, ReadsVersionOneMountedAtAContainersRoot) {
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/1f\n"},
                       {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"},
                       {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            1);
}

TEST(Cgroup, HasNoLimitWithoutAQuota) {
  EXPECT_EQ(LimitWith({}), std::nullopt);
  EXPECT_EQ(LimitWith({{"/proc/self/cgroup", "4:cpu:/\n0::/\n"},
                       {"/sys/fs/cgroup/cpu.max", "max 100000\n"},
                       {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"},
                       {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}}),
            std::nullopt);
}

TEST(ThreadPool, RunsEachTaskOnceForConcurrentCallers) {
  std::vector<std::jthread> callers;
  for (int threads = 1; threads <= 4; ++threads) {
    callers.emplace_back([threads] {
      for (int tasks = 0; tasks < 500; ++tasks) {
        std::vector<int> runs(tasks);
        std::vector<int> by_thread(threads);
        ParallelFor(threads, tasks, [&](int64_t task, int thread) {
          ++runs[task];
          ++by_thread.at(thread);
        });
        ASSERT_EQ(runs, std::vector<int>(tasks, 1));
      }
    });
  }
}

// True only if two tasks really run at once.
bool TwoTasksMeet() {
  std::atomic<int> arrived = 0;
  std::atomic<int> met = 0;
  ParallelFor(2, 2, [&](int64_t /*task*/, int /*thread*/) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
    for (++arrived; arrived < 2 && std::chrono::steady_clock::now() < deadline;)
      std::this_thread::yield();
    met += arrived == 2 ? 1 : 0;
  });
  return met == 2;
}

TEST(ThreadPool, GivesTheCallerWhatAWorkerThrew) {
  std::atomic<bool> thrown = false;
  const auto task = [&](int64_t /*task*/, int thread) {
    while (thread == 0 && !thrown) std::this_thread::yield();
    if (thread == 0) return;
    thrown = true;
    throw std::bad_alloc();
  };
  EXPECT_THROW(ParallelFor(2, 2, task), std::bad_alloc);
  EXPECT_TRUE(TwoTasksMeet());
}

TEST(ThreadPool, WakesSleepingWorkers) {
  for (int round = 0; round < 3; ++round) {
    EXPECT_TRUE(TwoTasksMeet());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

TEST(ThreadPool, AForkedChildGetsThreadsOfItsOwn) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "the sanitizers do not support starting threads after a fork";
#endif
  ASSERT_TRUE(TwoTasksMeet());
  const pid_t child = fork();
  if (child == 0) _exit(TwoTasksMeet() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace geartrain::cpu
