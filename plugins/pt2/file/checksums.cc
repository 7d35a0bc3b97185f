#include "plugins/pt2/file/checksums.h"

#include <sched.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string_view>
#include <system_error>
#include <utility>

namespace geartrain::pt2 {
namespace {

// A core checks about 8 GB a second, so this takes far longer than starting a thread.
constexpr size_t kBytesPerHelper = size_t{8} << 20;
// With the caller, as many as memory can feed.
constexpr size_t kMaxHelpers = 3;

size_t SpareCores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) - 1 : 0;
}

}  // namespace

PayloadChecksums::PayloadChecksums(const Archive& archive, const Program& program)
    : archive_(archive) {
  std::set<std::string_view> seen;
  size_t bytes = 0;
  for (const auto& [name, payload] : program.payloads) {
    if (!seen.insert(payload.entry).second) continue;
    if (std::optional<StoredEntry> entry = archive.FindStored(payload.entry)) {
      bytes += entry->bytes.view.size();
      entries_.push_back(*std::move(entry));
    }
  }
  // The largest go first, so that the threads end together.
  std::ranges::stable_sort(entries_, std::greater(),
                           [](const StoredEntry& entry) { return entry.bytes.view.size(); });
  const size_t count = std::min({bytes / kBytesPerHelper, kMaxHelpers, SpareCores()});
  helpers_.reserve(count);
  try {
    while (helpers_.size() < count)
      helpers_.emplace_back([this] { Work([this] { return !abandoned_; }); });
  } catch (const std::system_error&) {
    // Finish does the share of those that cannot start.
  }
}

PayloadChecksums::~PayloadChecksums() {
  abandoned_ = true;
  for (std::thread& helper : helpers_) helper.join();
}

void PayloadChecksums::Work(absl::FunctionRef<bool()> goes_on) {
  for (size_t i = next_++; i < entries_.size() && goes_on(); i = next_++) {
    if (!entries_[i].MatchesCrc(goes_on) && goes_on()) damaged_ = &entries_[i];
    ++checked_;
  }
}

absl::Status PayloadChecksums::Finish() {
  absl::Status status;
  const auto goes_on = [&] {
    status.Update(archive_.CheckReadable());
    return status.ok() && damaged_ == nullptr;
  };
  Work(goes_on);
  // A helper may have far to go, so the caller keeps watch instead of joining it.
  while (checked_ < entries_.size() && goes_on())
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  if (!status.ok()) return status;
  const StoredEntry* damaged = damaged_;
  return damaged != nullptr ? damaged->CrcError() : absl::OkStatus();
}

}  // namespace geartrain::pt2
