#include "core/runtime/overlap.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "core/runtime/tensor.h"

namespace geartrain {
namespace {

// The bytes that a tensor covers, in whatever order: runs of equal length, laid out by strides.
struct Footprint {
  struct Repeat {
    uint64_t stride;
    uint64_t count;
  };

  explicit Footprint(const gt_tensor& tensor)
      : begin(reinterpret_cast<uintptr_t>(tensor.data)), run(gt_dtype_size(tensor.dtype)) {
    const auto element = static_cast<int64_t>(run);
    int64_t packed = 1;
    for (int axis = tensor.rank - 1; axis >= 0; packed *= tensor.shape[axis--]) {
      const int64_t count = tensor.shape[axis];
      if (count == 1) continue;
      const int64_t stride = (tensor.strides != nullptr ? tensor.strides[axis] : packed) * element;
      if (stride < 0) begin += stride * (count - 1);
      if (stride == 0) {
        is_broadcast = true;
      } else {
        repeats.push_back({static_cast<uint64_t>(std::abs(stride)), static_cast<uint64_t>(count)});
      }
    }
    std::ranges::sort(repeats, std::greater(), &Repeat::stride);
    for (; !repeats.empty() && repeats.back().stride == run; repeats.pop_back())
      run *= repeats.back().count;
    uint64_t length = run;
    for (auto repeat = repeats.rbegin(); repeat != repeats.rend(); ++repeat) {
      is_tangled = is_tangled || repeat->stride < length;
      length += repeat->stride * (repeat->count - 1);
    }
    end = begin + length;
  }

  // Stops once `visit` gives true for the start of a run.
  template <typename Visit>
  bool AnyRun(const Visit& visit, uintptr_t start, size_t level = 0) const {
    if (level == repeats.size()) return visit(start);
    for (uint64_t i = 0; i < repeats[level].count; ++i) {
      if (AnyRun(visit, start + i * repeats[level].stride, level + 1)) return true;
    }
    return false;
  }

  uintptr_t begin;
  uintptr_t end = 0;
  uint64_t run;
  absl::InlinedVector<Repeat, GT_MAX_RANK> repeats;  // The slowest first.
  bool is_broadcast = false;
  bool is_tangled = false;  // Whether only a look at each run tells if they are apart.
};

// A bit for each byte, kept only for the words of 64 bits that have one set.
class ByteSet {
 public:
  // Both tell whether any of the bytes was in the set.
  bool Add(const Footprint& bytes) { return Visit(bytes, /*adds=*/true); }
  bool Meets(const Footprint& bytes) { return Visit(bytes, /*adds=*/false); }

 private:
  static constexpr uint64_t kWordBits = 64;

  bool Visit(const Footprint& bytes, bool adds) {
    uint64_t none = 0;
    uint64_t* word = nullptr;
    uintptr_t current = 0;
    const auto visit = [&](uintptr_t start) {
      for (uint64_t left = bytes.run; left > 0;) {
        if (word == nullptr || current != start / kWordBits) {
          current = start / kWordBits;
          const auto found = adds ? words_.try_emplace(current).first : words_.find(current);
          word = found != words_.end() ? &found->second : &none;
        }
        const uint64_t count = std::min(left, kWordBits - start % kWordBits);
        const uint64_t mask = ~uint64_t{0} >> (kWordBits - count) << start % kWordBits;
        if ((*word & mask) != 0) return true;
        if (adds) *word |= mask;
        start += count;
        left -= count;
      }
      return false;
    };
    return bytes.AnyRun(visit, bytes.begin);
  }

  absl::flat_hash_map<uintptr_t, uint64_t> words_;
};

struct Extent {
  uintptr_t begin;
  uintptr_t end;
  size_t index;
  bool written;
};

// The first of the written tensors that meets these bytes.
size_t FirstWriterOf(const Footprint& bytes, absl::Span<const gt_tensor> tensors,
                     absl::Span<const Extent> written) {
  while (written.size() > 1) {
    const absl::Span<const Extent> half = written.first(written.size() / 2);
    ByteSet set;
    for (const Extent& extent : half) set.Add(Footprint(tensors[extent.index]));
    written = set.Meets(bytes) ? half : written.subspan(half.size());
  }
  return written[0].index;
}

// The cluster's extents are chained together by their overlaps.
std::optional<SharedMemory> SearchCluster(absl::Span<const gt_tensor> tensors,
                                          absl::Span<Extent> cluster) {
  if (cluster.size() == 1) return std::nullopt;
  std::ranges::sort(cluster, {}, [](const Extent& x) { return std::pair(!x.written, x.index); });
  const auto written = cluster.first(std::ranges::count(cluster, true, &Extent::written));
  if (written.empty()) return std::nullopt;
  ByteSet set;
  for (size_t i = 0; i < cluster.size(); ++i) {
    const Footprint bytes(tensors[cluster[i].index]);
    if (cluster[i].written ? set.Add(bytes) : set.Meets(bytes))
      return SharedMemory{FirstWriterOf(bytes, tensors, written.subspan(0, i)), cluster[i].index};
  }
  return std::nullopt;
}

}  // namespace

std::optional<SharedMemory> FindSharedMemory(absl::Span<const gt_tensor> tensors,
                                             absl::FunctionRef<bool(size_t)> is_written) {
  if (std::ranges::none_of(std::views::iota(size_t{0}, tensors.size()), is_written))
    return std::nullopt;
  absl::InlinedVector<Extent, 256> extents;  // Enough that most calls allocate nothing.
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (IsEmpty(tensors[i])) continue;
    const Footprint bytes(tensors[i]);
    if (is_written(i) && (bytes.is_broadcast || (bytes.is_tangled && ByteSet().Add(bytes))))
      return SharedMemory{i, i};
    extents.push_back({bytes.begin, bytes.end, i, is_written(i)});
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (size_t first = 0, next = 0; first < extents.size(); first = next) {
    uintptr_t end = extents[next++].end;
    for (; next < extents.size() && extents[next].begin < end; ++next)
      end = std::max(end, extents[next].end);
    if (const auto shared = SearchCluster(tensors, {&extents[first], next - first})) return shared;
  }
  return std::nullopt;
}

}  // namespace geartrain
