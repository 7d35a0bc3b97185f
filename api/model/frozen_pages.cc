#include "api/model/frozen_pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>

#include "absl/strings/numbers.h"
#include "core/base/status.h"
#include "core/base/text.h"

namespace geartrain {
namespace {

// Each layer of a cache adds a run of pages for each head, and a mapping with it.
constexpr size_t kMaxLayers = 8;

std::atomic<size_t> open_layers = 0;
std::atomic<size_t> mappings_taken = 0;

// The eighths of the process's limit on mappings up to which a run of pages is mapped.
enum class Thrift : uint8_t {
  // Though one mapping over the gaps between runs would do. A gap that is touched takes a page in
  // the layer's file too.
  kLavish = 1,
  // Where that spares a copy of the run.
  kUsual = 4,
  // Where it spares a copy of a whole layer.
  kLastResort = 6,
};

// A run in the middle of a mapping cuts that in two.
size_t MappingsFor(size_t runs) { return 2 * runs; }

bool CanMap(size_t runs, Thrift thrift) {
  static const size_t limit = [] {
    constexpr size_t kKernelsDefault = 65530;
    size_t read = 0;
    const std::string text = ReadRegularFile("/proc/sys/vm/max_map_count", 32).value_or("");
    return absl::SimpleAtoi(text, &read) ? read : kKernelsDefault;
  }();
  return mappings_taken + MappingsFor(runs) <= limit / 8 * static_cast<size_t>(thrift);
}

size_t SoftLimit(int resource) {
  rlimit limit = {};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : 0;
}

// Calls pread or pwrite until the run is done.
template <typename Function, typename Byte>
bool Transfer(Function function, int descriptor, Byte* data, PageRun run) {
  for (size_t done = 0; done < run.bytes();) {
    const ssize_t moved =
        function(descriptor, data + done, run.bytes() - done, static_cast<off_t>(run.begin + done));
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

// The deleter of a state's memory.
struct Unmapper {
  void operator()(std::byte* data) const {
    munmap(data, bytes);
    mappings_taken -= MappingsFor(runs);
  }

  size_t bytes;
  size_t runs;
};

}  // namespace

size_t PageBytes() {
  static const size_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

class FrozenPages::Layer {
 public:
  Layer() : descriptor_(memfd_create("geartrain state", MFD_CLOEXEC)) { ++open_layers; }
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  ~Layer() {
    if (descriptor_ >= 0) close(descriptor_);
    --open_layers;
  }

  // Most of the files that may be open are left to the program. A file that passes its limit on
  // size would raise a signal.
  static bool IsAffordable(size_t end) {
    return open_layers <= SoftLimit(RLIMIT_NOFILE) / 4 && end <= SoftLimit(RLIMIT_FSIZE);
  }

  bool Write(PageRun run, const std::byte* memory) {
    bytes_ += run.bytes();
    return descriptor_ >= 0 && Transfer(pwrite, descriptor_, memory + run.begin, run);
  }
  bool Read(PageRun run, std::byte* to) const { return Transfer(pread, descriptor_, to, run); }
  bool MapInto(PageRun run, std::byte* memory) const {
    return mmap(memory + run.begin, run.bytes(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED,
                descriptor_, static_cast<off_t>(run.begin)) != MAP_FAILED;
  }
  size_t bytes() const { return bytes_; }

 private:
  const int descriptor_;
  size_t bytes_ = 0;
};

size_t FrozenPages::BytesIn(const Layer* layer) const {
  size_t bytes = 0;
  for (const Extent& extent : extents_)
    bytes += extent.layer.get() == layer ? extent.run.bytes() : 0;
  return bytes;
}

std::vector<const FrozenPages::Layer*> FrozenPages::Layers() const {
  std::vector<const Layer*> layers;
  for (const Extent& extent : extents_) {
    if (std::ranges::count(layers, extent.layer.get()) == 0) layers.push_back(extent.layer.get());
  }
  std::ranges::stable_sort(layers, std::greater(),
                           [this](const Layer* layer) { return BytesIn(layer); });
  return layers;
}

FrozenPages FrozenPages::Without(const std::vector<PageRun>& runs) const {
  FrozenPages rest;
  auto next = runs.begin();
  for (const auto& [run, layer] : extents_) {
    for (size_t begin = run.begin; begin < run.end;) {
      while (next != runs.end() && next->end <= begin) ++next;
      const PageRun gap = next != runs.end() ? *next : PageRun{run.end, run.end};
      if (begin < gap.begin)
        rest.extents_.push_back({{begin, std::min(gap.begin, run.end)}, layer});
      begin = gap.end;
    }
  }
  return rest;
}

std::shared_ptr<const FrozenPages> FrozenPages::With(const std::vector<PageRun>& changed,
                                                     const std::byte* memory) const {
  FrozenPages parts = Without(changed);
  // The new layer takes over from those that are mostly overwritten or too many, so that they go.
  const std::vector<const Layer*> layers = parts.Layers();
  std::vector<const Layer*> kept;
  for (const Layer* old : layers) {
    if (2 * parts.BytesIn(old) >= old->bytes()) kept.push_back(old);
  }
  if (kept.size() >= kMaxLayers) kept.resize(1);
  const auto layer = std::make_shared<Layer>();
  for (Extent& extent : parts.extents_) {
    if (std::ranges::count(kept, extent.layer.get()) == 0) extent.layer = layer;
  }
  for (const PageRun& run : changed) parts.extents_.push_back({run, layer});
  std::ranges::sort(parts.extents_, {}, [](const Extent& extent) { return extent.run.begin; });

  const auto frozen = std::make_shared<FrozenPages>();
  std::vector<Extent>& extents = frozen->extents_;
  for (const Extent& part : parts.extents_) {
    const bool continues = !extents.empty() && extents.back().layer == part.layer &&
                           extents.back().run.end == part.run.begin;
    (continues ? extents.back() : extents.emplace_back(part)).run.end = part.run.end;
  }
  // It is of no use unless two states can map it.
  const size_t overlays = frozen->RunsOutside(frozen->Layers()[0]);
  if (!CanMap(2 * (overlays + 1), overlays > 0 ? Thrift::kUsual : Thrift::kLastResort) ||
      !Layer::IsAffordable(extents.back().run.end)) {
    return nullptr;
  }
  for (const Extent& extent : extents) {
    if (extent.layer == layer && !layer->Write(extent.run, memory)) return nullptr;
  }
  return frozen;
}

size_t FrozenPages::RunsOutside(const Layer* layer) const {
  return std::ranges::count_if(extents_,
                               [&](const Extent& extent) { return extent.layer.get() != layer; });
}

// Where mappings are scarce, the largest layer is mapped as a backdrop, gaps and all. What it holds
// in a gap is either nothing, or a page that a later layer covers.
absl::StatusOr<Block> FrozenPages::Map(size_t bytes) const {
  const Layer* backdrop = nullptr;
  size_t runs = extents_.size();
  if (runs > 0 && !CanMap(runs, Thrift::kLavish)) {
    if (CanMap(1, Thrift::kLastResort)) backdrop = Layers()[0];
    runs = RunsOutside(backdrop);
  }
  const bool maps_runs = CanMap(runs, Thrift::kUsual);
  const size_t taken = (maps_runs ? runs : 0) + (backdrop != nullptr ? 1 : 0);

  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return OutOfMemoryError(bytes);
  mappings_taken += MappingsFor(taken);
  Block memory = {{static_cast<std::byte*>(start), Unmapper{bytes, taken}}, bytes};
  madvise(start, bytes, MADV_NOHUGEPAGE);  // A kernel without huge pages refuses this.

  PageRun span = {bytes, 0};
  for (const auto& [run, layer] : extents_) {
    if (layer.get() == backdrop) span = {std::min(span.begin, run.begin), run.end};
  }
  if (backdrop != nullptr && !backdrop->MapInto(span, memory.data()))
    return OutOfMemoryError(bytes);
  for (const auto& [run, layer] : extents_) {
    if (layer.get() == backdrop) continue;
    if (!(maps_runs ? layer->MapInto(run, memory.data())
                    : layer->Read(run, memory.data() + run.begin))) {
      return OutOfMemoryError(bytes);
    }
  }
  return memory;
}

bool FrozenPages::Holds(size_t offset, const std::byte* page) const {
  const size_t bytes = PageBytes();
  const auto found =
      std::ranges::upper_bound(extents_, offset, {}, [](const Extent& at) { return at.run.end; });
  if (found == extents_.end() || offset < found->run.begin)
    return page[0] == std::byte{0} && std::memcmp(page, page + 1, bytes - 1) == 0;
  std::vector<std::byte> frozen(bytes);
  return found->layer->Read({offset, offset + bytes}, frozen.data()) &&
         std::memcmp(page, frozen.data(), bytes) == 0;
}

}  // namespace geartrain
