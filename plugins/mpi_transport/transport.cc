// Non-blocking MPI collectives, which a thread moves along while kernels run. The plugin needs only
// the SDK, so that users can build it against an MPI of their own.
//
// A *channel* is a group of ranks with a communicator of its own, on which collectives start in
// order. A *request* is one collective or transfer. If one takes long, a *roll call* finds the rank
// at fault.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "calls.h"
#include "geartrain/sdk/plugin.h"
#include "library.h"
#include "roll_call.h"
#include "watchdog.h"

#ifndef GT_TRANSPORT_NAME
#define GT_TRANSPORT_NAME "mpi_transport"
#endif

namespace geartrain::mpi {
namespace {

using namespace std::chrono_literals;
using Seconds = std::chrono::duration<double>;

// The thread shares its core with the kernels, and a socket's buffer lasts about this long.
constexpr auto kProgressPeriod = 500us;
// A test that takes longer has moved data, so more may be ready.
constexpr auto kIdleTest = 10us;
constexpr int kMostTests = 16;
// Collectives that run at once share the link, so that the one needed first would finish last. A
// second hides the gap between two.
constexpr int kMostRunning = 2;
constexpr auto kSpinTime = 5ms;
constexpr auto kPollPeriod = 50us;
// A rank that waits for one that waits leaves it this long to name the culprit.
constexpr auto kGrace = 3s;

std::string Text(double seconds) {
  std::ostringstream text;
  text << seconds << " s";
  return text.str();
}

struct Request {
  bool is_pending() const { return code == MPI_SUCCESS && (queued || !handles.empty()); }

  Channel* channel = nullptr;
  int64_t number = 0;  // Of a collective in its channel, from 1.
  Collective collective;
  bool queued = false;
  std::vector<MPI_Request> handles;  // Those that have not ended.
  int code = MPI_SUCCESS;
};

class Transport {
 public:
  // It outlives the process's other objects, since its thread may still run.
  static Transport& Get() {
    static auto* const kTransport = new Transport();
    return *kTransport;
  }

  sdk::Status Join(double timeout_seconds, int32_t* rank, int32_t* count, int32_t* owned) {
    if (sdk::Status status = mpi_.Load(); !status.ok()) return status;
    if (IsFinalized()) return {GT_FAILED_PRECONDITION, "the program has already finalized MPI"};
    int was_started = 0;
    mpi_.Initialized(&was_started);
    *owned = was_started == 0 ? 1 : 0;
    owned_ = *owned != 0;
    int level = MPI_THREAD_SINGLE;
    const int code = CallOrExit(timeout_seconds, [&] {
      const int started = owned_ ? StartOnOwnThread(&level) : mpi_.Query_thread(&level);
      if (started != MPI_SUCCESS || (owned_ && level < MPI_THREAD_SERIALIZED)) return started;
      return mpi_.Comm_dup(MPI_COMM_WORLD, &world_);
    });
    if (code != MPI_SUCCESS) return mpi_.Check(code);
    if (owned_ && level < MPI_THREAD_SERIALIZED)
      return {GT_FAILED_PRECONDITION, "this MPI was built without support for threads"};
    mpi_.Comm_set_errhandler(world_, MPI_ERRORS_RETURN);
    mpi_.Comm_rank(world_, &rank_);
    mpi_.Comm_size(world_, count);
    *rank = rank_;
    if (owned_ && *count > 1) StartWatchdog(rank_, *count);
    roll_call_.emplace(mpi_, world_, *count, channels_);
    if (owned_) return {};
    if (level >= MPI_THREAD_SERIALIZED) {
      std::thread([this] { MakeProgress(); }).detach();
    } else if (rank_ == 0) {
      GEARTRAIN_LOG(WARNING,
                    "the program started MPI without MPI_THREAD_SERIALIZED, so little "
                    "communication will overlap with computation");
    }
    return {};
  }

  sdk::Status Open(int32_t ranks, int32_t stride, void** opened) {
    const std::scoped_lock lock(mutex_);
    if (IsFinalized()) return Finalized();
    Channel& channel = channels_.emplace_back();
    channel.number = static_cast<int64_t>(channels_.size()) - 1;
    channel.own = rank_ / stride % ranks;
    const int first = rank_ - channel.own * stride;
    for (int i = 0; i < ranks; ++i) {
      if (first + i * stride != rank_) channel.members.push_back(first + i * stride);
    }
    *opened = &channel;
    return mpi_.Check(mpi_.Comm_split(world_, first, rank_, &channel.communicator));
  }

  sdk::Status Start(Channel& channel, const Collective& collective, void** started) {
    const std::scoped_lock lock(mutex_);
    if (IsFinalized()) return Finalized();
    *started = &requests_.emplace_back(Request{&channel, ++channel.started, collective, true});
    LaunchQueued();
    has_work_.notify_one();
    return {};
  }

  // Messages cannot queue, since the two ends may start them in different orders.
  sdk::Status Transfer(Channel& channel, const gt_message* messages, size_t count, void** started) {
    const std::scoped_lock lock(mutex_);
    if (IsFinalized()) return Finalized();
    Request& request = requests_.emplace_back(Request{&channel});
    for (size_t i = 0; i < count && request.code == MPI_SUCCESS; ++i)
      request.code = StartMessage(mpi_, channel, messages[i], request.handles);
    if (request.is_pending()) ++channel.running;
    *started = &request;
    has_work_.notify_one();
    return {};
  }

  sdk::Status Wait(Request* request, double timeout_seconds) {
    const std::scoped_lock lock(mutex_);
    const Clock::time_point start = Clock::now();
    // Large groups ask seldom, since all members may be asking.
    const Seconds period(std::min(
        timeout_seconds / 4, 0.5 + 0.01 * static_cast<double>(request->channel->members.size())));
    Seconds next_question = period;
    while (request->is_pending()) {
      const bool was_busy = Advance();
      const Seconds waited = Clock::now() - start;
      if (waited < kSpinTime) {
        if (request->is_pending()) std::this_thread::yield();
        continue;
      }
      roll_call_->Listen(/*leaving=*/false);
      if (sdk::Status status = CheckPeers(*request, waited, Seconds(timeout_seconds)); !status.ok())
        return status;
      if (waited > next_question) {
        roll_call_->Ask(*request->channel);
        next_question = waited + period;
      }
      if (was_busy || !request->is_pending()) continue;
      std::this_thread::sleep_for(waited > 1s ? kProgressPeriod : kPollPeriod);
    }
    const int code = request->code;
    requests_.remove_if([&](const Request& other) { return &other == request; });
    return mpi_.Check(code);
  }

  // Others may have long work of their own to finish, so this has no timeout.
  void Leave() {
    std::unique_lock lock(mutex_);
    if (IsFinalized()) return;
    MPI_Request barrier = MPI_REQUEST_NULL;
    int code = MPI_SUCCESS;
    for (int done = 0; done == 0 && code == MPI_SUCCESS; std::this_thread::sleep_for(2ms)) {
      roll_call_->Listen(/*leaving=*/true);
      if (barrier != MPI_REQUEST_NULL) {
        code = mpi_.Test(&barrier, &done, MPI_STATUS_IGNORE);
      } else if (roll_call_->HasAllAnswers()) {
        code = mpi_.Ibarrier(world_, &barrier);
      }
    }
    leaving_ = true;
    has_work_.notify_one();
    lock.unlock();
    finalized_.get_future().wait();
  }

  void Abort() const {
    StopWatchdog();
    // The launcher drops what it has not read of the error message.
    int unread = 0;
    for (int i = 0; i < 100 && ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0; ++i)
      std::this_thread::sleep_for(10ms);
    std::this_thread::sleep_for(100ms);
    if (!IsFinalized()) mpi_.Abort(MPI_COMM_WORLD, 1);
  }

 private:
  bool IsFinalized() const {
    int finalized = 0;
    mpi_.Finalized(&finalized);
    return finalized != 0;
  }
  static sdk::Status Finalized() {
    return {GT_FAILED_PRECONDITION, "the program has finalized MPI"};
  }

  // Nothing can interrupt MPI while it starts, so the process ends if a rank never comes.
  template <typename Function>
  static int CallOrExit(double timeout_seconds, Function function) {
    std::promise<void> done;
    std::thread watch([&, finished = done.get_future()] {
      if (finished.wait_for(Seconds(timeout_seconds)) == std::future_status::ready) return;
      GEARTRAIN_LOG(ERROR, "not all ranks have started MPI after " + Text(timeout_seconds) +
                               "; those that say nothing are missing");
      std::_Exit(1);
    });
    const int code = function();
    done.set_value();
    watch.join();
    return code;
  }

  // The thread that has started MPI must be the one to finalize it.
  int StartOnOwnThread(int* level) {
    std::promise<int> promise;
    std::future<int> started = promise.get_future();
    std::thread([this, level, promise = std::move(promise)]() mutable {
      promise.set_value(mpi_.Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, level));
      MakeProgress();
      mpi_.Finalize();
      finalized_.set_value();
    }).detach();
    return started.get();
  }

  void Launch(Request& request) const {
    request.queued = false;
    request.code = StartCollective(mpi_, *request.channel, request.collective, request.handles);
    if (request.is_pending()) ++request.channel->running;
  }

  void LaunchQueued() {
    for (Request& request : requests_) {
      if (request.queued && request.channel->running < kMostRunning) Launch(request);
    }
  }

  // Gives whether there seemed to be work.
  bool Advance() {
    const Clock::time_point start = Clock::now();
    for (Request& request : requests_) {
      if (request.queued || !request.is_pending()) continue;
      // Testing one moves all along.
      for (int done = 1; done != 0 && request.is_pending();) {
        request.code = mpi_.Test(&request.handles.back(), &done, MPI_STATUS_IGNORE);
        if (done != 0) request.handles.pop_back();
      }
      if (!request.is_pending()) --request.channel->running;
    }
    LaunchQueued();
    return Clock::now() - start > kIdleTest;
  }

  void MakeProgress() {
    std::unique_lock lock(mutex_);
    while (!leaving_) {
      for (int i = 0; i < kMostTests && Advance(); ++i) {
      }
      has_work_.wait(lock, [this] {
        return leaving_ ||
               std::any_of(requests_.begin(), requests_.end(), std::mem_fn(&Request::is_pending));
      });
      lock.unlock();
      std::this_thread::sleep_for(kProgressPeriod);
      lock.lock();
    }
  }

  // Fails if the request can never finish or has timed out, and names the ranks at fault.
  sdk::Status CheckPeers(const Request& request, Seconds waited, Seconds timeout) const {
    if (const std::optional<int> rank = roll_call_->FindDeparted(*request.channel, request.number))
      return {GT_FAILED_PRECONDITION,
              "rank " + std::to_string(*rank) + " has ended, while others still need it"};
    if (waited < timeout) return {};
    const auto patience =
        std::chrono::duration_cast<Clock::duration>(std::min<Seconds>(timeout / 2, kGrace));
    std::string names;
    for (const int rank : roll_call_->FindSilent(*request.channel, patience))
      names += (names.empty() ? "rank " : ", rank ") + std::to_string(rank);
    if (names.empty() && waited < timeout + kGrace) return {};
    return {GT_FAILED_PRECONDITION,
            (names.empty() ? "all ranks of a group wait, but their collective has not finished"
                           : "there is no sign of " + names) +
                " after " + Text(timeout.count()) + " (mpi_timeout_seconds)"};
  }

  Library mpi_;
  MPI_Comm world_ = {};
  bool owned_ = false;
  bool leaving_ = false;
  std::promise<void> finalized_;
  int rank_ = 0;

  std::mutex mutex_;  // Held to call MPI.
  std::condition_variable has_work_;
  std::deque<Channel> channels_;
  std::list<Request> requests_;
  std::optional<RollCall> roll_call_;
};

using sdk::internal::Guarded;

GEARTRAIN_REGISTER_TRANSPORT((gt_transport{
    sizeof(gt_transport), GT_TRANSPORT_NAME,
    [](double timeout_seconds, int32_t* rank, int32_t* count, int32_t* owned) {
      return Guarded([&] { return Transport::Get().Join(timeout_seconds, rank, count, owned); });
    },
    [](int32_t ranks, int32_t stride, void** channel) {
      return Guarded([&] { return Transport::Get().Open(ranks, stride, channel); });
    },
    [](void* channel, gt_collective kind, gt_dtype dtype, const void* operand, void* result,
       size_t count, void** request) {
      return Guarded([&] {
        return Transport::Get().Start(*static_cast<Channel*>(channel),
                                      {kind, dtype, operand, result, count}, request);
      });
    },
    [](void* request, double timeout_seconds) {
      return Guarded(
          [&] { return Transport::Get().Wait(static_cast<Request*>(request), timeout_seconds); });
    },
    [] { Transport::Get().Leave(); }, [] { Transport::Get().Abort(); },
    [](void* channel, const gt_message* messages, size_t count, void** request) {
      return Guarded([&] {
        return Transport::Get().Transfer(*static_cast<Channel*>(channel), messages, count, request);
      });
    }}));

}  // namespace
}  // namespace geartrain::mpi
