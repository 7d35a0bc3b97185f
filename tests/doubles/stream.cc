#include "tests/doubles/stream.h"

#include <set>
#include <utility>

#include "tests/doubles/heap.h"
#include "tests/doubles/ledger.h"

namespace geartrain::doubles {

struct Stream::Task {
  Work work;
  std::vector<Mark> after;
  int role = 0;
  bool done = false;
};

namespace {

std::set<Stream*>& Streams() {
  static auto* const kStreams = new std::set<Stream*>();
  return *kStreams;
}

void Complete(const Stream::Mark& goal) {
  std::vector<Stream::Mark> path = {goal};
  while (!path.empty()) {
    const Stream::Mark task = path.back();
    if (task != nullptr && !task->after.empty()) {
      path.push_back(std::move(task->after.back()));
      task->after.pop_back();
      continue;
    }
    path.pop_back();
    if (task == nullptr || std::exchange(task->done, true)) continue;
    if (const Work work = std::exchange(task->work, nullptr)) work();
  }
}

}  // namespace

Stream::Stream() { Streams().insert(this); }
Stream::~Stream() { Streams().erase(this); }

void Stream::Add(Work work) {
  if (capture != nullptr) return capture->push_back(std::move(work));
  last_ = std::make_shared<Task>(Task{std::move(work), {last_}, role});
}

void Stream::WaitFor(const Mark& mark) {
  DOUBLE_REQUIRE(capture == nullptr, "a capture waits for work outside it");
  if (mark == nullptr || Setting("DROP_WAITS", -1) == 10 * mark->role + role) return;
  last_ = std::make_shared<Task>(Task{nullptr, {mark, last_}, role});
}

bool Stream::idle() const { return last_ == nullptr || last_->done; }

void Stream::Synchronize() {
  DOUBLE_REQUIRE(capture == nullptr, "the host waits for a stream that is being captured");
  if (!idle()) AsDevice([&] { Complete(last_); });
}

void Stream::SynchronizeAll() {
  for (Stream* stream : Streams()) stream->Synchronize();
}

}  // namespace geartrain::doubles
